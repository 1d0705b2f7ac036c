// Deno loads the modules. These hooks add, for the tool's own files, what bundlers and TypeScript
// have taught people to expect: any mix of `import` and `require`, and paths with no extension.

const { request, engine, dirname, compiledPath, readCode, asCommonJs, originalPlace } = require("../common/source.js");

const [Module, fs, urls] = ["module", "fs", "url"].map(process.getBuiltinModule);
const { fileURLToPath, pathToFileURL } = urls;
const SCRATCH = pathToFileURL(`${process.env.TOOLCELL_SCRATCH}/`).href;
const ENDINGS = ["", ".js", ".ts", ".mjs", ".cjs", ".mts", ".cts", ".json", "/index.js", "/index.ts"];

const sources = new Map(); // By URL, the text of modules that have no file, or not that text.
const held = []; // Values that generated code needs.
Object.defineProperty(globalThis, Symbol.for("toolcell"), { value: held });

const isFile = (path) => fs.statSync(path, { throwIfNoEntry: false })?.isFile();
const textOf = (path) => (isFile(path) ? engine.read(path) : "");

function locate(specifier, context, next) {
  if (Module.isBuiltin(specifier) || /^(?!npm:|file:)\w+:|^#/.test(specifier)) return next(specifier, context).url;
  if (!/^(\.\.?(\/|$)|\/|file:)/.test(specifier)) {
    const importer = textOf(fileURLToPath(context.parentURL));
    return require("./packages.js").locate(specifier, importer, (it, more) => next(it, { ...context, ...more }).url);
  }
  const url = new URL(specifier, context.parentURL);
  const path = fileURLToPath(url);
  const found = [...ENDINGS.map((it) => path.replace(/\/$/, "") + it), path.replace(/js$/, "ts")].find(isFile);
  if (found) return pathToFileURL(found).href + url.search;
  if (fs.existsSync(`${path}/package.json`)) return next(specifier, context).url;
  throw Object.assign(new Error(`Cannot find module '${specifier}'`), { code: "MODULE_NOT_FOUND" });
}

function isCommonJs(url) {
  const path = url.startsWith("file:") && !sources.has(url) && fileURLToPath(url);
  if (!path || !/\.(c?js|json|node|c?ts)$/.test(path)) return false;
  if (/\.(cjs|json|node)$/.test(path)) return true;
  return (compiledPath(path) || path.endsWith(".js")) && asCommonJs(path, readCode(path));
}

/** An ES module with all the names that this value has now. Node.js offers only those it can see in the source. */
function facade(all) {
  const names = Object(all) === all && !Array.isArray(all) ? Object.keys(all).filter((it) => it !== "default") : [];
  const main = all?.__esModule && "default" in all ? all.default : all;
  // Code that is written for Node.js looks for the other exports on the default one.
  for (const name of main !== all && Object.isExtensible(main) ? [...names, "default"] : []) {
    if (!(name in main)) Object.defineProperty(main, name, { get: () => all[name], configurable: true });
  }
  const lines = names.map((name, at) => {
    const quoted = JSON.stringify(name.toWellFormed());
    return `let _${at}; try { _${at} = all[${quoted}]; } catch {} export { _${at} as ${quoted} };`;
  });
  return `const [all, main] = ${hold([all, main])}; export default main; ${lines.join("")}`;
}

const hold = (value) => `globalThis[Symbol.for("toolcell")][${held.push(value) - 1}]`;

/** Deno would reword what a hook throws. So the import gets a module that has its names, and throws. */
function failure(error, specifier, parentURL) {
  const path = fileURLToPath(parentURL);
  const text = textOf(path);
  const line = text.slice(0, Math.max(0, text.search(`["'\`]${RegExp.escape(specifier)}["'\`]`))).split("\n").length;
  if (error instanceof Error && text) error.stack += `\n    at ${path}:${line}:1`;
  const names = new Set(["default", ...(text.match(/(im|ex)port[^"']*from/g)?.join().match(/[\w$]+/g) ?? [])]);
  return `throw ${hold(error)}; let _; export { ${[...names].map((name) => `_ as "${name}"`)} };`;
}

function resolve(specifier, given, next) {
  const context = { ...given, parentURL: given.parentURL ?? pathToFileURL(request.step ?? "/").href };
  if (sources.has(specifier)) return { url: specifier, shortCircuit: true };
  if (!context.parentURL.startsWith(SCRATCH)) return next(specifier, given);
  if (context.conditions.includes("require")) return { url: locate(specifier, context, next), shortCircuit: true };
  const failed = (error) => failure(error, specifier, context.parentURL);
  let url;
  try {
    url = locate(specifier, context, next);
    if (!sources.has(`${url}?import`) && !context.importAttributes?.type && isCommonJs(url)) {
      sources.set(`${url}?import`, () => {
        try {
          return facade(Module.createRequire(url)(fileURLToPath(url)));
        } catch (error) {
          return failed(error);
        }
      });
    }
    if (!context.importAttributes?.type && sources.has(`${url}?import`)) url += "?import";
  } catch (error) {
    if (error.code === "MODULE_NOT_FOUND") error.code = "ERR_MODULE_NOT_FOUND";
    sources.set((url = `toolcell:failure-${sources.size}`), () => failed(error));
  }
  return { url, shortCircuit: true };
}

function load(url, context, next) {
  if (sources.has(url)) return { format: "module", source: sources.get(url)(), shortCircuit: true };
  const path = url.startsWith(SCRATCH) && fileURLToPath(url);
  if (!path || !compiledPath(path)) return next(url, context);
  const source = readCode(path);
  return { format: asCommonJs(path, source) ? "commonjs" : "module", source, shortCircuit: true };
}

Module.registerHooks({ resolve, load });

function importText(url, text) {
  sources.set(url, () => text);
  return dynamicImport(url);
}

/** Deno puts the place of an error in linking or syntax at the end of its message. */
function withPlace(error) {
  const [, message, url, line, column] = /^(.*) at (file:[^?]*?)(?:\?.*)?:(\d+):(\d+)$/s.exec(error?.message) ?? [];
  if (!url || !(error instanceof SyntaxError)) return error;
  const stack = `SyntaxError: ${message}\n    at ${originalPlace(fileURLToPath(url), +line, +column)}`;
  return Object.assign(error, { message, stack });
}

async function importMain(module, code, end) {
  shareGlobals(module);
  const url = pathToFileURL(module.filename).href;
  const start = request.mode === "script" && code.includes("import.meta.main") ? "import.meta.main=true;" : "";
  try {
    return await importText(url, start + code + end);
  } catch (error) {
    // What was added to the code may have changed its error.
    if (error instanceof SyntaxError && error.message.includes(` at ${url}:`)) {
      await importText(`${url}?alone`, `import "data:text/javascript,throw 0";${code.trimEnd()}`).catch((it) => (error = it || error));
      if (error.message.startsWith("Unexpected reserved word") && /\bawait\b/.test(code)) {
        error.message = error.message.replace(/^.*?word/, "await is only valid in async functions, or this name is reserved");
      }
    }
    throw withPlace(error);
  }
}

function newModule(filename) {
  const module = Object.assign(new Module(filename), { filename, paths: [] });
  // A tool is a module, not the program, so `require.main === module` is false for it.
  if (request.mode === "script") process.mainModule = module;
  return module;
}

const requireFor = (module) => Object.assign(Module.createRequire(module.filename), { main: process.mainModule });

/** Tools mix the two styles, as in `const fs = require("fs")` beside a top-level await. */
function shareGlobals(module) {
  const { exports, filename: __filename } = module;
  Object.assign(globalThis, { module, exports, require: requireFor(module), __filename, __dirname: dirname(__filename) });
}

module.exports = { importMain, newModule, requireFor, shareGlobals, importText, withPlace, hold, held };
