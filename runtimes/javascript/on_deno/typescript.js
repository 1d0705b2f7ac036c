// Does the compile step's work for a lone file, with the transpiler that is already in this process.
const { stripTypeScriptTypes } = process.getBuiltinModule("module");

const FOLDER = `${process.env.TOOLCELL_SCRATCH}/compiled`;
const MAP = "\n//# sourceMappingURL=data:application/json;base64,";
// A larger source should not use up the call's own time and memory.
const MAX_SIZE = 48 * 1024;
// What only the compile step rewrites: a decorator, an auto-accessor, `import a =` and `export =`.
const LEFT_AS_IS = /(?<![\w"'`/])@|\baccessor\b|\bimport [\w$]+ = |\bexport = /;
const COMMENTS = /^ *(\/\/.*|\/\*[^]*?\*\/)/gm;

/** The JavaScript and its source map, or nothing if they might differ from the compile step's. */
function transpile(source) {
  const output = stripTypeScriptTypes(source, { mode: "transform", sourceMap: true });
  const at = output.lastIndexOf(MAP);
  const code = output.slice(0, at + 1);
  if (at < 0 || LEFT_AS_IS.test(code.replace(COMMENTS, ""))) return [];
  return [code, Uint8Array.fromBase64(output.slice(at + MAP.length))];
}

/** Returns the folder that the compile step would have made. Undefined leaves the file, and its errors, to that. */
function compile(path) {
  try {
    const source = Deno.readTextFileSync(path);
    // Deno reads other kinds of file by other rules.
    const isPlain = path.endsWith(".ts") && !path.includes(".d.");
    const [code, map] = isPlain && source.length <= MAX_SIZE ? transpile(source) : [];
    if (!map) return undefined;
    const target = `${FOLDER}${path.slice(path.lastIndexOf("/"))}.js`;
    Deno.mkdirSync(FOLDER, { recursive: true });
    Deno.writeTextFileSync(target, code);
    Deno.writeFileSync(`${target}.map`, map);
    return FOLDER;
  } catch {}
}

transpile("class A<T> { constructor(private b: T) {} }"); // The first time is ten times as slow.

module.exports = { transpile, compile };
