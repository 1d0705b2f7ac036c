-- lupa builds Lua without POSIX: `os.execute` gives a raw wait status, and `io.popen` is missing.

local prelude = ...
local execute, remove, open = os.execute, os.remove, io.open
local assert, error, format, rawget, type = assert, error, string.format, rawget, type

-- C's `system` would keep a session from seeing SIGINT.
local function execute_in_session(command, stops)
  local started, status = prelude.host("execute", command)
  stops.check()
  if not started then return nil, status end
  return status == 0 or nil, "exit", status
end

local function run(command)
  if command == nil then return execute() end
  local stops = type(command) == "string" and rawget(prelude, "stops")
  local ok, reason, status = (stops and execute_in_session or execute)(command, stops)
  if ok or reason ~= "exit" then return ok, reason, status end
  if status & 0x7F ~= 0 then return nil, "signal", status & 0x7F end
  return nil, "exit", status >> 8
end

os.execute = run

-- Lua's own two use /tmp, which a confined cell does not have, nor a call that is forked from setup.
local getenv, name_in_tmp, made = os.getenv, os.tmpname, 0

local function tmpname()
  local temporary = getenv("TMPDIR")
  if temporary == "/tmp" then return name_in_tmp() end
  made = made + 1
  local path = format("%s/lua_%d", temporary, made)
  assert(open(path, "w")):close()
  return path
end

os.tmpname = tmpname

function io.tmpfile()
  local path = tmpname()
  local file = open(path, "w+b")
  remove(path)
  return file
end

local methods = getmetatable(io.stdout).__index
local close, output = methods.close, io.output
local after_close = setmetatable({}, { __mode = "k" })

local function close_pipe(file)
  file = file or output()
  local finish = after_close[file]
  if not finish then return close(file) end
  close(file)
  return finish()
end

-- A temporary file stands in for the pipe, so the command runs to its end in one go:
-- at once when it is read from, and on `close` when it is written to.
function io.popen(command, mode)
  mode = mode or "r"
  if mode ~= "r" and mode ~= "w" then error("bad argument #2 to 'popen' (invalid mode)", 2) end
  local path = tmpname()
  local redirected = format("exec %s%s\n%s", mode == "r" and ">" or "<", path, command)
  local function run_redirected()
    local ok, reason, status = run(redirected)
    remove(path)
    return ok, reason, status
  end
  local file = assert(open(path, "w+"))
  if mode == "r" then
    local ok, reason, status = run_redirected()
    after_close[file] = function() return ok, reason, status end
  else
    after_close[file] = run_redirected
  end
  methods.close, io.close = close_pipe, close_pipe
  return file
end
