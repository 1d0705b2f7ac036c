// Embedded V8's side of a call, and the body of a function of (mailbox, signal). It offers
// ECMAScript, the everyday part of `console`, and timers. A tool that touches anything else is
// handed over to Deno, which is safe because all that it can have done here is print.
"use strict";

const global = globalThis;
const { defineProperty, getPrototypeOf, setPrototypeOf } = Object;
const { apply } = Reflect;
const TrueProxy = Proxy;

// A tool can patch any built-in, the iterator of arrays included, so this spreads nothing.
function host(...frame) {
  mailbox[1] = frame[0];
  frame[0] = undefined;
  mailbox[0] = frame;
  signal();
  mailbox[0] = undefined;
  return frame[0];
}

const parts = { __proto__: null };
function require(path) {
  const name = path.slice(path.lastIndexOf("/") + 1);
  if (!parts[name]) {
    const run = host("compile_part", name);
    run(parts[name] = { exports: {} }, require);
  }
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

Object.assign(engine, {
  host, handOver, standIn, global,
  read: (path) => host("read", path),
  write: (descriptor, text) => host("write", descriptor, text),
  reply: (kind, body) => host("reply", kind, body),
  defer: loop.defer,
  inspect: (value) => require("./inspect.js").inspect(value),
  compileFunction: (code, path, names) => host("compile_function", code, path, names.join()),
  newModule: () => standIn({ exports: {} }),
  requireFor: () => standIn(() => {}),
  importMain(_, code, locals) {
    const [ended, all] = host("evaluate_module", `${code}\n;export const toolcell$ = ${locals}`, request.source);
    return ended.then(() => [all, all.toolcell$]);
  },
  peek(look) {
    isPeeking = true;
    const seen = look();
    isPeeking = false;
    return seen;
  },
});

const printer = (descriptor) => (...values) => {
  // Most logs are plain, and need not wait for the inspector to load.
  const show = (it) => (typeof it === "string" ? it : engine.inspect(it));
  if (values.length > 1 && typeof values[0] === "string" && /%[sdifjoOc%]/.test(values[0])) handOver();
  engine.write(descriptor, `${values.map(show).join(" ")}\n`);
};
const [log, error] = [printer(1), printer(2)];
const assert = (condition) => void (condition || handOver());
global.console = standIn({ log, info: log, debug: log, error, warn: error, assert });
global.performance = standIn({ now: () => host("now") });
Object.assign(global, loop.globals);

// Any other global is Deno's to answer for, whether or not Deno has it.
setPrototypeOf(global, standIn(getPrototypeOf(global)));
const LEFT_TO_DENO = [
  // A log cannot see through a proxy, and this event loop runs none of V8's own tasks.
  [global, "Proxy Atomics WebAssembly FinalizationRegistry globalThis process fetch Buffer Deno"],
  // Deno's V8 is newer.
  [Math, "sumPrecise"], [Iterator, "concat"], [Symbol, "metadata"],
];
for (const [owner, names] of LEFT_TO_DENO) {
  for (const name of names.split(" ")) defineProperty(owner, name, { get: handOver, set: handOver, configurable: true });
}
// These look at the global object itself, and never reach its prototype.
const REFLECTION = /^(keys|entries|values|ownKeys|hasOwn|getOwnProperty(Names|Descriptors?))$/;
for (const owner of [Object, Reflect]) {
  for (const name of Object.getOwnPropertyNames(owner).filter((it) => REFLECTION.test(it))) {
    const usual = owner[name];
    owner[name] = { [name]: (it, key) => (it === global ? handOver() : usual(it, key)) }[name];
  }
}

function run(fields, input) {
  Object.assign(request, JSON.parse(fields));
  serve(input);
  loop.run();
  onIdle();
}

return [run, loop.rejected, loop.handled];
