-- JSON text to Lua values. Each reader takes a position and returns a value and the next position.

local byte, find, format, sub = string.byte, string.find, string.format, string.sub
local error, setmetatable, tonumber = error, setmetatable, tonumber
local concat, number_type, utf8_char = table.concat, math.type, utf8.char

local MAX_DEPTH = 1000
local SPACE, QUOTE, COMMA, COLON, BACKSLASH = byte(' ",:\\', 1, -1)
local OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT = byte("[]{}", 1, -1)
local ESCAPES = {
  ['"'] = '"', ["\\"] = "\\", ["/"] = "/", b = "\b", f = "\f", n = "\n", r = "\r", t = "\t",
}

-- Marks a table as an object, so that it is still one when it is empty.
local OBJECT = { __jsontype = "object" }

local function fail(text, position, wanted)
  local found = position > #text and "the end" or format("%q", sub(text, position, position + 9))
  error(format("invalid JSON: expected %s at byte %d, found %s", wanted, position, found), 0)
end

-- The first byte that is not white space, and its position.
local function peek(text, position)
  local first = byte(text, position)
  if first and first <= SPACE then
    position = find(text, "[^ \n\r\t]", position) or #text + 1
    first = byte(text, position)
  end
  return first, position
end

local function read_escape(text, position)
  local simple = ESCAPES[sub(text, position + 1, position + 1)]
  if simple then return simple, position + 2 end
  local _, _, digits = find(text, "^\\u(%x%x%x%x)", position)
  if not digits then fail(text, position, "an escape") end
  local code = tonumber(digits, 16)
  if code < 0xD800 or code > 0xDFFF then return utf8_char(code), position + 6 end
  local _, _, low = find(text, "^\\u([dD][c-fC-F]%x%x)", position + 6)
  if not low or code > 0xDBFF then return "\u{FFFD}", position + 6 end
  return utf8_char(0x10000 + ((code & 0x3FF) << 10) + (tonumber(low, 16) & 0x3FF)), position + 12
end

local function read_string(text, position)
  local parts, count
  position = position + 1
  while true do
    -- The class is every byte but a quote, a backslash and the controls.
    local _, last, plain = find(text, "^([]-\255#-[ !]*)", position)
    local stop = byte(text, last + 1)
    if stop == QUOTE then
      return parts and concat(parts) .. plain or plain, last + 2
    elseif stop ~= BACKSLASH then
      fail(text, last + 1, "a closing quote")
    elseif not parts then
      parts, count = {}, 0
    end
    parts[count + 1] = plain
    parts[count + 2], position = read_escape(text, last + 1)
    count = count + 2
  end
end

local function read_number(text, position)
  local _, last, digits, more = find(text, "^(-?[1-9]%d*)([.eE]?)", position)
  if not last then _, last, digits, more = find(text, "^(-?0)([.eE]?)", position) end
  if not last then fail(text, position, "a value") end
  if more == "" then
    local integer = tonumber(digits)
    if number_type(integer) ~= "integer" then
      error(format("the integer at byte %d does not fit in Lua's 64 bits. Send it as a string.",
        position), 0)
    end
    return integer, last + 1
  end
  local _, fraction = find(text, "^%.%d+", last)
  last = fraction or last - 1
  local _, exponent = find(text, "^[eE][+-]?%d+", last + 1)
  last = exponent or last
  return tonumber(sub(text, position, last)), last + 1
end

local read_value

local function read_array(text, position, null, depth)
  local array, count, first = {}, 0, nil
  first, position = peek(text, position + 1)
  if first == CLOSE_ARRAY then return array, position + 1 end
  while true do
    count = count + 1
    array[count], position = read_value(text, position, null, depth)
    first, position = peek(text, position)
    if first == CLOSE_ARRAY then return array, position + 1 end
    if first ~= COMMA then fail(text, position, "',' or ']'") end
    position = position + 1
  end
end

local function read_object(text, position, null, depth)
  local object, first, key = setmetatable({}, OBJECT), nil, nil
  first, position = peek(text, position + 1)
  if first == CLOSE_OBJECT then return object, position + 1 end
  while true do
    if first ~= QUOTE then fail(text, position, "a key") end
    key, position = read_string(text, position)
    first, position = peek(text, position)
    if first ~= COLON then fail(text, position, "':'") end
    object[key], position = read_value(text, position + 1, null, depth)
    first, position = peek(text, position)
    if first == CLOSE_OBJECT then return object, position + 1 end
    if first ~= COMMA then fail(text, position, "',' or '}'") end
    first, position = peek(text, position + 1)
  end
end

local function deeper(depth)
  if depth == MAX_DEPTH then error(format("the JSON is nested over %d deep", MAX_DEPTH), 0) end
  return (depth or 0) + 1
end

local TRUE, FALSE, NULL = byte("tfn", 1, -1)

function read_value(text, start, null, depth)
  local first, position = peek(text, start)
  if first == QUOTE then
    return read_string(text, position)
  elseif first == OPEN_OBJECT then
    return read_object(text, position, null, deeper(depth))
  elseif first == OPEN_ARRAY then
    return read_array(text, position, null, deeper(depth))
  elseif first == TRUE and find(text, "^true", position) then
    return true, position + 4
  elseif first == FALSE and find(text, "^false", position) then
    return false, position + 5
  elseif first == NULL and find(text, "^null", position) then
    return null, position + 4
  end
  return read_number(text, position)
end

local function read_document(text, null)
  local value, stop = read_value(text, 1, null)
  local extra, position = peek(text, stop)
  if extra then fail(text, position, "the end") end
  return value
end

return { document = read_document, value = read_value, OBJECT = OBJECT }
