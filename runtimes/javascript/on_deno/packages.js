// The tool's npm packages: finding them, loading them ahead of the call, and checking them.
const { named } = require("../common/errors.js");
const { request, engine, dirname, readCode } = require("../common/source.js");

const [Module, fs] = ["module", "fs"].map(process.getBuiltinModule);
const { TOOLCELL_CELL, TOOLCELL_SCRATCH, TOOLCELL_PRELOAD, TOOLCELL_SESSIONS, TOOLCELL_SECRETS = "" } = process.env;
const AS_TOOL = `file://${TOOLCELL_SCRATCH}/tool/.packages`;
const USE = /(?:\b(require)\s*\(|\bimport\s*\(?|\bfrom)\s*["'`](?:npm:)?([^"'`$\n]+)["'`]/g;
const readJson = (path) => JSON.parse(engine.read(`${ROOT}/${path}`));
/** What trial.py found of each dependency: its `error`, whether it is `quiet`, and the `variables` it reads. */
let trials = new Map();
let ROOT; // The packages' folder, if there are any.
const requirePackage = Module.createRequire(AS_TOOL);

function findPackages() {
  if (!fs.existsSync(`${TOOLCELL_CELL}/packages/trials.json`)) return;
  if (!ROOT) {
    ROOT = fs.realpathSync(`${TOOLCELL_CELL}/packages`);
    // This serves what the hooks do not: workers, and ES modules that are required.
    const link = `${TOOLCELL_SCRATCH}/node_modules`;
    if (!fs.existsSync(link)) fs.symlinkSync(`${ROOT}/node_modules`, link);
    process.noDeprecation = true; // A tool's author cannot mend what a package uses.
  }
  trials = new Map(Object.entries(readJson("trials.json")));
}
findPackages();

const nameIn = (specifier) => /^(@[^/@]*\/)?[^/@]*/.exec(specifier)[0];

/** `resolve` is that of `import`, and is absent for `require`. False means that `import` must use `require`. */
function locatePackage(given, importer, resolve) {
  const specifier = given.replace(/^npm:(@?[^@]+)(@[^/]*)?/, "$1");
  const name = nameIn(specifier);
  if (TOOLCELL_SESSIONS && !trials.has(name)) findPackages(); // It may have been installed since.
  const from = `file://${ROOT}/node_modules/tool.js`;
  const advice = TOOLCELL_SESSIONS ? `Run \`!npm install ${name}\`, or list it in` : "List it in the tool's";
  const message = `Cannot find package '${name}'. ${advice} \`dependencies\`.`;
  if (!trials.has(name)) throw Object.assign(new Error(message), { code: "MODULE_NOT_FOUND" });
  // A file that both imports and requires a package gets one copy of it.
  const isRequired = () => importer.matchAll(USE).some(([, required, it]) => required && it === specifier);
  try {
    const url = resolve ? resolve(specifier, from) : `file://${Module.createRequire(from).resolve(specifier)}`;
    return !resolve || (fs.statSync(new URL(url)).isFile() && !isRequired()) ? url : false;
  } catch (error) {
    if (resolve) return false;
    // It may have been made for `import` alone, or for bundlers.
    const { module, exports } = readJson(`node_modules/${name}/package.json`);
    const target = exports?.[`.${specifier.slice(name.length)}`] ?? (specifier === name && exports);
    const file = target?.import?.default ?? target?.import ?? target?.browser ?? (specifier === name && module);
    if (typeof file !== "string") throw error;
    return new URL(file, `file://${ROOT}/node_modules/${name}/`).href;
  }
}

/** Loads "import:NAME" or "require:NAME" as the tool's own code would. */
async function load(use, [, style, specifier] = /^(\w+):(.*)/.exec(use)) {
  if (style === "require") requirePackage(specifier);
  else await engine.importText(`${AS_TOOL}?${encodeURIComponent(use)}`, `import ${JSON.stringify(specifier)}`);
}

/** A tool that was not inspected could use any of its packages, in either way. */
async function preload() {
  requirePackage("node:path"); // This and the next line are a warm-up.
  await engine.importMain(`${TOOLCELL_SCRATCH}/tool/.warm-up`, 'import "node:path"', "() => {}");
  const all = [...trials.keys()].flatMap((name) => [`require:${name}`, `import:${name}`]);
  for (const use of TOOLCELL_PRELOAD ? TOOLCELL_PRELOAD.split(",") : all) {
    const trial = trials.get(use.slice(use.indexOf(":") + 1));
    const needsSecret = TOOLCELL_SECRETS.split(",").some((name) => trial?.variables.includes(name));
    if (trial?.quiet && !needsSecret) await load(use).catch(() => {}); // It fails again in the call.
  }
}

function ownFiles(pattern, folder = dirname(request.source)) {
  const paths = fs.readdirSync(folder, { recursive: true }).map((name) => `${folder}/${name}`);
  return paths.filter((path) => pattern.test(path) && !/\.d\.[cm]?ts$/.test(path) && fs.statSync(path).isFile());
}

/** Throws if a package cannot load. Returns those that each call should have loaded ahead. */
async function checkPackages() {
  const code = ROOT ? [request.source, ...ownFiles(/\.[cm]?[jt]s$/)].map(readCode).join() : "";
  const found = [...code.matchAll(USE)].filter(([, , it]) => trials.has(nameIn(it)));
  const uses = new Map(found.map(([, style, it]) => [`${style ?? "import"}:${it}`, it]));
  for (const [name, { error }] of trials) {
    // What failed in the trial may load with the tool's secrets, or the tool may use only other files of it.
    const used = [...uses.keys()].filter((use) => nameIn(uses.get(use)) === name);
    const refuse = (why) => Promise.reject(named("PackageError", `"${name}" cannot load: ${why}`.split("\n")[0]));
    if (error.includes("install script")) await refuse(error);
    for (const use of !error ? [] : used.length ? used : [`import:${name}`]) await load(use).catch(refuse);
  }
  return [...uses].filter(([, it]) => trials.get(it)?.quiet).map(([use]) => use).slice(0, 32);
}

module.exports = {
  ...{ nameIn, locatePackage, requirePackage, preload, checkPackages, usesZod: trials.has("zod") },
  otherSources: () => (request.compiled ? ownFiles(/\.[cm]?ts$/).map((it) => `\n;${engine.read(it)}`).join("") : ""),
};
