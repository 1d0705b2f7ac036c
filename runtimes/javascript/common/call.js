// One call: load the source, find its entry point, call it and reply.
const { request, engine, dirname, readCode, asCommonJs } = require("./source.js");
const { decode, encode } = require("./values.js");

const [{ apply }, { toString }, errors] = [Reflect, Function.prototype, () => require("./errors.js")];
// A function's first parameter, or the bracket of a pattern or of an empty list.
const FIRST_PARAMETER = /^(?:async )?([\w$]+) ?=>|^[\w$* ]*\(\s*(?:([\w$]+)\s*[,)]|[{[)])/;
const RESERVED = new Set(`arguments await break case catch class const continue debugger default delete do else enum
  eval export exports extends false finally for function if implements import in instanceof interface let module new
  null package private protected public require return static super switch this throw true try typeof var void while
  with yield`.split(/\s+/));
let isWaiting = false;

// Only an unusual name pays for compiling Unicode's classes.
const isIdentifier = (name) =>
  /^[A-Za-z_$][\w$]*$/.test(name) || (name !== "" && RegExp("^[\\p{IDS}_$][\\p{IDC}$]*$", "u").test(name));

/** Runs the source. Returns the objects that may hold its entry point, or a promise of them. */
function load() {
  const [path, code, module] = [request.source, readCode(request.source), engine.newModule(request.source)];
  const schemas = (engine.usesZod && engine.read(path).match(/(?<=< *typeof )[^\s>]+/g)) || [];
  const wanted = [...request.entries.map(([name]) => name), request.setup ?? "", ...schemas];
  const names = wanted.filter((name) => isIdentifier(name) && !RESERVED.has(name));
  // What is not exported is reached through a function that is added to the file.
  const locals = `() => ({${names.map((it) => `${it}: typeof ${it} !== "undefined" && ${it}`)}})`;
  const builtins = engine.peek(() => names.map((name) => engine.global[name]));
  function scopes(exports, readLocals) {
    const found = typeof readLocals === "function" ? engine.peek(readLocals) : {};
    // A tool named `escape` must not be served by the global of that name.
    names.forEach((name, at) => found[name] === builtins[at] && delete found[name]);
    return [...exports, found, ...exports.map((each) => each?.default)].filter((scope) => Object(scope) === scope);
  }
  const run = asCommonJs(path, `${code}\n;return ${locals}`);
  if (!run) engine.shareGlobals?.(module);
  if (!run) return engine.importMain(path, code, locals).then(([all, it]) => scopes([all, module.exports], it));
  const read = apply(run, module.exports, [module.exports, engine.requireFor(module), module, path, dirname(path)]);
  return scopes([module.exports], read);
}

const ownerOf = (scopes, name) => scopes.find((it) => Object.hasOwn(it, name) && typeof it[name] === "function");

/** The entry point: its `run`, its `owner`, whether it takes text, and the `names` it goes by. */
function findEntry(scopes) {
  for (const [name, inputAs] of request.entries) {
    const owner = ownerOf(scopes, name);
    if (owner) return { run: owner[name], owner, scopes, asText: inputAs === "text", names: [name, owner[name].name] };
  }
  // A default export needs no name, and stands in for `main`.
  const [main, run] = [request.entries.find(([it]) => it === "main"), scopes.find((it) => typeof it === "function")];
  if (main && run) return { run, scopes, asText: main[1] === "text", names: [run.name, "default"] };
  const wanted = request.entries.map(([name]) => `${name}(input)`).join(" or ");
  throw errors().named("EntryPointError", `no entry point: define ${wanted}, or run the source as a script`);
}

/** A function that runs the tool's setup, if it has one. */
function findSetup(scopes, name = request.setup) {
  const owner = name && ownerOf(scopes, name);
  if (owner) return () => apply(owner[name], owner, []);
  if (name) throw errors().named("EntryPointError", `no setup function: define ${name}(), or remove \`setup\``);
}

/** Spares most calls the reading of the parameters, which takes longer than they do. */
function takesWholeInput(entry, input) {
  if (engine.usesZod || request.by_name !== "inferred") return !engine.usesZod && request.by_name === "never";
  const [found, bare, name = bare] = FIRST_PARAMETER.exec(apply(toString, entry.run, [])) ?? [];
  return found && !entry.asText && (!name || !input.includes(`"${name}"`));
}

async function answer(input) {
  if (request.mode === "session") return engine.runStep();
  if (request.mode === "inspect") return inspect();
  // Awaiting needlessly would put the tool's promises ahead of its `process.nextTick`.
  let scopes = load();
  if (!Array.isArray(scopes)) scopes = await scopes;
  if (request.mode === "script") return undefined;
  const entry = findEntry(scopes);
  if (request.setup) await findSetup(scopes)();
  const parameters = !takesWholeInput(entry, input) && require("./parameters.js").read(entry);
  const given = parameters && (await parameters.argumentsFor(decode(input)));
  const asText = entry.asText && !given;
  const value = await apply(entry.run, entry.owner, given || [asText ? input : decode(input)]);
  return asText && typeof value === "string" ? ["text", value] : ["value", encode(value)];
}

async function inspect() {
  const preload = await engine.checkPackages?.();
  const scopes = await load();
  const entry = findEntry(scopes);
  findSetup(scopes);
  const description = require("./jsdoc.js").describe(engine.read(request.source), entry.names);
  const schemas = require("./parameters.js").read(entry).schemas();
  const return_schema_json = require("./returns.js").returnSchema(entry, entry.asText && !schemas.whole_input);
  return ["value", encode({ description, preload, ...schemas, return_schema_json })];
}

/** `engine.reply` is given the outcome. A script that has none ends when it has nothing left to do. */
function serve(input, isCurrent = () => true) {
  isWaiting = true;
  const settle = (end) => (outcome) => isCurrent() && ((isWaiting = false), end(outcome));
  // The extra turn of the event loop lets an unhandled rejection come first.
  const succeed = (reply) => reply && engine.defer(() => isCurrent() && engine.reply(reply[0], reply[1]));
  answer(input).then(settle(succeed), settle((error) => (engine.fail ?? errors().report)(error)));
}

const UNSETTLED = "an awaited promise can never settle: nothing is left that could resolve it";
/** For when the event loop has nothing left to do. */
const onIdle = () => isWaiting && errors().report(errors().named("UnsettledPromiseError", UNSETTLED));
Object.assign(Error, { stackTraceLimit: 30, prepareStackTrace: (error, all) => errors().formatStack(error, all) });

module.exports = { serve, onIdle };
