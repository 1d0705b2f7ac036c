// Embedded V8's side of a call, and the body of a function of (mailbox, signal). It offers ECMAScript, the everyday
// part of `console`, and timers. A tool that touches anything else is handed over to Deno, which is safe because all
// that it can have done here is print.
"use strict";
const [global, { apply }, TrueProxy, parts] = [globalThis, Reflect, Proxy, { __proto__: null }];

// A tool can patch any built-in, the iterator of arrays included, so this spreads nothing.
function host(...frame) {
  mailbox[1] = frame[0];
  frame[0] = undefined;
  mailbox[0] = frame;
  signal();
  mailbox[0] = undefined;
  return frame[0];
}

function require(path, name = path.slice(path.lastIndexOf("/") + 1)) {
  const compile = () => host("compile", `"use strict";${host("part", name)}`, `toolcell:${name}`, "module,require");
  if (!parts[name]) compile()((parts[name] = {}), require);
  return parts[name].exports;
}

let isPeeking = false;
const handOver = () => void (isPeeking || host("reply", "hand_over", ""));

/** Stands in for one of Deno's objects. Any use of a member that `known` lacks is a hand-over. */
function standIn(known) {
  const traps = { __proto__: null, apply: handOver, construct: handOver, ownKeys: handOver };
  for (const trap of ["get", "has", "set", "getOwnPropertyDescriptor"]) {
    const usual = Reflect[trap];
    traps[trap] = (...given) => (given[1] in known ? apply(usual, null, given) : handOver());
  }
  return new TrueProxy(known, traps);
}

const { request, engine } = require("../common/source.js");
const { serve, onIdle } = require("../common/call.js");
const loop = require("./timers.js");
Object.assign(engine, { host, handOver, standIn, global, defer: loop.defer }, {
  read: (path) => host("read", path),
  write: (descriptor, text) => host("write", descriptor, text),
  reply: (kind, body) => host("reply", kind, body),
  inspect: (value) => require("./inspect.js").inspect(value),
  compileFunction: (code, path, names) => host("compile", code, path, names.join()),
  newModule: () => standIn({ exports: {} }),
  requireFor: () => standIn(() => {}),
  importMain(path, code, locals) {
    const [ended, all] = host("evaluate_module", `${code}\n;export const toolcell$ = ${locals}`, path);
    return ended.then(() => [all, all.toolcell$]);
  },
  peek(look) {
    isPeeking = true;
    try { return look(); } finally { isPeeking = false; }
  },
});

// Logs rely on these, and a tool may replace one with its own version.
const methods = [Array, String].flatMap(({ prototype: it }) => Object.getOwnPropertyNames(it).map((key) => [it, key]));
const originals = methods.map((each) => each[0][each[1]]);
const [log, error] = [1, 2].map((descriptor) => (...values) => {
  for (let at = 0; at < methods.length; at++) if (methods[at][0][methods[at][1]] !== originals[at]) handOver();
  if (values.length > 1 && typeof values[0] === "string" && /%[sdifjoOc%]/.test(values[0])) handOver();
  engine.write(descriptor, `${values.map((it) => (typeof it === "string" ? it : engine.inspect(it))).join(" ")}\n`);
});
const console = standIn({ log, info: log, debug: log, error, warn: error, assert: (it) => void (it || handOver()) });
Object.assign(global, loop.globals, { console, performance: standIn({ now: () => host("now") }) });
// Any other global is Deno's to answer for, whether or not Deno has it.
Object.setPrototypeOf(global, standIn(Object.getPrototypeOf(global)));
const leaveToDeno = (owner, ...names) => names.forEach((name) => {
  Object.defineProperty(owner, name, { get: handOver, set: handOver, configurable: true });
});
// A log cannot see through a proxy, and this event loop runs none of V8's own tasks.
leaveToDeno(global, ..."Proxy Atomics WebAssembly FinalizationRegistry globalThis process fetch Buffer".split(" "));
// Deno's V8 is newer.
for (const each of [[Math, "sumPrecise"], [Iterator, "concat"], [Symbol, "metadata"]]) leaveToDeno(...each);
// These look at the global object itself, and never reach its prototype.
const REFLECTION = /^(keys|entries|values|ownKeys|hasOwn|getOwnProperty(Names|Descriptors?))$/;
for (const owner of [Object, Reflect]) {
  for (const name of Object.getOwnPropertyNames(owner).filter((it) => REFLECTION.test(it))) {
    const usual = owner[name];
    owner[name] = { [name]: (it, key) => (it === global ? handOver() : usual(it, key)) }[name];
  }
}

/** `erased` is the JavaScript for a TypeScript source that has not been compiled. */
function run(fields, input, erased) {
  Object.assign(request, JSON.parse(fields), { erased });
  serve(input);
  loop.run();
  onIdle();
}
return [run, loop.rejected, loop.handled];
