-- Lua values to JSON text.

local find, format, gsub, rep = string.find, string.format, string.gsub, string.rep
local error, pairs, rawget, tonumber, type = error, pairs, rawget, tonumber, type
local concat, sort, huge, number_type = table.concat, table.sort, math.huge, math.type
local metatable_of, rawequal = debug.getmetatable, rawequal

local MAX_DEPTH = 1000

local NULL = setmetatable({}, {
  __name = "json.null",
  __tostring = function() return "null" end,
  __newindex = function() error("attempt to index json.null", 2) end,
})

local ESCAPES = { ['"'] = '\\"', ["\\"] = "\\\\", ["\n"] = "\\n", ["\r"] = "\\r", ["\t"] = "\\t" }
for code = 0, 31 do
  local control = string.char(code)
  ESCAPES[control] = ESCAPES[control] or format("\\u%04x", code)
end

local function quote(text)
  -- An anchored scan is several times faster than a `gsub` that finds nothing.
  local _, last = find(text, "^[]-\255#-[ !]*")
  if last < #text then text = gsub(text, '[\0-\31"\\]', ESCAPES) end
  return '"' .. text .. '"'
end

local function number_text(number)
  if number_type(number) == "integer" then return format("%d", number) end
  if number ~= number or number == huge or number == -huge then return "null" end
  local text = format("%.15g", number)
  if tonumber(text) ~= number then text = format("%.16g", number) end
  if tonumber(text) ~= number then text = format("%.17g", number) end
  return find(text, "[.e]") and text or text .. ".0"
end

-- The length of a table that is an array, or nil for an object. A few holes are nulls.
local function array_length(value)
  local metatable = metatable_of(value)
  local mark = metatable and rawget(metatable, "__jsontype")
  if mark == "object" then return nil end
  local count, length = 0, 0
  for key in pairs(value) do
    if type(key) ~= "number" or number_type(key) ~= "integer" or key < 1 then return nil end
    count = count + 1
    if key > length then length = key end
  end
  return (mark == "array" or length <= 10 or length <= 2 * count) and length or nil
end

-- Returns JSON with sorted keys, since Lua's own order changes from run to run.
-- `subject` names the value in errors.
local function encode(root, subject, indent)
  local parts, count = {}, 0
  local ancestors, path, labels = {}, {}, {}
  local colon = indent and ": " or ":"

  local function fail(depth, problem)
    local place = depth > 0 and " at /" .. concat(path, "/", 1, depth) or ""
    error(format("%s holds %s%s, which has no JSON form", subject, problem, place), 0)
  end

  -- An object's keys as sorted strings, and the originals of those that were not strings.
  local function names_of(object, depth)
    local names, size, originals = {}, 0, nil
    for key in pairs(object) do
      local kind, name = type(key), key
      if kind ~= "string" then
        if kind ~= "number" and kind ~= "boolean" then fail(depth, "a " .. kind .. " as a key") end
        name = kind == "number" and number_text(key) or format("%s", key)
        if rawget(object, name) ~= nil then fail(depth, "the key " .. name .. " twice") end
        originals = originals or {}
        originals[name] = key
      end
      size = size + 1
      names[size] = name
    end
    sort(names)
    return names, originals
  end

  local write

  local function write_table(value, depth)
    if ancestors[value] then fail(depth, "a cycle") end
    if depth >= MAX_DEPTH then error(format("%s is nested over %d deep", subject, MAX_DEPTH), 0) end
    ancestors[value] = true
    local length, names, originals = array_length(value), nil, nil
    if not length then names, originals = names_of(value, depth) end
    local margin = indent and "\n" .. rep("  ", depth) or ""
    local before = indent and margin .. "  " or ""
    local between = "," .. before
    count = count + 1
    parts[count] = length and "[" or "{"
    for index = 1, length or #names do
      local key = index
      count = count + 1
      parts[count] = index == 1 and before or between
      if names then
        key = names[index]
        local label = labels[key] or quote(key) .. colon
        count = count + 1
        labels[key], parts[count] = label, label
      end
      path[depth + 1] = key
      if originals and originals[key] ~= nil then key = originals[key] end
      write(value[key], depth + 1)
    end
    count = count + 1
    parts[count] = ((length or #names) > 0 and margin or "") .. (length and "]" or "}")
    ancestors[value] = nil
  end

  function write(value, depth)
    local kind, text = type(value), nil
    if kind == "string" then
      text = quote(value)
    elseif kind == "number" then
      text = number_text(value)
    elseif kind == "boolean" then
      text = value and "true" or "false"
    elseif value == nil or rawequal(value, NULL) then
      text = "null"
    elseif kind == "table" then
      return write_table(value, depth)
    else
      fail(depth, "a " .. kind)
    end
    count = count + 1
    parts[count] = text
  end

  write(root, 0)
  return concat(parts)
end

return { encode = encode, NULL = NULL }
