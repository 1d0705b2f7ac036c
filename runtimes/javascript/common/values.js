// Turns JSON into a tool's input, and what the tool returns into the JSON a person would expect.

const { parse, stringify, rawJSON } = JSON;

function decode(text) {
  // A reviver is slow, so only text that may hold a big integer gets one.
  if (!/(?<![\d.])\d{16}/.test(text)) return parse(text);
  return parse(text, (_, value, { source }) => {
    const rounded = typeof value === "number" && !Number.isSafeInteger(value);
    return rounded && /^-?\d+$/.test(source) ? BigInt(source) : value;
  });
}

/** What `encode` throws. `problem` follows the name of what it was given. */
function resultError(problem) {
  const error = require("./errors.js").named("ResultError", `the result ${problem}`);
  return Object.defineProperty(error, "problem", { value: problem });
}

function refuse(what, key, advice = "") {
  const place = key === "" ? "is" : `holds, at ${stringify(key)},`;
  throw resultError(`${place} ${what}, which has no JSON form${advice}`);
}

function mapKey(key) {
  if (typeof key === "symbol") return key.description;
  if (key instanceof Date) return key.toJSON();
  return typeof key === "object" ? encode(key) : String(key);
}

function fromMap(map) {
  const members = { __proto__: null };
  for (const [original, value] of map) {
    const key = mapKey(original);
    if (key in members) {
      const advice = "Make its keys differ, or return [...map].";
      throw resultError(`has the key ${stringify(key)} twice in one Map. ${advice}`);
    }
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

function encode(result) {
  // Each object is converted once, so that `stringify` can see a cycle through a Map or a Set.
  const converted = new Map();

  function replace(key, value) {
    switch (typeof value) {
      case "bigint":
        return rawJSON(String(value));
      case "symbol":
        return value.description ?? null;
      case "function":
        return refuse(`a function (${value.name || "anonymous"})`, key);
      case "object":
        if (!value || Array.isArray(value) || value.constructor === Object) return value;
        if (!converted.has(value)) converted.set(value, convert(value, key));
        return converted.get(value);
      default:
        return value;
    }
  }

  let text;
  try {
    text = stringify(result, replace) ?? "null";
  } catch (error) {
    if (/^Maximum call stack/.test(error?.message)) throw resultError("is nested too deep");
    const [, path] = /^Converting circular structure to JSON(.*)/s.exec(error?.message) ?? [];
    throw path === undefined ? error : resultError(`has a cycle${path}`);
  }
  // Half of a surrogate pair has no UTF-8 form, and many JSON readers refuse its escape.
  if (!text.includes("\\ud")) return text;
  return text.replace(/\\\\|\\ud[89a-f]../g, (found) => (found.length === 2 ? found : "\ufffd"));
}

module.exports = { decode, encode };
