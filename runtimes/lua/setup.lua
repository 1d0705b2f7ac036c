-- Runs a tool's setup so that the time limit can stop it, and readies the state for forking.

local prelude = ...
local collectgarbage, floor, max, min = collectgarbage, math.floor, math.max, math.min
local coroutine, os, sethook = coroutine, os, debug.sethook

-- How much a call may allocate between two collections, if setup's data is large.
local YOUNG_KIB = 8 * 1024
local USUAL_PERCENT = 20

-- A full collection writes to every object, and so would copy all of setup's data into the call.
-- A generational one leaves old objects alone.
local function age_all_objects()
  collectgarbage("incremental")
  collectgarbage()
  local percent = floor(100 * YOUNG_KIB / collectgarbage("count"))
  collectgarbage("generational", max(1, min(USUAL_PERCENT, percent)))
end

-- Returns the outcome of `load_tool`, or that of the error that ends it.
return function(load_tool, file)
  -- A session's versions of these must not last into the calls.
  local create, wrap, exit = coroutine.create, coroutine.wrap, os.exit
  local stops = prelude.stops
  coroutine.create, coroutine.wrap, os.exit = create, wrap, exit
  local outcome = stops.run(load_tool, file, "setup")
  sethook()
  prelude.stops = nil
  if outcome[1] == "ready" then age_all_objects() end
  return outcome
end
