// Reads an entry point's parameters: the schema of its input, and whether fields fill them by name.
const { invalidInput } = require("./errors.js");
const { parameterTags } = require("./jsdoc.js");
const { request, engine } = require("./source.js");
const { tokenize, splitAt } = require("./tokens.js");
const { reader, objectOf, literal } = require("./types.js");

/** A pattern such as `{ a, b }` has no `name`, but `keys`. */
function parseParameter(tokens) {
  const [head, fallback] = splitAt(tokens, "=");
  const [[first, mark], ...type] = splitAt(head, ":");
  const fields = first.text === "{" ? splitAt(first.inner, ",") : undefined;
  const keys = fields?.map(([key]) => key.keyword).filter(Boolean);
  const defaulted = fields?.filter((field) => splitAt(field, "=")[1]).map(([key]) => key.keyword);
  return { name: first.keyword, keys, defaulted, type: type[0], fallback, optional: Boolean(mark || fallback) };
}

/** The parameters in the first pair of brackets. */
function parseList(text) {
  const tokens = tokenize(text);
  const at = tokens.findIndex((token) => token.text === "(" || token.text === "=>");
  const written = tokens[at]?.inner ? splitAt(tokens[at].inner, ",") : at > 0 ? [[tokens[at - 1]]] : [];
  return written.filter(([{ text }]) => text !== "..." && text !== "this").map(parseParameter);
}

const signature = (list) => String(list.map((parameter) => parameter.name ?? parameter.keys));

/** The rest of the source from each bracket that may open this function's parameters, the likeliest last. */
function placesOf(source, names) {
  const name = names.filter(Boolean).map(RegExp.escape).join("|");
  const opening = String.raw`(?:\s*:[^=\n]+)?(?:\s*[=:])?\s*(?:async\s*)?(?:function[\s*]*[\w$]*\s*)?`;
  const place = String.raw`^(?!\s*/?\*)(?:(?!//).)*?(?<![\w$])(?:${name})${opening}(?:<.*?>\s*)?(?=\()`;
  // The last, because overloads come before the function itself. One that is indented may be some class's.
  return [...source.matchAll(new RegExp(place, "gm"))].sort(([a], [b]) => b.search(/\S/) - a.search(/\S/))
    .map((found) => source.slice(found.index + found[0].length));
}

/** The compiled function has lost its types, so this finds its parameters in the source. */
const typedList = (source, names, compiled) => placesOf(source, names).map(parseList)
  .findLast((list) => signature(list) === signature(compiled) && list.some(({ type }) => type));

const takesNoObject = (it) => it?.anyOf?.every(takesNoObject) ?? (it?.type && it.type !== "object");

/** Which inputs are not given by name: "none", "not_object", "any", or undefined for all. */
function wholeInputOf(first, required, asText) {
  if (request.by_name !== "inferred") return request.by_name === "always" ? "none" : undefined;
  if (!takesNoObject(first)) return required > 1 ? "any" : undefined;
  if (!(asText && [first.type].flat().includes("string") && !first.enum)) return "not_object";
  return required > 1 || !request.mentions_json ? "any" : undefined;
}

function read({ run, names, scopes, asText }) {
  const [source, body] = [engine.read(request.source), Function.prototype.toString.call(run)];
  const compiled = parseList(body);
  const uses = () => body.match(new RegExp(`(?<=\\b${RegExp.escape(`${compiled[0]?.name}`)}\\??\\.)\\w+`, "g")) ?? [];
  const zod = engine.usesZod && require("../on_deno/zod.js").find(scopes, compiled[0]?.keys ?? uses());
  const types = reader(source, engine.otherSources?.() ?? "", (name) => zod && zod.named(name));
  const tags = types.tagged(parameterTags(source, names));
  const isTyped = request.compiled || request.erased;
  const all = ((isTyped && typedList(source, names, compiled)) || compiled).map((each, at) => {
    const tag = each.name ? tags.find(({ name }) => name === each.name) : tags[at];
    // TypeScript gives `size = 100` the type of its default.
    const implied = isTyped && literal(each.fallback);
    let schema = each.type ? types.ofTokens(each.type) : tag?.schema ?? (implied && { type: implied.type });
    if (each.keys && !each.type && (!schema?.properties || each.keys.includes(tag.name))) {
      // The tags of a pattern often name its fields, and not the object that holds them.
      schema = objectOf(each.keys.map((name) => tags.find((it) => it.name === name) ?? { name, optional: true }));
    }
    const withDefault = (field) => ({ ...field, optional: field.optional || each.defaulted.includes(field.name) });
    if (each.keys && schema?.fields) schema = objectOf(schema.fields.map(withDefault));
    return { ...tag, ...each, optional: each.optional || tag?.optional, schema: schema || undefined };
  });
  const [first, required] = [all[0], all.filter(({ optional }) => !optional).map(({ name }) => name)];
  const wholeInput = all.every(({ name }) => name) ? wholeInputOf(first?.schema, required.length, asText) : undefined;
  const typed = [first?.schema, ...(first?.schema?.anyOf ?? [])].some((it) => it?.fields?.length) && first.schema;
  const validator = first?.schema?.parse ? first.schema : !(first?.type && typed) && zod?.declared;

  function schemas() {
    if (validator && !wholeInput) return { input_schema: validator };
    if (wholeInput) return { input_schema: zod?.declared ?? objectOf(all), whole_input: wholeInput };
    // A union's choices need not say that the input is an object, but a model's API wants to know.
    const choices = typed?.anyOf?.filter(({ type }) => type !== "null");
    const ofObjects = choices?.every((it) => it.fields) && { type: "object", anyOf: choices };
    let schema = choices?.length === 1 ? choices[0] : ofObjects || typed;
    const mayBeAbsent = first?.optional || choices?.length < typed?.anyOf?.length;
    if (mayBeAbsent && schema?.required?.length) schema = { anyOf: [schema, { type: "null" }] };
    return { input_schema: (first?.type && schema) || zod?.only || schema || undefined };
  }

  /** Undefined if the function takes the input's JSON text, or its value as it is. */
  async function argumentsFor(input) {
    const parser = wholeInput ? zod?.declared : validator;
    // A tool that parses its input itself must not have each transform applied twice.
    if (parser && !/(?<!JSON)\.(safeP|p)arse(Async)?\(|\.input</.test(source)) input = await parser.parse(input);
    if (!wholeInput) {
      const wantsValue = first?.keys || (typed && !source.includes("JSON.parse"));
      return parser || (wantsValue && request.by_name === "inferred") ? [input] : undefined;
    }
    if (wholeInput === "none" || !required.length) input ??= {};
    const isObject = input !== null && typeof input === "object" && !Array.isArray(input);
    const has = (name) => Object.hasOwn(input, name);
    const missing = isObject && required.find((name) => !has(name));
    if (isObject && !missing) return all.map(({ name }) => (has(name) ? input[name] : undefined));
    if (wholeInput !== "none") return undefined;
    throw invalidInput(missing ? `/${missing} is required` : "the input must be an object");
  }
  return { schemas, argumentsFor };
}

module.exports = { read, parseList, placesOf, signature };
