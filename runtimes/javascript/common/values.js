// Turns JSON into a tool's input, and what the tool returns into the JSON a person would expect.
const { parse, stringify, rawJSON } = JSON;

const isRounded = (it, source) => typeof it === "number" && !Number.isSafeInteger(it) && /^-?\d+$/.test(source);
const revive = (_, value, { source }) => (isRounded(value, source) ? BigInt(source) : value);
// A reviver is slow, so only text that may hold a big integer gets one.
const decode = (text) => parse(text, /(?<![\d.])\d{16}/.test(text) ? revive : undefined);

/** The error's `problem` follows the name of what `encode` was given. */
function fail(problem) {
  const error = require("./errors.js").named("ResultError", `the result ${problem}`);
  throw Object.defineProperty(error, "problem", { value: problem });
}
const refuse = (what, key, advice = "") =>
  fail(`${key === "" ? "is" : `holds, at ${stringify(key)},`} ${what}, which has no JSON form${advice}`);

function fromMap(map, members = { __proto__: null }) {
  for (const [it, value] of map) {
    const plain = typeof it === "symbol" ? it.description : it instanceof Date ? it.toJSON() : it;
    const key = typeof plain === "object" ? encode(plain) : String(plain);
    if (key in members) fail(`has the key ${stringify(key)} twice in one Map. Make them differ, or return [...map].`);
    members[key] = value;
  }
  return members;
}

function convert(value, key) {
  if (value instanceof Map) return fromMap(value);
  if (value instanceof Error) return { name: value.name, message: value.message, ...value };
  if (value instanceof RegExp) return String(value);
  if (value instanceof ArrayBuffer) return [...new Uint8Array(value)];
  if (value instanceof Promise) refuse("a promise", key, ". Await it first.");
  if (value instanceof WeakMap || value instanceof WeakSet) refuse("a weak collection", key);
  if (Symbol.asyncIterator in value) refuse("an async iterator", key, ". Use Array.fromAsync.");
  return Symbol.iterator in value && !(value instanceof String) ? [...value] : value;
}

/** Gives up early, with an error that `isTooLarge`, on a value whose JSON must be longer than `room`. */
function encode(result, room = Infinity) {
  const converted = new Map(); // Each is converted once, so that `stringify` can see a cycle through a Map or a Set.
  function replace(key, value) {
    room -= typeof value === "string" ? value.length : value === undefined ? 0 : 1;
    if (room < 0 || (ArrayBuffer.isView(value) && value.length > room)) throw { isTooLarge: true };
    if (typeof value === "bigint") return rawJSON(String(value));
    if (typeof value === "symbol") return value.description ?? null;
    if (typeof value === "function") refuse(`a function (${value.name || "anonymous"})`, key);
    if (typeof value !== "object" || !value || Array.isArray(value) || value.constructor === Object) return value;
    return converted.getOrInsertComputed(value, () => convert(value, key));
  }
  try {
    const text = stringify(result, replace) ?? "null";
    // Half of a surrogate pair has no UTF-8 form, and many JSON readers refuse its escape.
    return text.includes("\\ud") ? text.replace(/(\\\\)|\\ud[89a-f]../g, (_, slash) => slash ?? "\ufffd") : text;
  } catch (error) {
    if (/^Maximum call stack/.test(error?.message)) fail("is nested too deep");
    const [, path] = /^Converting circular structure to JSON(.*)/s.exec(error?.message) ?? [];
    throw path === undefined ? error : fail(`has a cycle${path}`);
  }
}

module.exports = { decode, encode };
