-- The JSON modules that a tool can require, by name: ours, and look-alikes of the common ones.

local prelude = ...
local reader, writer = prelude.json_decode, prelude.json_encode
local error, pcall, setmetatable, type = error, pcall, setmetatable, type

local ARRAY = { __jsontype = "array" }

local json = { null = writer.NULL }

function json.encode(value, options)
  return writer.encode(value, "the value", type(options) == "table" and options.indent)
end

function json.decode(text)
  if type(text) ~= "string" then
    error("json.decode takes a string, and got a " .. type(text), 2)
  end
  return reader.document(text, writer.NULL)
end

function json.object(fields) return setmetatable(fields or {}, reader.OBJECT) end

function json.array(items) return setmetatable(items or {}, ARRAY) end

local function returning_errors(action)
  return function(...)
    local ok, result = pcall(action, ...)
    if ok then return result end
    return nil, result
  end
end

local safe = {
  null = json.null,
  encode = returning_errors(json.encode),
  decode = returning_errors(json.decode),
}

local dkjson = { null = json.null, encode = json.encode }

function dkjson.decode(text, position, null)
  local ok, value, stop = pcall(reader.value, text, position or 1, null)
  if ok then return value, stop end
  return nil, position or 1, value
end

return { json = json, cjson = json, ["cjson.safe"] = safe, dkjson = dkjson }
