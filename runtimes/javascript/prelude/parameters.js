// Gives the input's fields to a function's parameters, by name.
"use strict";

const { tool } = require("./modules.js");
const { tokenize } = require("./statements.js");

// The types that no JSON object satisfies.
const JSON_TYPES = new Map(Object.entries({
  ...{ string: "string", number: "number", bigint: "integer", boolean: "boolean" },
  ...{ null: "null", undefined: "null" },
}));

/** Splits text at each of these marks that is outside all brackets, a type's `<>` included. */
function splitAt(text, mark) {
  const parts = [];
  let [start, depth, previous, inDefault] = [0, 0, "", false];
  for (const token of tokenize(text)) {
    if (token.text === "<" && !inDefault) depth++;
    if (token.text === ">" && previous !== "=" && !inDefault) depth--;
    const isArrow = text[token.end] === ">";
    if (token.text === mark && !depth && !isArrow) {
      parts.push(text.slice(start, token.start));
      [start, inDefault] = [token.end, false];
    } else if (token.text === "=" && !depth && !isArrow) {
      inDefault = true;
    }
    previous = token.text;
  }
  const uncommented = (part) => tokenize(part).map(({ start, end }) => part.slice(start, end));
  return [...parts, text.slice(start)].map((part) => uncommented(part).join(" ")).filter(Boolean);
}

/** The parameters in the first pair of brackets. A pattern has no `name`. */
function parseList(text) {
  const tokens = tokenize(text);
  const list = tokens.find((token) => token.text === "(" || token.text === "=");
  if (list?.text !== "(") return list ? [{ name: tokens[tokens.indexOf(list) - 1].text }] : [];
  const written = splitAt(text.slice(list.start + 1, list.end - 1), ",");
  return written.filter((part) => !/^(\.\.\.|this\b)/.test(part)).map((part) => {
    const [head, fallback] = splitAt(part, "=");
    const [, name, mark, type] = /^([^\s{[]+)( \?)?(?: : (.*))?$/s.exec(head) ?? [];
    return { name, type, fallback, optional: Boolean(mark || fallback) };
  });
}

/** The compiled function has lost its types, so this finds its parameters in the source. */
function typedList(source, names, compiled) {
  const name = names.filter(Boolean).map(RegExp.escape).join("|");
  const opening = String.raw`(?:\s*:[^=\n]+)?(?:\s*[=:])?\s*(?:async\s*)?(?:function[\s*]*[\w$]*\s*)?`;
  const places = new RegExp(String.raw`(?<![\w$])(?:${name})${opening}(?:<.*?>\s*)?(?=\()`, "g");
  const signature = (list) => String(list.map((parameter) => parameter.name));
  // The last, because overloads come before the function itself.
  return [...source.matchAll(places)]
    .map((found) => parseList(source.slice(found.index + found[0].length)))
    .findLast((list) => signature(list) === signature(compiled) && list.some(({ type }) => type));
}

/** The schema of a type, or undefined if that could be an object's. */
function schemaOf(type, source, depth = 0) {
  const parts = splitAt(type.replace(/^\?(.*)/, "$1|null").replace(/^\((.*)\)$/s, "$1"), "|");
  if (parts.length > 1) {
    const schemas = parts.map((part) => schemaOf(part, source, depth));
    if (!schemas.every(Boolean)) return undefined;
    const types = [...new Set(schemas.flatMap((schema) => schema.type))];
    const choices = schemas.flatMap((schema) => (schema.type === "null" ? [null] : schema.enum));
    const merged = { type: types.length > 1 ? types : types[0] };
    return choices.includes(undefined) ? merged : { ...merged, enum: choices };
  }
  const text = parts[0]?.replace(/^readonly /, "") ?? "";
  if (JSON_TYPES.has(text.toLowerCase())) return { type: JSON_TYPES.get(text.toLowerCase()) };
  if (/^(["'])[^\\]*\1$/.test(text)) return { type: "string", enum: [text.slice(1, -1)] };
  if (/^[\d.]+$/.test(text)) return { type: "number", enum: [Number(text)] };
  const array = /^(.+) \[\]$|^(?:Readonly)?Array(?:(?: \.)? < (.*) >)?$|^\[/s.exec(text);
  if (array) {
    return { type: "array", items: schemaOf(array[1] ?? array[2] ?? "", source, depth) ?? {} };
  }
  const alias = /^\w+$/.test(text) && depth < 8 && new RegExp(
    String.raw`\btype ${text}\s*=((?:\s*[^;\n]+)(?:\n\s*\|[^;\n]+)*)`,
  ).exec(source);
  return alias ? schemaOf(alias[1].trim(), source, depth + 1) : undefined;
}

/** TypeScript gives `size = 100` the type of its default. */
function typeOfDefault(text = "") {
  if (/^(- )?\d[\d._]*$/.test(text)) return "number";
  return /^(true|false)$/.test(text) ? "boolean" : /^(["'])[^"']*\1$/.test(text) ? "string" : "";
}

/** Which inputs are not given by name: "none", "not_object", "any", or undefined for all. */
function wholeInputOf(first, required, { byName, asText, mentionsJson }) {
  if (byName !== "inferred") return byName === "always" ? "none" : undefined;
  if (first && asText && [first.type].flat().includes("string") && !first.enum) {
    return required > 1 || !mentionsJson ? "any" : undefined;
  }
  return first ? "not_object" : required > 1 ? "any" : undefined;
}

/** Undefined if the function always takes its input whole. */
function read(entry, names, source, rules) {
  const compiled = parseList(Function.prototype.toString.call(entry));
  // A pattern such as `{ a, b }` already takes the fields by name.
  if (!compiled.every(({ name }) => name)) return undefined;
  const tags = require("./jsdoc.js").parameterTags(source, names);
  const all = ((tool.compiled && typedList(source, names, compiled)) || compiled).map((each) => {
    const tag = tags.get(each.name);
    const type = each.type ?? tag?.type ?? (tool.compiled ? typeOfDefault(each.fallback) : "");
    const optional = each.optional || tag?.optional;
    return { ...each, optional, description: tag?.description, schema: schemaOf(type, source) };
  });
  const required = all.filter(({ optional }) => !optional).map(({ name }) => name);
  const wholeInput = wholeInputOf(all[0]?.schema, required.length, rules);

  function schema() {
    const properties = all.map(({ name, schema, description }) => [name, { ...schema, description }]);
    return { type: "object", properties: Object.fromEntries(properties), required };
  }

  /** Undefined if the function takes this input whole. */
  function argumentsFor(input) {
    if (wholeInput === "none" || !required.length) input ??= {};
    const isObject = input !== null && typeof input === "object" && !Array.isArray(input);
    const has = (name) => Object.hasOwn(input, name);
    const missing = isObject && required.find((name) => !has(name));
    if (isObject && !missing) return all.map(({ name }) => (has(name) ? input[name] : undefined));
    if (wholeInput !== "none") return undefined;
    const message = missing ? `/${missing} is required` : "the input must be an object";
    return host("fail", "InputError", message, 0, "", "invalid_input");
  }

  return wholeInput && { wholeInput, schema, argumentsFor };
}

module.exports = { read };
