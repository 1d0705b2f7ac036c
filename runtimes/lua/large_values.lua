-- Tells, without making its JSON, that a step's value is too large to return, and shows its start.

local find, format, sub, concat, log = string.find, string.format, string.sub, table.concat, math.log
local next, type, tostring, number_type = next, type, tostring, math.type

local MAX_DEPTH, SHOWN_DEPTH, SHOWN_ITEMS, SHOWN_BYTES = 100, 2, 10, 200

-- What is left of `room` after the least that the JSON can take. Nil if it may have a cycle.
local function left(value, room, depth)
  if type(value) == "string" then return room - #value - 2 end
  if type(value) == "number" and number_type(value) == "integer" and value > 9 then
    return room - log(value, 10) // 1
  end
  if type(value) ~= "table" then return room - 1 end
  if depth > MAX_DEPTH then return nil end
  for key, item in next, value do
    room = left(item, room - (type(key) == "string" and #key + 4 or 1), depth + 1)
    if not room or room < 0 then return room end
  end
  return room - 1
end

local function brief(value, depth)
  if type(value) == "string" then
    return format("%q", sub(value, 1, SHOWN_BYTES)) .. (#value > SHOWN_BYTES and "..." or "")
  end
  if type(value) ~= "table" then return tostring(value) end
  local fields = {}
  for key, item in next, value do
    local is_full = #fields == SHOWN_ITEMS or depth == SHOWN_DEPTH
    local name = type(key) == "string" and find(key, "^[%a_][%w_]*$") and key or "[" .. brief(key, SHOWN_DEPTH) .. "]"
    fields[#fields + 1] = is_full and "..." or (key == #fields + 1 and "" or name .. " = ") .. brief(item, depth + 1)
    if is_full then break end
  end
  return "{ " .. concat(fields, ", ") .. " }"
end

-- Returns a preview if the value's JSON must be over `limit` bytes.
return function(value, limit)
  if (left(value, limit, 0) or 0) < 0 then return brief(value, 0) end
end
