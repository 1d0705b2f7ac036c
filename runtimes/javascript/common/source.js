// The call's request and the tool's code, as the parts that both engines share see them.
const request = {}; // The fields of the request that is being served.
const engine = {}; // What each engine's main file supplies, such as `read`, `reply` and `compileFunction`.
const PARAMETERS = ["exports", "require", "module", "__filename", "__dirname"];
const DIGITS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const sourceMaps = new Map();

const dirname = (path) => path.slice(0, path.lastIndexOf("/"));

/** Where the compile step left the JavaScript for a TypeScript file, if it is one. */
function compiledPath(path) {
  const folder = request.compiled && dirname(request.source);
  const isTypeScript = folder && path.startsWith(`${folder}/`) && (path === request.source || /\.[cm]?ts$/.test(path));
  return isTypeScript ? `${request.compiled}${path.slice(folder.length)}.js` : undefined;
}

const readCode = (path) => request.erased ?? engine.read(compiledPath(path) ?? path).replace(/^\ufeff?#!/, "//");

/** As in Node.js, a file is CommonJS if it parses as that. Returns its function, or undefined. */
function asCommonJs(path, code) {
  // This spares most ES modules a failed attempt, which costs a millisecond.
  const at = code.search(/^(import|export) [\w{*"']/m);
  const before = code.slice(0, at).replace(/\/\*[^]*?\*\//g, "");
  if (/\.m[jt]s$/.test(path) || (at >= 0 && !/`|\/\*/.test(before))) return undefined;
  try { return engine.compileFunction(code, path, PARAMETERS); } catch {}
}

/** Keeps, for each compiled line, its [column, source line, source column] triples. */
function loadSourceMap(name, compiled) {
  const totals = [0, 0, 0, 0, 0];
  sourceMaps.set(name, JSON.parse(engine.read(`${compiled}.map`)).mappings.split(";").map((line) => {
    totals[0] = 0;
    return line.split(",").filter(Boolean).map((segment) => {
      segment.match(/[g-z\d+/]*./g).forEach((digits, at) => {
        const value = [...digits].reduceRight((sum, it) => sum * 32 + (DIGITS.indexOf(it) & 31), 0);
        totals[at] += value & 1 ? -(value >>> 1) : value >>> 1;
      });
      return [totals[0], totals[2] + 1, totals[3] + 1];
    });
  }));
}

/** `path:line:column`, in the file that the author wrote. */
function originalPlace(path, line, column) {
  if (!sourceMaps.has(path) && compiledPath(path)) loadSourceMap(path, compiledPath(path));
  const segments = sourceMaps.get(path)?.[line - 1] ?? [];
  const found = segments.findLast(([start]) => start < column) ?? segments[0];
  return [path, ...(found?.slice(1) ?? [line, column])].join(":");
}

module.exports = { request, engine, dirname, compiledPath, readCode, asCommonJs, loadSourceMap, originalPlace };
