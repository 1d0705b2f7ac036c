// The tool's npm packages: finding them, loading them ahead of the call, and checking them.

const { named } = require("../common/errors.js");
const { request, engine, dirname, readCode } = require("../common/source.js");

const [Module, fs] = ["module", "fs"].map(process.getBuiltinModule);
const { TOOLCELL_CELL, TOOLCELL_SCRATCH, TOOLCELL_PRELOAD, TOOLCELL_SECRETS = "" } = process.env;
const ROOT = fs.existsSync(`${TOOLCELL_CELL}/packages`) && fs.realpathSync(`${TOOLCELL_CELL}/packages`);
/** What trial.py found of each dependency: its `error`, whether it is `quiet`, and the `variables` it reads. */
const trials = new Map(Object.entries(ROOT ? JSON.parse(Deno.readTextFileSync(`${ROOT}/trials.json`)) : {}));
const USE = /(?:\b(require)\s*\(|\bimport\s*\(?|\bfrom)\s*["'`]([^"'`$\n]+)["'`]/g;
delete process.env.TOOLCELL_PRELOAD;

const AS_TOOL = `file://${TOOLCELL_SCRATCH}/tool/<packages>`;
const requirePackage = Module.createRequire(AS_TOOL);
const nameIn = (specifier) => /^(@[^/]*\/)?[^/]*/.exec(specifier)[0];

function locate(given, importer, resolve) {
  const specifier = given.replace(/^npm:(@?[^@]+)(@[^/]*)?/, "$1");
  const name = nameIn(specifier);
  if (!trials.has(name)) {
    const message = `Cannot find package '${name}'. List it in the tool's \`dependencies\`.`;
    throw Object.assign(new Error(message), { code: "MODULE_NOT_FOUND" });
  }
  // A file that both imports and requires a package gets one copy of it.
  const isRequired = importer.matchAll(USE).some(([, required, it]) => required && it === specifier);
  const from = `${ROOT}/node_modules/tool.js`;
  try {
    return isRequired ? `file://${Module.createRequire(from).resolve(specifier)}` : resolve(specifier, { parentURL: `file://${from}` });
  } catch (error) {
    const { module } = specifier === name ? JSON.parse(Deno.readTextFileSync(`${ROOT}/node_modules/${name}/package.json`)) : {};
    if (!module) throw error;
    return `file://${ROOT}/node_modules/${name}/${module}`; // It was made for bundlers alone.
  }
}

/** Loads "import:NAME" or "require:NAME" as the tool's own code would. */
async function load(use) {
  const [, style, specifier] = /^(\w+):(.*)/.exec(use);
  if (style === "require") requirePackage(specifier);
  else await engine.importText(`${AS_TOOL}?${use}`, `import ${JSON.stringify(specifier)}`);
}

/** A tool that was not inspected could use any of its packages, in either way. */
async function preload() {
  const all = [...trials.keys()].flatMap((name) => [`require:${name}`, `import:${name}`]);
  for (const use of TOOLCELL_PRELOAD ? TOOLCELL_PRELOAD.split(",") : all) {
    const trial = trials.get(use.slice(use.indexOf(":") + 1));
    const needsSecret = TOOLCELL_SECRETS.split(",").some((name) => trial?.variables.includes(name));
    if (trial?.quiet && !needsSecret) await load(use).catch(() => {}); // It fails again in the call.
  }
}

function ownFiles(pattern) {
  const folder = dirname(request.source);
  const paths = fs.readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`);
  return paths.filter((path) => pattern.test(path) && !/\.d\.[cm]?ts$/.test(path) && fs.statSync(path).isFile());
}

/** Throws if a package cannot load. Returns those that each call should have loaded ahead. */
async function checkPackages() {
  const code = ROOT ? [request.source, ...ownFiles(/\.[cm]?[jt]s$/)].map(readCode).join() : "";
  const uses = new Map(code.matchAll(USE).filter(([, , it]) => trials.has(nameIn(it))).map(([, style, it]) => [`${style ?? "import"}:${it}`, it]));
  const refuse = (name, error) => named("PackageError", `"${name}" cannot load: ${error}`);
  for (const [use, specifier] of uses) {
    await load(use).catch((error) => Promise.reject(refuse(specifier, error?.message ?? error)));
  }
  for (const [name, { error }] of trials) {
    if (error && !uses.values().some((it) => nameIn(it) === name)) throw refuse(name, error);
  }
  return [...uses].filter(([, it]) => trials.get(it)?.quiet).map(([use]) => use).slice(0, 32);
}

const usesZod = () => trials.has("zod");
const forEngine = {
  checkPackages,
  usesZod,
  schemaNames: () => (usesZod() ? engine.read(request.source).match(/(?<=< *typeof )[\w$]+/g) : null),
  otherSources: () => (request.compiled ? ownFiles(/\.[cm]?ts$/).map((path) => `\n;${engine.read(path)}`).join("") : ""),
};

module.exports = { locate, requirePackage, preload, forEngine };
