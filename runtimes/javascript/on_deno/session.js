// One step of a session: a script in the global scope, whose last expression is its value.

const { request, engine, compiledPath, readCode, loadSourceMap, originalPlace } = require("../common/source.js");
const { encode } = require("../common/values.js");
const { rewrite, importsOf } = require("./rewrite.js");

const folder = process.cwd();
// Only the inspector has V8's REPL mode, in which a script may await.
const inspector = new (process.getBuiltinModule("inspector/promises").Session)();
inspector.connect();
let count = 0;

/** The name follows the export, as an import does, until a step declares it again. */
function bind(name, get) {
  const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true });
  if (Object.getOwnPropertyDescriptor(globalThis, name)?.configurable === false) set(get());
  else Object.defineProperty(globalThis, name, { get, set, configurable: true });
}

async function runImport({ specifier, bindings, line }) {
  try {
    const url = `${new URL(`file://${request.step}`)}?${encodeURIComponent(specifier)}`;
    const { all } = await engine.importText(url, `export * as all from ${JSON.stringify(specifier)}`);
    for (const [local, exported] of bindings) {
      if (exported === undefined || exported in all) bind(local, () => (exported ? all[exported] : all));
      // In TypeScript, a name that the step does not use as a value may be a type.
      else if (!request.compiled || new RegExp(`\\b${RegExp.escape(local)}\\b`).test(readCode(request.source))) {
        throw new SyntaxError(`'${specifier}' has no export named '${exported}'`);
      }
    }
  } catch (error) {
    if (engine.withPlace(error) instanceof Error) error.stack += `\n    at ${request.step}:${line}:1`;
    throw error;
  }
}

async function evaluate(script) {
  const expression = `${script}\n//# sourceURL=${request.step}`;
  const { result, exceptionDetails } = await inspector.post("Runtime.evaluate", { expression, replMode: true, objectGroup: "step" });
  // The inspector only describes values, so it is asked to put this one where it can be taken.
  const functionDeclaration = "function (value) { this.push(value); }";
  const box = await inspector.post("Runtime.evaluate", { expression: engine.hold([]), objectGroup: "step" });
  await inspector.post("Runtime.callFunctionOn", { objectId: box.result.objectId, functionDeclaration, arguments: [result] });
  await inspector.post("Runtime.releaseObjectGroup", { objectGroup: "step" });
  const [value] = engine.held.pop();
  if (!exceptionDetails) return [value];
  if (value instanceof SyntaxError && !value.stack.includes("\n    at ")) {
    const line = Math.min(exceptionDetails.lineNumber + 1, script.trimEnd().split("\n").length);
    value.stack += `\n    at ${originalPlace(request.step, line, exceptionDetails.columnNumber + 1)}`;
  }
  throw value;
}

function show(value) {
  try {
    // Listing a generator would use it up, or never end.
    if (value?.[Symbol.toStringTag] !== "Generator") return encode(value);
  } catch {}
  return encode(engine.inspect(value));
}

async function step() {
  // Each step has a name of its own, for stack traces, and imports from the working directory.
  request.step = `${folder}/<step-${++count}>`;
  if (count === 1) engine.shareGlobals(engine.newModule(request.step));
  if (request.compiled) loadSourceMap(request.step, compiledPath(request.source));
  const { script, hasValue } = rewrite(readCode(request.source), request.compiled);
  // The compiler drops the imports that this step does not use, but a later one may.
  for (const each of importsOf(engine.read(request.source))) await runImport(each);
  const [value] = await evaluate(script);
  return ["value", show(hasValue ? await value : undefined)];
}

module.exports = { step };
