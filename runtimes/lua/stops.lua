-- Ends a session's step early and keeps its state: on SIGINT (see interrupts.py), and on `os.exit`.
--
-- Once a step is stopping, a hook raises at each of its instructions, so `pcall` cannot hold it.

local prelude = ...
local host, errors = prelude.host, prelude.errors
local create, wrap, running = coroutine.create, coroutine.wrap, coroutine.running
local sethook, getupvalue, format, tointeger = debug.sethook, debug.getupvalue, string.format, math.tointeger
local error, next, pcall, select, setmetatable, xpcall = error, next, pcall, select, setmetatable, xpcall

-- A coroutine is watched only after this many instructions, so that brief ones stay cheap.
local BRIEF = 1000

local in_step, stop, describe, what = false, nil, nil, nil
local watched = setmetatable({}, { __mode = "k" })

-- It keeps its thread from being freed until the host has forgotten the address.
local Watch = {}
function Watch:__gc()
  if not pcall(host, "forget", self.address) then setmetatable(self, Watch) end
end

local hook

local function interruption()
  return select(2, host("take_signal")) and { type = "Interrupted", message = what .. " was interrupted" }
end

local function check()
  stop = stop or in_step and interruption()
  if not (in_step and stop) then return end
  stop.line = stop.line or describe(stop.message)[2]
  for thread in next, watched do sethook(thread, hook, "", 1) end
  sethook(hook, "", 1)
  error(stop.message, 0)
end

function hook()
  local thread = running()
  if not watched[thread] then
    local address = format("%p", thread)
    watched[thread] = setmetatable({ thread, address = address }, Watch)
    host("watch", address)
  end
  sethook(hook, "") -- Off, but ready for the host to turn on.
  check()
end

function coroutine.create(body)
  local thread = create(body)
  sethook(thread, hook, "", BRIEF)
  return thread
end

function coroutine.wrap(body)
  local resume = wrap(body)
  sethook(select(2, getupvalue(resume, 1)), hook, "", BRIEF)
  return resume
end

function os.exit(code)
  code = (code == nil or code == true) and 0 or (tointeger(code) or 1) & 255
  stop = { type = "ExitError", message = "the step exited with code " .. code, is_success = code == 0 }
  check()
end

local function in_this_step(step)
  host("take_signal") -- One that came between steps.
  in_step, stop = true, nil
  local outcome = step()
  check()
  in_step = false
  return outcome
end

sethook(hook, "", 1)

return {
  check = check,
  -- Returns the outcome that `step` does, or that of the error or the stop that ends it.
  run = function(step, file, name)
    describe, what = errors.handler(file), name or "the step"
    local ok, outcome = xpcall(in_this_step, function(raised)
      in_step = false
      stop = stop or interruption()
      return describe(raised)
    end, step)
    in_step = false
    if ok then return outcome end
    outcome = errors.caught(outcome, file)
    if stop and outcome[1] == "error" then
      outcome[2], outcome[3], outcome[4] = stop.line or outcome[2], stop.type, stop.message
    end
    return stop and stop.is_success and { "value", "null" } or outcome
  end,
}
