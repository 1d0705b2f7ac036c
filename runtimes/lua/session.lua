-- Runs a session's steps. Lua would forget a chunk's locals, and has no statement for a bare
-- expression, so a step is edited first, with every line kept in its place.

local prelude = ...
local encode, errors, tokens_of = prelude.json_encode.encode, prelude.errors, prelude.tokens
local ipairs, load, next, pcall, rawset, tostring, type, xpcall =
  ipairs, load, next, pcall, rawset, tostring, type, xpcall
local find, gmatch, match, sub = string.find, string.gmatch, string.match, string.sub
local concat, sort, max, metatable_of = table.concat, table.sort, math.max, getmetatable
local globals = _G

local function set_of(words)
  local set = {}
  for word in gmatch(words, "%S+") do set[word] = true end
  return set
end

local ENDS = set_of("name number string true false nil ... ) ] } end ; ::")
local BEGINS = set_of("name number true false nil not # function")
-- Lua would take these as arguments of what comes before, even on a new line.
local ARGUMENTS = set_of("string { (")
-- A variable to close rules out tail calls, which would drop the step's line from a traceback.
local PROLOGUE = "local _step <close> = nil;"

-- The session's top-level locals. Modules and `_G` do not see them.
local is_local = {}
local scope = setmetatable({}, {
  __index = globals,
  __newindex = function(scope, name, value)
    if is_local[name] then rawset(scope, name, value) else globals[name] = value end
  end,
})

local function kind_at(tokens, index) return tokens[index] and tokens[index].kind end

-- Makes an assignment of the declaration at `index`, and notes its names in `names`.
local function assign_instead(source, tokens, index, texts, names)
  if kind_at(tokens, index + 1) == "function" then
    texts[index] = ";"
    names[#names + 1] = match(source, "^%s*([%w_]+)", tokens[index + 1].last + 1)
    return
  end
  local function text_at(at) return sub(source, tokens[at].first, tokens[at].last) end
  local last, declared, attributes = index, {}, {}
  repeat
    if kind_at(tokens, last + 1) ~= "name" then return end
    declared[#declared + 1] = text_at(last + 1)
    last = last + 2
    if kind_at(tokens, last) == "<" then
      if kind_at(tokens, last + 2) ~= ">" or text_at(last + 1) ~= "const" then return end
      attributes[#attributes + 1] = last
      last = last + 3
    end
  until kind_at(tokens, last) ~= ","
  if declared[1] == "_ENV" then return end
  texts[index] = ";"
  for _, name in ipairs(declared) do names[#names + 1] = name end
  for _, at in ipairs(attributes) do texts[at], texts[at + 1], texts[at + 2] = "", "", "" end
  if kind_at(tokens, last) ~= "=" then
    texts[last - 1] = (texts[last - 1] or text_at(last - 1)) .. " = nil;"
    tokens[last - 1].kind = ";"
  end
end

-- `texts` replaces tokens by their index, and `return` goes before the one at `returned`.
local function edited(source, tokens, texts, returned)
  local parts, position = { PROLOGUE }, 1
  for index, token in ipairs(tokens) do
    if texts[index] or index == returned then
      parts[#parts + 1] = sub(source, position, token.first - 1)
      parts[#parts + 1] = texts[index] or " return "
      position = texts[index] and token.last + 1 or token.first
    end
  end
  return concat(parts) .. sub(source, position)
end

local function may_begin_statement(source, tokens, index)
  local token, before = tokens[index], kind_at(tokens, index - 1)
  if not before or before == ";" or before == "end" then return true end
  local on_new_line = find(source, "^\n", token.first - 1)
  return ENDS[before] and (BEGINS[token.kind] or ARGUMENTS[token.kind] and on_new_line)
end

local function compile(source, file)
  local tokens, texts, names, starts = tokens_of(source), {}, {}, {}
  for index, token in ipairs(tokens) do
    if token.kind == "local" then
      assign_instead(source, tokens, index, texts, names)
    elseif token.kind ~= ";" and may_begin_statement(source, tokens, index) then
      starts[#starts + 1] = index
    end
  end
  local function load_returning(index)
    return load(edited(source, tokens, texts, index), "@" .. file, "t", scope)
  end
  local chunk, problem
  -- The last candidate may turn out to be the arguments of a call.
  for attempt = #starts, max(#starts - 1, 1), -1 do
    chunk = chunk or load_returning(starts[attempt])
  end
  if not chunk then chunk, problem = load_returning(nil) end
  for _, name in ipairs(chunk and names or {}) do is_local[name] = true end
  return chunk, problem
end

local function shown(value)
  if type(value) ~= "table" or metatable_of(value) then return tostring(value) end
  local fields = {}
  for key, item in next, value do fields[#fields + 1] = tostring(key) .. " = " .. tostring(item) end
  sort(fields)
  return "{ " .. concat(fields, ", ") .. " }"
end

local function json_of(value)
  local ok, text = pcall(encode, value, "the value")
  return ok and text or encode(shown(value), "the value")
end

local count = 0
-- A script may run as a step too, for its last value. Only a session has this service.
local in_session = prelude.host("take_signal")
package.path = "./?.lua;./?/init.lua"

return function(source, result_limit)
  count = count + 1
  local file = "step " .. count
  local chunk, problem = compile(source, file)
  if not chunk then return errors.failure("error", "SyntaxError", problem, file) end
  local function step()
    local value, reason = chunk()
    if value == nil and reason ~= nil then return errors.failure("error", "Error", reason, file) end
    local preview = in_session and prelude.large_values(value, result_limit)
    if preview then return { "shown", encode({ preview = preview, cut = true }, "the value") .. "\n" } end
    return { "value", json_of(value) }
  end
  if in_session then return prelude.stops.run(step, file) end
  local ok, outcome = xpcall(step, errors.handler(file))
  return ok and outcome or errors.caught(outcome, file)
end
