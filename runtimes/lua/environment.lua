-- Makes the globals that a tool sees: Lua's own and ours, without Python, C or bytecode.

local prelude = ...
local _ENV = _G
local assert, error, select, tostring, type = assert, error, select, tostring, type
local concat, format = table.concat, string.format
local package = package

local function remove_python()
  python, package.loaded.python = nil, nil
end

-- The rest of `debug`, and `func`, would hand back Python and the functions replaced here.
local function narrow_debug()
  local getinfo = debug.getinfo
  debug = { traceback = debug.traceback }
  package.loaded.debug = debug
  function debug.getinfo(target, ...)
    local info = getinfo(type(target) == "number" and target + 1 or target, ...)
    if info then info.func = nil end
    return info
  end
end

local function load_text_only()
  local any_load, any_loadfile, searchpath = load, loadfile, package.searchpath
  function load(chunk, name, _, ...) return any_load(chunk, name, "t", ...) end
  function loadfile(path, _, ...) return any_loadfile(path, "t", ...) end
  function dofile(path) return assert(any_loadfile(path, "t"))() end

  local function search_files(name)
    local path = searchpath(name, package.path)
    if not path then
      return format("no file for it: put %s.lua in the tool's folder. C modules cannot load.", name)
    end
    local chunk, problem = any_loadfile(path, "t")
    return chunk or error(problem, 0), path
  end
  package.searchers = { package.searchers[1], search_files }
  package.loadlib, package.cpath = nil, ""
end

-- Last in the search, so that a tool's own json.lua wins.
local function provide_modules()
  local http = {}
  function http.request(options) return prelude.http(options, {}) end
  function http.get(url, options) return prelude.http(options, { method = "GET", url = url }) end
  function http.post(url, options) return prelude.http(options, { method = "POST", url = url }) end
  function call_tool(name, input) return prelude.tool_calls(name, input) end
  json, _ENV.http = prelude.json.json, http
  package.searchers[#package.searchers + 1] = function(name)
    local module = prelude.json[name] or name == "http" and http or name == "lfs" and prelude.lfs
    return module and function() return module end or nil
  end
end

local function unbuffer_logs()
  local stdout = io.stdout
  local write = stdout.write
  stdout:setvbuf("no")
  -- One write for a line: Lua's own `print` would make one for each value, tab and line end.
  function print(...)
    local texts = { ... }
    for index = 1, select("#", ...) do texts[index] = tostring(texts[index]) end
    write(stdout, concat(texts, "\t") .. "\n")
  end
end

-- Debian's lua5.4 keeps these from Lua 5.3, and models write them.
local function provide_old_math()
  local log, tonumber = math.log, tonumber
  local function number(value, place, name)
    local why = "bad argument #%d to '%s' (number expected, got %s)"
    return tonumber(value) or error(format(why, place, name, type(value)), 3)
  end
  math.atan2 = math.atan
  function math.pow(x, y) return number(x, 1, "pow") ^ number(y, 2, "pow") end
  function math.log10(x) return log(number(x, 1, "log10"), 10) end
  function math.ldexp(x, exponent)
    return select(2, prelude.host("ldexp", number(x, 1, "ldexp"), number(exponent, 2, "ldexp")))
  end
  for _, name in ipairs({ "cosh", "sinh", "tanh", "frexp" }) do
    math[name] = function(x) return select(2, prelude.host(name, number(x, 1, name))) end
  end
end

-- Lua's own `math.randomseed()` takes the time and an address, which calls have in common.
local function seed_each_call()
  local randomseed, high, low = math.randomseed, 0, 0
  function math.randomseed(...)
    if select("#", ...) > 0 then return randomseed(...) end
    low = low + 1
    return randomseed(high, low)
  end
  return function(...)
    high, low = ...
    randomseed(high, low)
  end
end

-- Returns the function that each child calls with its own seed.
return function()
  local _ = prelude.processes -- Loading it is enough.
  remove_python()
  narrow_debug()
  load_text_only()
  provide_modules()
  provide_old_math()
  unbuffer_logs()
  return seed_each_call()
end
