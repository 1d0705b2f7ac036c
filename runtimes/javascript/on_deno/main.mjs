// Deno's side of a call. All but the last lines run before the call arrives.

const [Module, util, vm] = ["module", "util", "vm"].map(process.getBuiltinModule);
const { exit, stdout, stderr } = process;

// A session's declarations are globals, and its `class Map` must not replace the harness's.
const builtins = {
  ...{ Array, Boolean, Deno, Error, JSON, Map, Number, Object, Promise, RangeError, Reflect },
  ...{ RegExp, Set, String, Symbol, URL, process, setImmediate, setTimeout },
};
const parts = new Map();
const requireFrom = (folder) => (name) => {
  const url = new URL(name, folder);
  if (!parts.has(url.href)) {
    const text = `"use strict";${Deno.readTextFileSync(url)}`;
    const names = ["module", "require", "dynamicImport", ...Object.keys(builtins)];
    const run = vm.compileFunction(text, names, { filename: `toolcell:${name}` });
    parts.set(url.href, { exports: {} });
    run(parts.get(url.href), requireFrom(url), (it) => import(it), ...Object.values(builtins));
  }
  return parts.get(url.href).exports;
};
const require = requireFrom(import.meta.url);
const { request, engine } = require("../common/source.js");
const { serve, onIdle } = require("../common/call.js");
const { report } = require("../common/errors.js");
const { call_tool, ToolError, channel } = require("./channels.js");
const packages = require("./packages.js");

let current; // The request that has yet to be answered.

function begin() {
  const { process, Object, setImmediate } = builtins;
  const [fields, input] = channel.receive();
  Object.assign(process.env, fields.env);
  process.argv.splice(1, Infinity, fields.source);
  current = Object.assign(request, fields) && fields;
  // A script that shows no sign of output runs as a session's step, for its last value.
  const signs = /console|process|require|import|export|setT/;
  if (fields.last_value && !signs.test(engine.read(fields.source))) request.mode = "session";
  const start = () => serve(input, () => current === fields);
  request.mode === "script" ? setImmediate(start) : start();
}

function reply(kind, body) {
  if (!current) return;
  const isStep = current.mode === "session";
  current = undefined;
  // What else a failed step has set off is over by then, and cannot fail the next one.
  if (isStep) return builtins.setImmediate(() => (channel.send(kind, body), begin()));
  channel.send(kind, body);
  kind === "value" || kind === "text" ? channel.leave() : exit(1);
}

Object.assign(engine, require("./modules.js"), packages.forEngine, {
  global: globalThis,
  read: Deno.readTextFileSync,
  write: channel.write,
  defer: setImmediate,
  inspect: util.inspect,
  peek: (look) => look(),
  runStep: () => require("./session.js").step(),
  compileFunction(code, filename, names) {
    const importModuleDynamically = vm.constants.USE_MAIN_CONTEXT_DEFAULT_LOADER;
    return vm.compileFunction(code, names, { filename, importModuleDynamically });
  },
});
// Deno's own console has a style of its own.
const console = new (process.getBuiltinModule("console").Console)(stdout, stderr);
Object.assign(globalThis, { console, call_tool, callTool: call_tool, ToolError });
require("./network.js");

await packages.preload();
// A warm-up takes the compiling and the page faults that the call would wait for.
Object.assign(request, JSON.parse(Deno.args[0]));
await new Promise((resolve) => ((engine.reply = resolve), serve(Deno.args[1])));
stdout.write("");
engine.reply = reply;

process.on("uncaughtException", (error) => process.listenerCount("uncaughtException") > 1 || report(error));
process.on("beforeExit", () => {
  onIdle();
  // Added now, this comes after the script's own listeners.
  addEventListener("unload", () => process.exitCode || channel.leave());
});
setTimeout(() => (channel.write(3, `ready ${Deno.pid}\n`), begin()));
