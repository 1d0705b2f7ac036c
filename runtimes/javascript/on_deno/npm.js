// The installs that a session's step asks for. They run before its imports, which run before the rest of it.
const { named } = require("../common/errors.js");
const { request, engine } = require("../common/source.js");
const { tokenize } = require("../common/tokens.js");

const LINE = /^([ \t]*)[!%](npm[ \t]+(?:install|i|add)\b.*)/gm;
// As in `execSync("npm install a b")` or `spawnSync("npm", ["install", "a"])`.
const IN_CODE = /^(?![ \t]*\/[/*]).*?["'`& ]npm["'`, []+(?:install|i|add)\b(.*)/gm;
let [source, commands] = ["", []];

/** Takes the lines such as `!npm install a` out of the step's file, since they are not JavaScript. */
function takeCommands() {
  [source, commands] = [engine.read(request.source), []];
  if (source.search(LINE) < 0) return;
  const starts = new Set(tokenize(source).map(({ start }) => start)); // Not in a comment or a template.
  source = source.replace(LINE, (line, margin, command, at) => {
    if (!starts.has(at + margin.length)) return line;
    commands.push({ command: command.replace(/\s\/\/.*/, ""), line: source.slice(0, at).split("\n").length });
    return ";";
  });
  Deno.writeTextFileSync(request.source, source);
}

function run({ command, line }) {
  const options = { shell: true, encoding: "utf8", stdio: ["ignore", "inherit", "pipe"] };
  const { status, stderr, error } = process.getBuiltinModule("child_process").spawnSync(command, options);
  if (status === 0) return void process.stderr.write(stderr);
  const failure = named("PackageError", stderr?.trim().replace(/^npm error /, "") || `${command} failed: ${error ?? status}`);
  throw Object.assign(failure, { stack: `${failure.stack}\n    at ${request.step}:${line}:1` });
}

/** A static import cannot wait for the step's own call of npm, so its package is installed now. */
function installAhead({ specifier, line }) {
  const name = engine.nameIn(specifier.replace(/^npm:/, ""));
  const above = source.split("\n", line).join("\n");
  const words = [...above.matchAll(IN_CODE)].flatMap(([, rest]) => rest.split(/["'`,;)\]\s]+/));
  const dependency = name && words.find((word) => engine.nameIn(word) === name);
  if (dependency) run({ command: `npm install --silent '${dependency}'`, line });
}

function runInstalls(imports) {
  commands.splice(0).forEach(run);
  if (source.includes("npm")) imports.filter((it) => !/^[./]|^node:/.test(it.specifier)).forEach(installAhead);
}

module.exports = { takeCommands, runInstalls };
