import util from "node:util";

console.log(util.inspect({ b: new Map([[1, new Set("ab")]]), a: 1e21 }, { sorted: true, breakLength: 20 }));
console.log(util.types.isTypedArray(Buffer.alloc(0)), util.isDeepStrictEqual([NaN], [NaN]), util.format("%i", "4.9"));
console.log(util.parseArgs({ args: ["-v", "a"], options: { verbose: { type: "boolean", short: "v" } }, allowPositionals: true }));
console.log(await util.promisify((n, done) => done(null, n + 1))(1), new TextDecoder("shift_jis").decode(Uint8Array.of(130, 160)));
