// Deno loads the modules. These hooks add, for the tool's own files, what bundlers and TypeScript have taught people
// to expect: any mix of `import` and `require`, and paths with no extension.
const { request, engine, dirname, compiledPath, readCode, asCommonJs, originalPlace } = require("../common/source.js");

const [Module, fs, { fileURLToPath, pathToFileURL }] = ["module", "fs", "url"].map(process.getBuiltinModule);
const SCRATCH = pathToFileURL(`${process.env.TOOLCELL_SCRATCH}/`).href;
const ENDINGS = ["", ".js", ".ts", ".mjs", ".cjs", ".mts", ".cts", ".json", "/index.js", "/index.ts"];
const sources = new Map([["toolcell:stop", () => "throw toolcell$held"]]); // Generated modules, by URL.
const held = []; // Values that generated code needs.
Object.defineProperty(engine.global, "toolcell$held", { value: held });

const hold = (value) => `toolcell$held[${held.push(value) - 1}]`;
const isFile = (path) => fs.statSync(path, { throwIfNoEntry: false })?.isFile();
const textOf = (url) => (isFile(fileURLToPath(url)) ? engine.read(fileURLToPath(url)) : "");
const importText = (url, text) => dynamicImport(sources.set(url, () => text) && url);

/** The URL of what one of the tool's files imports or requires. Undefined leaves it to Deno. */
function locate(specifier, parentURL, resolve) {
  if (!parentURL.startsWith(SCRATCH) || Module.isBuiltin(specifier) || /^(?!npm:|file:)\w+:|^#/.test(specifier)) return;
  if (!/^(\.\.?(\/|$)|\/|file:)/.test(specifier)) return engine.locatePackage(specifier, textOf(parentURL), resolve);
  const url = new URL(specifier, parentURL);
  const path = fileURLToPath(url).replace(/\/$/, "");
  const found = [...ENDINGS.map((it) => path + it), path.replace(/js$/, "ts")].find(isFile);
  if (found || isFile(`${path}/package.json`)) return found && pathToFileURL(found).href + url.search;
  throw Object.assign(new Error(`Cannot find module '${specifier}'`), { code: "MODULE_NOT_FOUND" });
}

function isCommonJs(url) {
  const path = url.startsWith("file:") && !sources.has(url) ? fileURLToPath(url) : "";
  const isCode = path.endsWith(".js") || compiledPath(path);
  return /\.(cjs|json|node)$/.test(path) || (isCode && asCommonJs(path, readCode(path)));
}

/** An ES module with all the names that this value has now. Node.js offers only those it can see in the source. */
function facade(all) {
  const names = Object(all) === all && !Array.isArray(all) ? Object.keys(all).filter((it) => it !== "default") : [];
  const isModule = all?.__esModule || all?.[Symbol.toStringTag] === "Module";
  const main = isModule && "default" in all ? all.default : all;
  // Code that is written for Node.js looks for the other exports on the default one.
  for (const name of main !== all && Object.isExtensible(main) ? [...names, "default"] : []) {
    if (!(name in main)) Object.defineProperty(main, name, { get: () => all[name], configurable: true });
  }
  const line = (name, at) => `let _${at}; try { _${at} = all[${name}]; } catch {} export { _${at} as ${name} };`;
  const lines = names.map((name) => JSON.stringify(name.toWellFormed())).map(line);
  return `const [all, main] = ${hold([all, main])}; export default main; ${lines.join("")}`;
}

/** Deno would reword what a hook throws. So the import gets a module that has its names, and throws. */
function failure(error, specifier, parentURL) {
  const text = textOf(parentURL);
  const line = text.slice(0, Math.max(0, text.search(`["'\`]${RegExp.escape(specifier)}["'\`]`))).split("\n").length;
  if (error instanceof Error && text) error.stack += `\n    at ${fileURLToPath(parentURL)}:${line}:1`;
  const names = new Set(["default", ...(text.match(/(im|ex)port[^"']*from/g)?.join().match(/[\w$]+/g) ?? [])]);
  return `throw ${hold(error)}; let _; export { ${[...names].map((name) => `_ as "${name}"`)} };`;
}

function resolve(specifier, context, next) {
  const parentURL = (context.parentURL ?? request.step ?? SCRATCH).replace(/^\//, "file:///");
  const generate = (url, make) => sources.set(url, () => {
    try { return make(); } catch (error) { return failure(error, specifier, parentURL); }
  }) && url;
  try {
    const url = locate(specifier, parentURL, (name, from) => next(name, { ...context, parentURL: from }).url);
    const required = () => facade(Module.createRequire(parentURL)(url ? fileURLToPath(url) : specifier));
    if (url === false) return generate(`toolcell:required/${encodeURIComponent(specifier)}`, required);
    // Deno would drop the query from a URL that it could tell was a package's.
    const alias = `${url}?import`.replaceAll("/node_modules/", "/node%5Fmodules/");
    const needsFacade = url && !context.importAttributes?.type && (sources.has(alias) || isCommonJs(url));
    return needsFacade ? generate(alias, required) : url;
  } catch (error) {
    if (error.code === "MODULE_NOT_FOUND") error.code = "ERR_MODULE_NOT_FOUND";
    return generate(`toolcell:failure-${sources.size}`, () => { throw error; });
  }
}

const hooks = {
  resolve(specifier, context, next) {
    const url = sources.has(specifier) ? specifier : resolve(specifier, context, next);
    return url ? { url, shortCircuit: true } : next(specifier, context);
  },
  load(url, context, next) {
    const path = url.startsWith(SCRATCH) ? fileURLToPath(url) : "";
    const source = sources.has(url) ? sources.get(url)() : compiledPath(path) && readCode(path);
    return source ? { format: "module", source, shortCircuit: true } : next(url, context);
  },
};
let registration = Module.registerHooks(hooks);

/** The hooks are for `import` alone. With them, Deno's `require` fails on add-ons and on most ES modules. */
function withoutHooks(run) {
  if (!registration) return run();
  registration = void registration.deregister();
  try { return run(); } finally { registration = Module.registerHooks(hooks); }
}

const { _resolveFilename, prototype: { load } } = Module;
Module._resolveFilename = (specifier, parent, ...rest) => withoutHooks(() => {
  const url = !rest[1]?.paths && locate(specifier, pathToFileURL(parent?.filename ?? "/").href);
  return url ? fileURLToPath(url) : _resolveFilename(specifier, parent, ...rest);
});
Module.prototype.load = function (path, url = pathToFileURL(path).href) {
  const isOwnCode = url.startsWith(SCRATCH) && !/\.(json|node)$/.test(path) && isCommonJs(url);
  if (!isOwnCode) return withoutHooks(() => load.call(this, path));
  Object.assign(this, { filename: path })._compile(readCode(path), path, "commonjs");
  this.loaded = true;
};

/** Deno puts the place of an error in linking or syntax at the end of its message. */
function withPlace(error) {
  const [, said, url, line, column] = /^(.*) at (file:[^?]*?)(?:\?.*)?:(\d+):(\d+)$/s.exec(error?.message) ?? [];
  if (!url || !(error instanceof SyntaxError)) return error;
  const lines = textOf(url).trimEnd().split("\n");
  const isAwait = said === "Unexpected reserved word" && lines[line - 1]?.includes("await");
  const message = isAwait ? "await is only valid in async functions and at the top level of a file" : said;
  const place = originalPlace(fileURLToPath(url), Math.min(line, request.compiled ? line : lines.length), +column);
  return Object.assign(error, { message, stack: `SyntaxError: ${message}\n    at ${place}` });
}

// While an import is pending, Deno never finds its event loop empty, and so misses a top-level await that cannot
// settle. So each import here is cut short by a module that throws, and `using` tells when the tool's own has ended.
async function importMain(path, code, locals) {
  const [url, ended, state] = [pathToFileURL(path).href, Promise.withResolvers(), {}];
  const finish = hold((readLocals) => {
    // After such an import, Deno would run other callbacks ahead of the module's promises.
    for (const later of [process.nextTick, setTimeout]) later(Deno[Deno.internal].core.runMicrotasks)?.unref();
    return { [Symbol.dispose]: () => ended.resolve((state.readLocals = readLocals)) };
  });
  sources.set(url, () => `import.meta.main=${request.mode === "script"};using toolcell$=${finish}(${locals});${code}`);
  const check = () => importText(`toolcell:start-${sources.size}`, `import "${url}"; import "toolcell:stop";`)
    .catch((error) => error === held || Promise.reject(withPlace(error)));
  if (await check() && !state.readLocals) {
    await Promise.race([ended.promise, new Promise((resolve) => process.once("beforeExit", resolve))]);
    await new Promise(setImmediate).then(check).then(() => ended.promise);
  }
  return [await dynamicImport(url), state.readLocals];
}

function newModule(filename) {
  const module = Object.assign((Module._cache[filename] = new Module(filename)), { filename, paths: [] });
  return request.mode === "script" ? (process.mainModule = module) : module; // A tool is not the main program.
}

const requireFor = (module) => Object.assign(Module.createRequire(module.filename), { main: process.mainModule });

/** Tools mix the two styles, as in `const fs = require("fs")` beside a top-level await. */
function shareGlobals(module) {
  const [{ exports, filename: __filename }, __dirname] = [module, dirname(module.filename)];
  Object.assign(engine.global, { module, exports, require: requireFor(module), __filename, __dirname });
}

module.exports = { importMain, newModule, requireFor, shareGlobals, importText, withPlace, hold, held };
