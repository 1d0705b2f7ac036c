// Timers and the event loop, which blocks the process while it waits.
const { engine } = require("../common/source.js");

const MAX_TIMERS = 5000; // With more than this, keeping them sorted would be slower than Deno.
const active = new Map(); // By the handle that the tool holds.
const queue = []; // The next to run is last.
const unhandled = new Map();
let deferred, taskTime; // Timers that one task sets count from the same time, and so fire in order of delay.

const [handOver, report] = [() => engine.handOver(), (error) => require("../common/errors.js").report(error)];
const guarded = (callback) => { try { callback(); } catch (error) { report(error); } };

function schedule(timer, now = engine.host("now")) {
  Object.assign(timer, { due: (taskTime ??= now) + timer.delay, notBefore: now + timer.delay });
  queue.splice(queue.findLastIndex(({ due }) => due > timer.due) + 1, 0, timer);
}

const [setTimeout, setInterval] = [false, true].map((repeats) => (callback, after = 1, ...given) => {
  const [delay, handle] = [Math.max(1, Math.trunc(after)), engine.standIn({ __proto__: null, then: undefined })];
  if (!(typeof callback === "function" && after >= 0 && delay < 2 ** 31 && queue.length < MAX_TIMERS)) handOver();
  active.set(handle, { handle, delay, repeats, run: () => Reflect.apply(callback, handle, given) });
  schedule(active.get(handle));
  return handle;
});

function clearTimeout(handle) {
  const at = queue.indexOf(active.get(handle));
  if (at >= 0) queue.splice(at, 1);
  active.delete(handle);
}

function run() {
  for (let timer; ; ) {
    engine.host("run_microtasks");
    for (const reason of unhandled.values()) report(reason);
    deferred = void deferred?.();
    if (!(timer = queue.pop())) return;
    engine.host("sleep", timer.notBefore - engine.host("now"));
    taskTime = undefined;
    guarded(timer.run);
    timer.repeats && active.has(timer.handle) ? schedule(timer) : active.delete(timer.handle);
  }
}

const queueMicrotask = (callback) => void Promise.resolve().then(() => guarded(callback));
module.exports = {
  run,
  defer: (callback) => void (deferred = callback),
  rejected: (promise, reason) => void unhandled.set(promise, reason),
  handled: (promise) => void unhandled.delete(promise),
  globals: { setTimeout, setInterval, clearTimeout, clearInterval: clearTimeout, queueMicrotask },
};
