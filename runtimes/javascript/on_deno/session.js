// One step of a session: a script in the global scope, whose last expression is its value.
const { request, engine, compiledPath, readCode, loadSourceMap, originalPlace } = require("../common/source.js");
const { encode } = require("../common/values.js");
const { rewrite, importsOf } = require("./rewrite.js");

// A script may run as a step too, for its last value. It keeps the real `process.exit`.
const { stoppable = (run) => run() } = request.last_value ? {} : require("./stops.js");
const { withChecks = (script) => script } = request.last_value ? {} : require("./checkpoints.js");

// Only the inspector has V8's REPL mode, in which a script may await.
const [inspector, folder] = [new (process.getBuiltinModule("inspector/promises").Session)(), process.cwd()];
const post = (method, fields) => inspector.post(`Runtime.${method}`, fields);
// Deno crashes if a step's promise is collected while the inspector waits for it. It is among the first few that an
// evaluation makes, so those are kept.
let kept;
Deno[Deno.internal].core.setPromiseHooks((promise) => void (kept?.length < 4 && kept.push(promise)));
// This frees the step's values.
engine.endStep = () => (inspector.disconnect(), (kept = undefined));
const BRIEF = { maxArrayLength: 20, maxStringLength: 1000 };
let count = 0;

/** The name follows the export, as an import does, until a step declares it again. */
function bind(name, get) {
  const set = (value) => Object.defineProperty(engine.global, name, { value, writable: true });
  if (Object.getOwnPropertyDescriptor(engine.global, name)?.configurable === false) set(get());
  else Object.defineProperty(engine.global, name, { get, set, configurable: true });
}

// Deno's own accessors, such as `crypto`, would ignore a step's declarations.
for (const [name, { get, configurable }] of Object.entries(Object.getOwnPropertyDescriptors(engine.global))) {
  if (get && configurable) bind(name, get.bind(engine.global));
}

async function runImport({ specifier, bindings }) {
  const url = `${new URL(`file://${request.step}`)}?${encodeURIComponent(specifier)}`;
  const { all } = await engine.importText(url, `export * as all from ${JSON.stringify(specifier)}`);
  for (const [local, exported] of bindings) {
    // In TypeScript, a name that the step does not use as a value may be a type.
    const isValue = () => !request.compiled || readCode(request.source).search(`\\b${RegExp.escape(local)}\\b`) >= 0;
    if (exported === undefined || exported in all) bind(local, () => (exported ? all[exported] : all));
    else if (isValue()) throw new SyntaxError(`'${specifier}' has no export named '${exported}'`);
  }
}

const at = (it, place) => (it instanceof Error ? Object.assign(it, { stack: `${it.stack}\n    at ${place}` }) : it);

async function evaluate(script) {
  const expression = `${script}\n//# sourceURL=${request.step}`;
  kept = [];
  const { result, exceptionDetails: failed } = await post("evaluate", { expression, replMode: true });
  // The inspector only describes values, so it is asked to put this one where it can be taken.
  const [box, functionDeclaration] = [[], "function (value) { this.push(value); }"];
  const { objectId } = (await post("evaluate", { expression: engine.hold(box) })).result;
  await post("callFunctionOn", { objectId, functionDeclaration, arguments: [result] });
  const value = box.pop();
  if (!failed) return [value];
  if (!(value instanceof SyntaxError) || value.stack.includes("\n    at ")) throw value;
  const line = Math.min(failed.lineNumber + 1, script.trimEnd().split("\n").length);
  throw at(value, originalPlace(request.step, line, failed.columnNumber + 1));
}

async function step() {
  // Each step has a name of its own, for stack traces, and imports from the working directory.
  request.step = `${folder}/<step-${++count}>`;
  inspector.connect();
  if (count === 1) engine.shareGlobals(engine.newModule(request.step));
  if (request.compiled) loadSourceMap(request.step, compiledPath(request.source));
  const { script, hasValue, isBoxed } = rewrite(readCode(request.source), request.compiled);
  // The compiler drops the imports that this step does not use, but a later one may.
  const imports = importsOf(engine.read(request.source));
  require("./npm.js").runInstalls(imports);
  for (const each of imports) {
    await runImport(each).catch((it) => Promise.reject(at(engine.withPlace(it), `${request.step}:${each.line}:1`)));
  }
  const outcome = await evaluate(withChecks(script));
  const value = hasValue ? await (isBoxed ? outcome[0][0] : outcome[0]) : undefined;
  if (engine.finishToolCalls) await engine.finishToolCalls();
  if (engine.finishTests) await engine.finishTests();
  try {
    // Listing a generator would use it up, or never end.
    if (value?.[Symbol.toStringTag] !== "Generator") return ["value", encode(value, request.result_limit)];
  } catch (error) {
    if (error?.isTooLarge) return ["shown", `${encode({ preview: engine.inspect(value, BRIEF), cut: true })}\n`];
  }
  return ["value", encode(engine.inspect(value))];
}

module.exports = { step: () => stoppable(step) };
