// Deno's side of a call. All but the last line runs before the call arrives.
// A session's declarations are globals, and its `class Map` must not replace the harness's.
const { Array, Deno, Error, JSON, Map, Number, Object, Promise, RegExp, Set, String, Symbol, URL } = globalThis;
const { process, setImmediate } = globalThis;
const builtins = { Array, Deno, Error, JSON, Map, Number, Object, Promise, RegExp, Set, String, Symbol, URL, process };
const [vm, util, { Console }] = ["vm", "util", "console"].map(process.getBuiltinModule);
const parts = new Map();
const requireFrom = (folder) => (name) => {
  const url = new URL(name, folder);
  if (!parts.has(url.href)) {
    const names = ["module", "require", "dynamicImport", ...Object.keys(builtins)];
    const run = vm.compileFunction(`"use strict";${Deno.readTextFileSync(url)}`, names, { filename: "toolcell:" });
    run(parts.set(url.href, {}).get(url.href), requireFrom(url), (it) => import(it), ...Object.values(builtins));
  }
  return parts.get(url.href).exports;
};
const require = requireFrom(import.meta.url);
const { request, engine } = require("../common/source.js");
const { serve, onIdle } = require("../common/call.js");
const { report } = require("../common/errors.js");
const { call_tool, ToolError, write, send, receive, leave } = require("./channels.js");
let current; // The request that has yet to be answered.

/** Node.js drops the piped lines that come while no question is open. So they come one at a time, as if typed. */
function paceInput({ stdin } = process, { push } = stdin, last = Promise.resolve()) {
  const later = (it) => (last = last.then(() => new Promise(setImmediate)).then(() => push.call(stdin, it, "latin1")));
  stdin.push = (chunk) => void (chunk?.toString("latin1").split(/(?<=\n)/) ?? [null]).forEach(later);
}

function begin() {
  const [line, input] = receive();
  const fields = JSON.parse(line);
  Object.assign(process.env, fields.env);
  process.argv.splice(1, Infinity, fields.source);
  current = Object.assign(request, fields) && fields;
  if (fields.mode === "session") require("./npm.js").takeCommands();
  if (compile && !(request.compiled ??= compile(fields.source))) return reply("needs_compile", "");
  const source = fields.mode === "script" ? engine.read(fields.source) : "";
  // A script that shows no sign of output runs as a session's step, for its last value.
  if (fields.last_value && !/console|process|require|import|export|setT|Deno/.test(source)) request.mode = "session";
  if (source.includes(".question(")) paceInput();
  const start = () => serve(input, () => current === fields);
  request.mode === "script" ? setImmediate(start) : start();
}

function reply(kind, body) {
  const mode = current?.mode;
  current = void engine.endStep?.();
  // What else a failed step has set off is over by then, and cannot fail the next one.
  if (mode === "session") setImmediate(() => (send(kind, body), begin()));
  else if (mode) send(kind, body), leave(["value", "text", "needs_compile"].includes(kind) ? 0 : 1);
}

const importModuleDynamically = vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
Object.assign(engine, { global: globalThis, read: Deno.readTextFileSync, write, defer: setImmediate });
Object.assign(engine, require("./modules.js"), require("./packages.js"), {
  inspect: util.inspect,
  peek: (look) => look(),
  fail: (error) => (request.mode === "script" ? process.emit("uncaughtException", error) : report(error)),
  runStep: () => require("./session.js").step(),
  compileFunction: (code, filename, names) => vm.compileFunction(code, names, { filename, importModuleDynamically }),
});
// Deno's own console has a style of its own, and its localStorage needs a folder that outlasts the call.
Object.assign(console, new Console(process.stdout, process.stderr), { Console });
Object.defineProperty(globalThis, "localStorage", { get: () => sessionStorage });
Object.assign(globalThis, { call_tool, callTool: call_tool, ToolError });
if (process.env.TOOLCELL_CALLS_TOOLS) globalThis.tools = require("./tools.js").toolsAt([], () => current);
const addTest = (...parts) => void (/script|session/.test(request.mode) && require("./tests.js").add(parts));
Deno.test = Object.assign(addTest, Deno.test);
require("./network.js");

await engine.preload();
// A warm-up takes the compiling and the page faults that the call would wait for.
Object.assign(request, JSON.parse(process.env.TOOLCELL_WARM_UP));
const compile = request.typescript && require("./typescript.js").compile;
await new Promise((resolve) => ((engine.reply = resolve), serve(request.input)));
process.stdout.write(util.format(request).slice(0, 0));
for (const name of ["TOOLCELL_WARM_UP", "TOOLCELL_PRELOAD"]) delete process.env[name];
engine.reply = reply;
process.on("uncaughtException", (error) => {
  if (process.listenerCount("uncaughtException") === 1 && !engine.isLeftOver?.(error)) report(error);
});
// Added this late, the listener comes after the script's own.
const end = () => (onIdle(), process.exitCode || Deno.exitCode || leave(0));
process.on("beforeExit", () => (request.mode === "session" ? onIdle() : process.once("exit", end)));
setTimeout(() => (write(3, `ready ${Deno.pid}\n`), begin()));
