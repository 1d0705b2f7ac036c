// One call: load the source, find its entry point, call it and reply.

const { request, engine, dirname, readCode, asCommonJs } = require("./source.js");
const { decode, encode } = require("./values.js");

const { apply } = Reflect;
const { toString } = Function.prototype;
const errors = () => require("./errors.js");

// A function's first parameter, or the bracket of a pattern or of an empty list.
const FIRST_PARAMETER = /^(?:async )?([\w$]+) ?=>|^[\w$* ]*\(\s*(?:([\w$]+)\s*[,)]|[{[)])/;
const RESERVED = new RegExp(`^(${`arguments await break case catch class const continue debugger
  default delete do else enum eval export exports extends false finally for function if implements
  import in instanceof interface let module new null package private protected public require
  return static super switch this throw true try typeof var void while with yield`.replace(/\s+/g, "|")})$`);

let isWaiting = false;

/** Runs the source. Returns the objects that may hold its entry point, or a promise of them. */
function load() {
  const [path, code] = [request.source, readCode(request.source)];
  const wanted = [...request.entries.map(([name]) => name), ...(engine.schemaNames?.() ?? [])];
  const names = wanted.filter((name) => /^[A-Za-z_$][\w$]*$/.test(name) && !RESERVED.test(name));
  // What is not exported is reached through a function at the end of the file.
  const locals = `() => ({${names.map((it) => `${it}: typeof ${it} !== "undefined" && ${it}`)}})`;
  const builtins = engine.peek(() => names.map((name) => engine.global[name]));
  const module = engine.newModule(path);

  function scopes(exports, readLocals) {
    const found = typeof readLocals === "function" ? engine.peek(readLocals) : {};
    // A tool named `escape` must not be served by the global of that name.
    names.forEach((name, at) => found[name] === builtins[at] && delete found[name]);
    const all = [...exports, found, ...exports.map((each) => each?.default)];
    return all.filter((scope) => Object(scope) === scope);
  }
  const run = asCommonJs(path, `${code}\n;return ${locals}`);
  if (!run) {
    const loading = engine.importMain(module, code, `\n;export const toolcell$locals = ${locals}`);
    return loading.then((it) => scopes([it, module.exports], it.toolcell$locals));
  }
  const given = [module.exports, engine.requireFor(module), module, path, dirname(path)];
  const readLocals = apply(run, module.exports, given);
  return scopes([module.exports], readLocals);
}

/** The entry point: its `run`, its `owner`, whether it takes text, and the `names` it goes by. */
function findEntry(scopes) {
  for (const [name, inputAs] of request.entries) {
    const owner = scopes.find((it) => Object.hasOwn(it, name) && typeof it[name] === "function");
    const run = owner?.[name];
    if (run) return { run, owner, scopes, asText: inputAs === "text", names: [name, run.name] };
  }
  // A default export needs no name, and stands in for `main`.
  const main = request.entries.find(([name]) => name === "main");
  const run = scopes.find((scope) => typeof scope === "function");
  if (main && run) return { run, scopes, asText: main[1] === "text", names: [run.name, "default"] };

  const wanted = request.entries.map(([name]) => `${name}(input)`).join(" or ");
  const message = `no entry point: define ${wanted}, or run the source as a script`;
  throw errors().named("EntryPointError", message);
}

/** Spares most calls the reading of the parameters, which takes longer than they do. */
function takesWholeInput(entry, input) {
  if (engine.usesZod?.()) return false;
  if (request.by_name !== "inferred") return request.by_name === "never";
  const found = FIRST_PARAMETER.exec(apply(toString, entry.run, []));
  const name = found?.[1] ?? found?.[2];
  return Boolean(found) && !entry.asText && (!name || !input.includes(`"${name}"`));
}

async function call(entry, input) {
  const parameters = takesWholeInput(entry, input) ? undefined : require("./parameters.js").read(entry);
  const given = parameters && (await parameters.argumentsFor(decode(input)));
  const asText = entry.asText && !given;
  const value = await apply(entry.run, entry.owner, given ?? [asText ? input : decode(input)]);
  return asText && typeof value === "string" ? ["text", value] : ["value", encode(value)];
}

async function inspect() {
  let entry, preload;
  try {
    entry = findEntry(await load());
  } finally {
    preload = await engine.checkPackages?.();
  }
  const description = require("./jsdoc.js").describe(engine.read(request.source), entry.names);
  const schemas = require("./parameters.js").read(entry).schemas();
  return ["value", encode({ description, preload, ...schemas })];
}

async function answer(input) {
  if (request.mode === "session") return engine.runStep();
  if (request.mode === "inspect") return inspect();
  // Awaiting needlessly would put the tool's promises ahead of its `process.nextTick`.
  let scopes = load();
  if (!Array.isArray(scopes)) scopes = await scopes;
  return request.mode === "script" ? undefined : call(findEntry(scopes), input);
}

/** `reply` is given the outcome. A script that has none ends when it has nothing left to do. */
function serve(input, isCurrent = () => true) {
  isWaiting = true;
  const settle = (end) => (outcome) => isCurrent() && ((isWaiting = false), end(outcome));
  // The extra turn of the event loop lets an unhandled rejection come first.
  const succeed = (reply) => reply && engine.defer(() => isCurrent() && engine.reply(reply[0], reply[1]));
  answer(input).then(settle(succeed), settle((error) => errors().report(error)));
}

/** For when the event loop has nothing left to do. */
function onIdle() {
  const message = "an awaited promise can never settle: nothing is left that could resolve it";
  if (isWaiting) errors().report(errors().named("UnsettledPromiseError", message));
}

Error.stackTraceLimit = 30;
Error.prepareStackTrace = (error, frames) => errors().formatStack(error, frames);

module.exports = { serve, onIdle };
