-- The comment just above a line of source, without its marks: its prose, and all of it.

local concat, insert = table.concat, table.insert
local find, gmatch, gsub, match = string.find, string.gmatch, string.gsub, string.match

local function block_comment(lines, last)
  local level = match(lines[last] or "", "%](=*)%]%s*$")
  for first = level and last or 0, 1, -1 do
    local opening = "^%s*%-%-%[" .. level .. "%[%-*"
    if first < last and find(lines[first], "]" .. level .. "]", 1, true) then return nil end
    if find(lines[first], opening) then
      return match(concat(lines, "\n", first, last), opening .. "(.-)%-*%]" .. level .. "%]%s*$")
    end
  end
end

local function line_comments(lines, last)
  local texts = {}
  for number = last, 1, -1 do
    local text = match(lines[number], "^%s*%-%-+(.*)")
    if not text then break end
    insert(texts, 1, text)
  end
  return concat(texts, "\n")
end

return function(source, line)
  local lines = {}
  for text in gmatch(source .. "\n", "(.-)\n") do lines[#lines + 1] = text end
  local comment = "\n" .. (block_comment(lines, line - 1) or line_comments(lines, line - 1))
  comment = gsub(comment, "\n[ \t]+", "\n")
  local prose = gsub(comment, "\n@[^\n]*", "")
  return match(prose, "%S.*%S") or match(prose, "%S"), comment
end
