-- Runs one request: loads the source, finds its entry point and calls it.

local prelude = ...
local decode, encode = prelude.json_decode.document, prelude.json_encode.encode
local errors, NULL = prelude.errors, prelude.json_encode.NULL
local find, format, match = string.find, string.format, string.match
local load, pcall, rawget, rawequal, type, xpcall = load, pcall, rawget, rawequal, type, xpcall
local concat, unpack, getlocal, getinfo = table.concat, table.unpack, debug.getlocal, debug.getinfo
local error, globals, package, rawset = error, _G, package, rawset

-- Compiles the source so that it returns its local functions, as a module would. That does not
-- compile if the source ends with a `return` of its own, or has a syntax error.
local function compile_exporting(source, file, entries, setup)
  local fields = {}
  for index = 1, #entries + 1, 2 do
    local name = entries[index] or setup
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

-- Returns a function that calls it, or nil and a failure.
local function find_setup(module, name, file)
  local setup, _, owner = find_entry(type(module) ~= "function" and module, "", { name })
  -- These are tail calls, or a traceback would give it the name of our variable.
  if owner then return function() return setup(owner) end end
  if setup then return function() return setup() end end
  local text = format("no setup function: define %s(), or remove `setup`", name)
  return nil, errors.failure("error", "EntryPointError", text, file)
end

local function no_entry(entries, file)
  local wanted = {}
  for index = 1, #entries, 2 do wanted[#wanted + 1] = entries[index] .. "(input)" end
  local text = "no entry point: define %s, or run the source as a script"
  return errors.failure("error", "EntryPointError", format(text, concat(wanted, " or ")), file)
end

local function comment_on(entry, source, file)
  local place = getinfo(entry, "S")
  if place.source == "@" .. file then return prelude.description(source, place.linedefined) end
end

-- The entry point's parameters, if it may get the input's fields by name.
local function named_parameters(entry, owner, source, file, rules)
  local first, last = owner and 2 or 1, getinfo(entry, "u").nparams
  local possible = last > first or find(source, "@t?param")
  if rules.by_name == "never" or not (possible or rules.by_name == "always") then return nil end
  local names = {}
  for index = first, last do names[#names + 1] = getlocal(entry, index) end
  local _, comment = comment_on(entry, source, file)
  return prelude.parameters(names, comment or "", rules)
end

-- Returns the arguments, and whether they are JSON text. Raises if the input does not fit.
local function arguments_for(text, parameters, as_text)
  local ok, input = true, nil
  if parameters or not as_text then ok, input = pcall(decode, text, NULL) end
  if not ok and not as_text then error(input, 0) end
  if rawequal(input, NULL) then input = nil end
  local named = ok and parameters and parameters.arguments(input)
  if named then return named, false end
  return { as_text and text or input, n = 1 }, as_text
end

local function inspect(entry, source, file, parameters)
  local description = encode((comment_on(entry, source, file)), "the description")
  local rest = parameters and format(',"whole_input":"%s","input_schema":%s', parameters.whole_input, parameters.schema())
  return { "value", '{"description":' .. description .. (rest or "") .. "}" }
end

-- Returns a function that calls the entry point with an input's text, and gives the outcome.
local function caller(entry, owner, parameters, takes_text, file)
  local handler = errors.handler(file)
  return function(input)
    local ok, arguments, as_text = pcall(arguments_for, input, parameters, takes_text)
    if not ok then return errors.failure("invalid_input", "InputError", arguments, file) end

    local value, reason
    if owner then
      ok, value, reason = xpcall(entry, handler, owner, unpack(arguments, 1, arguments.n))
    else
      ok, value, reason = xpcall(entry, handler, unpack(arguments, 1, arguments.n))
    end
    if not ok then return errors.caught(value, file) end
    -- `return nil, "why"` is how a Lua function reports a failure.
    if value == nil and reason ~= nil then return errors.failure("error", "Error", reason, file) end
    if as_text and type(value) == "string" then return { "text", value } end

    ok, value = pcall(encode, value, "the result")
    return ok and { "value", value } or errors.failure("error", "ResultError", value, file)
  end
end

local call_after_setup

local function run(mode, path, original, input, rules, entries)
  if call_after_setup then return call_after_setup(input) end
  if mode == "session" then
    -- There a # may begin an expression.
    return prelude.session(find(original, "^#!") and "--" .. original or original, input)
  end
  local folder, file = match(path, "^(.*)/([^/]*)$")
  local is_script = mode == "script"
  -- A tool's working directory holds its caller's files, which `require` must not load as modules.
  package.path = format("%s/?.lua;%s/?/init.lua%s", folder, folder, is_script and ";./?.lua;./?/init.lua" or "")
  globals.arg = is_script and { [0] = path } or nil
  local source = find(original, "^#") and "--" .. original or original

  local chunk, problem = not is_script and compile_exporting(source, file, entries, rules.setup), nil
  if not chunk then chunk, problem = load(source, "@" .. file, "t") end
  if not chunk then return errors.failure("error", "SyntaxError", problem, file) end

  local function serve(module)
    local entry, input_as, owner = find_entry(module, source, entries)
    if not entry then return no_entry(entries, file) end
    rules.as_text = input_as == "text"
    local parameters = named_parameters(entry, owner, original, file, rules)
    if mode == "inspect" then return inspect(entry, original, file, parameters) end
    local call = caller(entry, owner, parameters, rules.as_text, file)
    if mode ~= "setup" then return call(input) end
    call_after_setup = call
    return { "ready", "" }
  end

  if mode == "setup" then
    return prelude.setup(function()
      local module = chunk()
      local setup, missing = find_setup(module, rules.setup, file)
      if not setup then return missing end
      local value, reason = setup()
      if value == nil and reason ~= nil then return errors.failure("error", "Error", reason, file) end
      return serve(module)
    end, file)
  end

  local ok, module = xpcall(chunk, errors.handler(file))
  if not ok then return errors.caught(module, file) end
  if is_script then return { "done", "" } end
  if rules.setup ~= "" then
    local _, missing = find_setup(module, rules.setup, file)
    if missing then return missing end
  end
  return serve(module)
end

-- Before each call lupa reads `debug.traceback`, unprotected: a metamethod that raised there would
-- abort the process. So between calls the global is false, and the tool's value waits here.
local tools_debug = globals.debug

-- `setup` is a function's name, or empty. `...` is each entry's name and `input_as`.
-- Returns a reply's kind and body, or a failure's parts.
return function(mode, path, source, input, by_name, mentions_json, setup, ...)
  rawset(globals, "debug", tools_debug)
  local rules = { by_name = by_name, mentions_json = mentions_json, setup = setup }
  local outcome = run(mode, path, source, input, rules, { ... })
  tools_debug = rawget(globals, "debug")
  rawset(globals, "debug", false)
  return unpack(outcome, 1, outcome[5] and 5 or 2)
end
