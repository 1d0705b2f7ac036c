-- Runs one request: loads the source, finds its entry point and calls it.

local prelude = ...
local decode, encode = prelude.json_decode.document, prelude.json_encode.encode
local errors, NULL = prelude.errors, prelude.json_encode.NULL
local find, format, match = string.find, string.format, string.match
local load, pcall, rawget, rawequal, type, xpcall = load, pcall, rawget, rawequal, type, xpcall
local concat, unpack, getlocal, getinfo = table.concat, table.unpack, debug.getlocal, debug.getinfo
local globals, package, rawset = _G, package, rawset

-- Compiles the source so that it returns its local functions, as a module would. That does not
-- compile if the source ends with a `return` of its own, or has a syntax error.
local function compile_exporting(source, file, entries)
  local fields = {}
  for index = 1, #entries, 2 do
    local name = entries[index]
    if find(name, "^[%a_][%w_]*$") then fields[#fields + 1] = name .. "=" .. name end
  end
  local exports = "\n;do local _ENV = {} return {" .. concat(fields, ",") .. "} end"
  return load(source .. exports, "@" .. file, "t")
end

-- A tool named `select` or `print` must not get Lua's function of that name.
local function is_tools_own(value)
  if type(value) ~= "function" then return false end
  local source = getinfo(value, "S").source
  return source ~= "=[C]" and source ~= "=prelude"
end

local function field_of(module, name) return module[name] end

-- Returns the function, how it takes its input, and the module if it is a method of that.
local function find_entry(module, source, entries)
  local returned = type(module) == "function" and match(source, "return%s+([%w_]+)[%s;]*$")
  for index = 1, #entries, 2 do
    local name, input_as = entries[index], entries[index + 1]
    local _, field = pcall(field_of, module, name) -- It may not be a table, or may raise.
    if is_tools_own(field) then
      return field, input_as, getlocal(field, 1) == "self" and module
    elseif name == returned then
      return module, input_as
    elseif is_tools_own(rawget(globals, name)) then
      return rawget(globals, name), input_as
    end
  end
  if type(module) == "function" then return module, entries[2] end
end

local function no_entry(entries, file)
  local wanted = {}
  for index = 1, #entries, 2 do wanted[#wanted + 1] = entries[index] .. "(input)" end
  local text = "no entry point: define %s, or run the source as a script"
  return errors.failure("error", "EntryPointError", format(text, concat(wanted, " or ")), file)
end

local function inspect(entry, source, file)
  local place = getinfo(entry, "S")
  local text = place.source == "@" .. file and prelude.description(source, place.linedefined)
  return { "value", text and encode({ description = text }, "the description") or "{}" }
end

local function run(mode, path, original, input, entries)
  if mode == "session" then
    -- There a # may begin an expression.
    return prelude.session(find(original, "^#!") and "--" .. original or original)
  end
  local folder, file = match(path, "^(.*)/([^/]*)$")
  local is_script = mode == "script"
  -- A tool's working directory holds its caller's files, which `require` must not load as modules.
  package.path = format("%s/?.lua;%s/?/init.lua%s", folder, folder, is_script and ";./?.lua;./?/init.lua" or "")
  globals.arg = is_script and { [0] = path } or nil
  local source = find(original, "^#") and "--" .. original or original

  local chunk, problem = not is_script and compile_exporting(source, file, entries), nil
  if not chunk then chunk, problem = load(source, "@" .. file, "t") end
  if not chunk then return errors.failure("error", "SyntaxError", problem, file) end

  local handler = errors.handler(file)
  local ok, module = xpcall(chunk, handler)
  if not ok then return errors.caught(module, file) end
  if is_script then return { "done", "" } end

  local entry, input_as, owner = find_entry(module, source, entries)
  if not entry then return no_entry(entries, file) end
  if mode == "inspect" then return inspect(entry, original, file) end
  if input_as == "value" then
    ok, input = pcall(decode, input, NULL)
    if not ok then return errors.failure("invalid_input", "InputError", input, file) end
    if rawequal(input, NULL) then input = nil end
  end

  local value, reason
  if owner then
    ok, value, reason = xpcall(entry, handler, owner, input)
  else
    ok, value, reason = xpcall(entry, handler, input)
  end
  if not ok then return errors.caught(value, file) end
  -- `return nil, "why"` is how a Lua function reports a failure.
  if value == nil and reason ~= nil then return errors.failure("error", "Error", reason, file) end
  if input_as == "text" and type(value) == "string" then return { "text", value } end

  ok, value = pcall(encode, value, "the result")
  return ok and { "value", value } or errors.failure("error", "ResultError", value, file)
end

-- Before each call lupa reads `debug.traceback`, unprotected: a metamethod that raised there would
-- abort the process. So between calls the global is false, and the tool's value waits here.
local tools_debug = globals.debug

-- `...` is each entry's name and `input_as`.
-- Returns a reply's kind and body, or a failure's parts.
return function(mode, path, source, input, ...)
  rawset(globals, "debug", tools_debug)
  local outcome = run(mode, path, source, input, { ... })
  tools_debug = rawget(globals, "debug")
  rawset(globals, "debug", false)
  return unpack(outcome, 1, outcome[5] and 5 or 2)
end
