-- Gives the input's fields to a function's parameters, by name.

local prelude = ...
local encode, NULL = prelude.json_encode.encode, prelude.json_encode.NULL
local find, format, gmatch, gsub, match = string.find, string.format, string.gmatch, string.gsub, string.match
local concat, metatable_of = table.concat, getmetatable

local OBJECT = { __jsontype = "object" }
-- The types, in LuaLS's and LDoc's annotations, that no JSON object satisfies.
local JSON_TYPES = {
  string = "string", number = "number", integer = "integer", int = "integer",
  boolean = "boolean", bool = "boolean", ["nil"] = "null",
}

-- A set of JSON types, or nil if the annotation could be an object's.
local function json_types(annotation)
  local set = {}
  for part in gmatch(annotation, "[^|?]+") do
    local kind = JSON_TYPES[part] or find(part, "%[%]$") and "array" or find(part, "^[\"']") and "string"
    if not kind then return nil end
    set[kind] = true
  end
  return next(set) and set or nil
end

-- Reads `@param name? type text`, `@tparam[opt] type name text`, or `@param name text`.
local function annotated(name, comment)
  local mark, annotation, text = match(comment, "\n@param +" .. name .. "(%??) +(%S+)([^\n]*)")
  if mark and not (json_types(annotation) or find(annotation, "^table") or find(annotation, "^any")) then
    annotation, text = "", annotation .. text
  elseif not mark then
    mark, annotation, text = match(comment, "\n@tparam(%S*) +(%S+) +" .. name .. "%f[%W]([^\n]*)")
  end
  local types = json_types(annotation or "")
  return {
    name = name,
    types = types,
    optional = mark and (mark ~= "" or find(annotation, "?", 1, true) or types and types.null),
    description = text and match((gsub(text, "^[%s#@-]+", "")), ".*%S"),
  }
end

local function property(parameter)
  local types = {}
  for kind in pairs(parameter.types or {}) do types[#types + 1] = kind end
  if #types > 0 and parameter.optional and not parameter.types.null then types[#types + 1] = "null" end
  table.sort(types)
  local schema = { type = types[2] and types or types[1], description = parameter.description }
  return format("%s:%s", encode(parameter.name, ""), encode(setmetatable(schema, OBJECT), ""))
end

-- Which inputs are not given by name: "none", "not_object", "any", or nil for all.
local function whole_input(first, required, rules)
  if rules.by_name == "always" then return "none" end
  local types = first and first.types
  if types and rules.as_text and types.string then
    return (required > 1 or not rules.mentions_json) and "any" or nil
  end
  return types and "not_object" or required > 1 and "any" or nil
end

return function(names, comment, rules)
  local all, required = {}, {}
  for index, name in ipairs(names) do
    all[index] = annotated(name, comment)
    if not all[index].optional then required[#required + 1] = name end
  end
  local parameters = { whole_input = whole_input(all[1], #required, rules) }
  local strict = parameters.whole_input == "none"

  -- As JSON text, since a table would lose the order of the properties.
  function parameters.schema()
    local properties = {}
    for index, parameter in ipairs(all) do properties[index] = property(parameter) end
    return format('{"type":"object","properties":{%s},"required":%s}', concat(properties, ","), encode(required, ""))
  end

  -- Nil if the function takes this input whole.
  function parameters.arguments(input)
    if input == nil and (strict or #required == 0) then input = setmetatable({}, OBJECT) end
    if type(input) ~= "table" or not metatable_of(input) then
      return strict and error("the input must be an object", 0) or nil
    end
    for _, name in ipairs(required) do
      if input[name] == nil then return strict and error(format("/%s is required", name), 0) or nil end
    end
    local arguments = { n = #names }
    for index, name in ipairs(names) do
      if input[name] ~= NULL then arguments[index] = input[name] end
    end
    return arguments
  end

  return parameters.whole_input and parameters or nil
end
