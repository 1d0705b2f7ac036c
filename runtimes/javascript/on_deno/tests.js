// Runs the tests of a script or a step. `node:test` hands them to `Deno.test`, which does nothing outside `deno test`.
const { request, engine } = require("../common/source.js");
const { report } = require("../common/errors.js");

const { addEventListener, console, setImmediate } = engine.global;
const runs = new Map(); // By step, so that one that was interrupted holds up no other.
const unfinished = []; // The step of each test that has yet to end.

/** A test is given as options, a name and a function, of which any may be left out. */
function definitionOf(parts) {
  const asOptions = (it) => (typeof it === "string" ? { name: it } : typeof it === "function" ? { fn: it } : it);
  const test = Object.assign({}, ...parts.map(asOptions));
  return { name: test.fn?.name, ...test };
}

/** Gives whether the test and its subtests passed. */
async function runTest({ name, fn, ignore }, run, above = "") {
  const [title, steps] = [above + name, []];
  if (ignore) return console.log(`- ${title} (skipped)`), true;
  const step = (...parts) => steps[steps.push(runTest(definitionOf(parts), run, `${title} > `)) - 1];
  try {
    await fn({ name, step });
  } catch (error) {
    run.errors.push(error);
    return console.log(`✖ ${title}\n${String(error?.stack ?? error).replace(/^/gm, "  ")}`), false;
  }
  const passed = (await Promise.all(steps)).every(Boolean);
  return console.log(`${passed ? "✔" : "✖"} ${title}`), passed;
}

function add(parts) {
  const run = runs.getOrInsertComputed(request.step, () => ({ last: new Promise(setImmediate), errors: [] }));
  const { step } = request;
  unfinished.push(step);
  run.last = run.last.then(async () => {
    if (!(await runTest(definitionOf(parts), run)) && !step) process.exitCode = 1;
    unfinished.splice(unfinished.indexOf(step), 1);
  });
}

// `node:test` blames a test that never finished for these, which would hide them from all later steps.
addEventListener("unhandledrejection", ({ reason }) => {
  if (unfinished.length && !unfinished.includes(request.step) && !engine.isLeftOver(reason)) report(reason);
});

/** Waits for the step's tests, and throws the first failure. */
engine.finishTests = async (run = runs.get(request.step)) => {
  runs.clear();
  await run?.last;
  if (run?.errors.length) throw run.errors[0];
};

module.exports = { add };
