// Ends a session's step early and keeps its state: on SIGINT, and on `process.exit`.
const { engine } = require("../common/source.js");
const { named } = require("../common/errors.js");

const { setImmediate, setTimeout, clearTimeout, Atomics, Int32Array, Math, performance } = engine.global;
const [SIGINT, POLLIN, SLICE_MS] = [2, 1, 100];
const libc = Deno.dlopen("libc.so.6", {
  signal: { parameters: ["i32", "pointer"], result: "pointer" },
  poll: { parameters: ["buffer", "usize", "i32"], result: "i32" },
  re_set_syntax: { type: "pointer" },
  re_syntax_options: { type: "pointer" },
}).symbols;
// A signal handler must be native code. This function of libc only stores its argument in a variable, which nothing
// else here uses. So that variable is a flag that SIGINT raises, even while JavaScript runs.
const flag = new Int32Array(Deno.UnsafePointerView.getArrayBuffer(libc.re_syntax_options, 4));
libc.signal(SIGINT, libc.re_set_syntax);

// The step that started the code which is now running, however many callbacks ago.
const origin = new (process.getBuiltinModule("async_hooks").AsyncLocalStorage)();
let step;

function nextTimerId(timer = setTimeout(() => {})) {
  clearTimeout(timer);
  return Number(timer);
}

const stopError = (name, message, code) => Object.defineProperty(named(name, message), "stopCode", { value: code });

/** Returns the error that stops the step. The first one counts. */
function stop(name, message, code) {
  flag[0] = 1;
  if (step.stop) return step.stop;
  step.stop = stopError(name, message, code);
  setImmediate(step.wake);
  return step.stop;
}
const interrupt = () => !step.hasEnded && stop("Interrupted", "the step was interrupted");

function check() {
  const error = origin.getStore()?.stop ?? (flag[0] && interrupt());
  if (error) throw error;
}

function exit(code) {
  code = Number(code ?? process.exitCode ?? 0) & 255;
  process.exitCode = undefined;
  const [own, message] = [origin.getStore() ?? step, `the step exited with code ${code}`];
  // A callback of an earlier step must not make this one end early and `ok`.
  if (own !== step && code === 0) own.stop ??= stopError("ExitError", message, code);
  throw own.stop ?? stop("ExitError", message, code);
}

/** Runs a step, and gives its reply or throws its error. */
async function stoppable(run) {
  const { promise: woken, resolve: wake } = Promise.withResolvers();
  const [own, firstTimer] = [(step = { wake }), nextTimerId()];
  flag[0] = 0;
  try {
    const reply = await Promise.race([origin.run(own, run), woken]);
    if (!own.stop) return reply;
  } catch (error) {
    if (!own.stop) throw error;
  } finally {
    own.hasEnded = true;
  }
  // Or the step would go on after its sleep.
  for (let id = nextTimerId(); id > firstTimer; id--) clearTimeout(id);
  if (own.stop.stopCode === 0) return ["value", "null"];
  throw own.stop;
}

// Deno calls the handler above from its own. This listener is for a step that is waiting.
Deno.addSignalListener("SIGINT", () => flag[0] && interrupt());
Object.defineProperties(engine.global, { toolcell$flag: { value: flag }, toolcell$check: { value: check } });
process.exit = Deno.exit = exit;

// As a `catch` block does, `main().catch(...)` lets a stop pass.
const { catch: caught } = Promise.prototype;
Promise.prototype.catch = function (handler) {
  const unlessStopped = (error) => (error && error === origin.getStore()?.stop ? Promise.reject(error) : handler(error));
  return caught.call(this, typeof handler === "function" ? unlessStopped : handler);
};

const { wait } = Atomics;
Atomics.wait = (array, index, value, timeout) => {
  const end = performance.now() + (Number.isNaN(Number(timeout)) ? Infinity : Number(timeout));
  for (;;) {
    const outcome = wait(array, index, value, Math.min(SLICE_MS, end - performance.now()));
    if (outcome !== "timed-out" || performance.now() >= end) return outcome;
    check();
  }
};

Object.assign(engine, {
  /** Unlike `read`, `poll` returns on a signal. */
  awaitAnswer(socket) {
    do check();
    while (libc.poll(new Int32Array([socket, POLLIN]), 1, -1) < 0);
  },
  /** Whether an uncaught error comes from a step that was stopped, and so must not fail another. */
  isLeftOver: (error) => Boolean(step?.stop ?? origin.getStore()?.stop) || error?.stopCode === 0,
});

module.exports = { stoppable };
