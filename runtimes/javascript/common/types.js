// Gives the JSON Schema of a TypeScript or JSDoc type. What it cannot follow is undefined, and so goes unchecked.
const { prose, tagsIn } = require("./jsdoc.js");
const { tokenize, splitAt } = require("./tokens.js");

const SIMPLE = new Map(Object.entries({ bigint: "integer", "`": "string", undefined: "null", "[": "array" }));
for (const name of ["string", "number", "integer", "boolean", "null", "object"]) SIMPLE.set(name, name);
// Types that each use the next one twice would otherwise take exponential time.
const MAX_RESULT_TYPES = 2000;
const mayBe = (it, type) => it?.anyOf?.some((each) => mayBe(each, type)) ?? [it?.type ?? type].flat().includes(type);
const unquote = (text) => text.replace(/^(["'])(.*)\1$/, "$2");

/** The schema of a string, a number or a boolean that is written out. */
function literal(tokens = []) {
  const text = tokens.map((token) => token.text).join("");
  const isPlain = /^(-?\d+(\.\d+)?|true|false)$/.test(text);
  if (!isPlain && !/^("[^"\\]*"|'[^'\\]*')$/.test(text)) return undefined;
  const value = isPlain ? JSON.parse(text) : unquote(text);
  return { type: typeof value, enum: [value] };
}

function union(schemas) {
  if (!schemas.length || !schemas.every(Boolean)) return undefined;
  if (schemas.some((it) => !it.type || /object|array/.test(it.type))) return { anyOf: schemas };
  const types = [...new Set(schemas.flatMap((it) => it.type))];
  const choices = schemas.flatMap((it) => (it.type === "null" ? [null] : it.enum));
  const listed = choices.includes(undefined) ? undefined : [...new Set(choices)];
  return { type: types.length > 1 ? types : types[0], enum: listed };
}

/** `fields` have a `name`, and may have a `schema` and a `description` and be `optional`. */
function objectOf(all) {
  const fields = [...new Map(all.map((field) => [field.name, field])).values()];
  const properties = fields.map(({ name, schema, description }) => [name, { ...schema, description }]);
  const required = fields.filter(({ optional }) => !optional).map(({ name }) => name);
  const schema = { type: "object", properties: Object.fromEntries(properties), required };
  return Object.defineProperty(schema, "fields", { value: fields });
}

/** What `encode` makes of the built-in types that JSON lacks. */
function encoded(name, [first, second]) {
  if (/^(Promise|PromiseLike|Awaited)$/.test(name)) return first;
  if (/^((Readonly)?Set|Generator|IterableIterator)$/.test(name)) return { type: "array", items: first ?? {} };
  if (/^((Readonly)?Map|Object)$/.test(name)) return { type: "object", additionalProperties: second };
  if (name === "Date") return { type: "string", format: "date-time" };
  return name === "void" ? { type: "null" } : undefined;
}

/** Types may name what `source` or the `others` declare. `ofValue` serves `z.infer<typeof name>`. */
function reader(source, others, ofValue, isResult = false) {
  const entered = new Set();
  let [declarations, count] = [undefined, 0];

  function member(tokens) {
    const [key, ...rest] = tokens[0].text === "readonly" && tokens[1]?.keyword ? tokens.slice(1) : tokens;
    const colon = rest[0]?.text === "?" ? 1 : 0;
    if (key.inner || rest[colon]?.text !== ":") return [];
    const type = rest.slice(colon + 1);
    const optional = colon > 0 || type.some(({ text }) => text === "undefined" || text === "=");
    const description = prose(/\/\*\*([^]*)\*\//.exec(tokens[0].space)?.[1] ?? "");
    const schema = ofTokens(type);
    // JSON leaves out a field that is undefined, which `any` or an alias may allow.
    const mayVanish = isResult && mayBe(schema, "null") && !(schema && type.some(({ text }) => text === "null"));
    return [{ name: unquote(key.text), optional: optional || mayVanish, description, schema }];
  }

  /** The fields that `@param` or `@property` tags give, such as `input.city` below `input.`. */
  function tagged(tags, prefix = "") {
    const own = tags.filter(({ name }) => name.startsWith(prefix) && !name.includes(".", prefix.length));
    return own.map((tag) => {
      const [inside, items] = [".", "[]."].map((mark) => tagged(tags, tag.name + mark));
      let schema = inside.length ? objectOf(inside) : ofTokens(tokenize(tag.type));
      if (items.length) schema = { type: "array", items: objectOf(items) };
      return { ...tag, optional: tag.optional || (isResult && !schema), name: tag.name.slice(prefix.length), schema };
    });
  }

  function intersection(parts, all = parts.map(ofTokens)) {
    if (isResult && !all.every(Boolean)) return undefined;
    return all.find((it) => it && !it.parse && it.type !== "object") ?? objectOf(all.flatMap((it) => it?.fields ?? []));
  }

  function declared(name) {
    declarations ??= tokenize(source + others);
    const isStart = (it, at) => /^(type|interface|enum)$/.test(it.keyword) && declarations[at + 1]?.text === name;
    const at = declarations.findIndex(isStart);
    if (declarations[at]?.start > source.length && declarations.findLastIndex(isStart) > at) return undefined;
    if (at < 0) {
      const tags = source.match(/\/\*\*[^]*?\*\//g)?.flatMap((it) => it.slice(3, -2).split(/(?=@typedef)/));
      const found = tags?.find((text) => tagsIn(text, "typedef")[0]?.name === name) ?? "";
      const fields = tagged(tagsIn(found, "prop(?:erty)?"));
      return fields.length ? objectOf(fields) : ofTokens(tokenize(tagsIn(found, "typedef")[0]?.type ?? ""));
    }
    const [kind, , ...rest] = splitAt(declarations.slice(at), ";")[0];
    const end = rest[0]?.text === "<" ? rest.findIndex(({ text }) => text === ">") : 0;
    for (const { text } of rest.slice(0, end)) entered.add(text); // Its parameters hide types of the same names.
    if (kind.text === "type") return ofTokens(splitAt([kind, ...rest], "=")[1]);
    const body = rest.findIndex(({ text }) => text === "{");
    const parents = splitAt(splitAt([kind, ...rest.slice(0, body)], "extends")[1] ?? [], ",");
    if (kind.text === "interface") return intersection([...parents, [rest[body]]]);
    let next = 0;
    return union(splitAt(rest[body].inner, ",").map((tokens) => {
      const schema = tokens[1] ? literal(tokens.slice(2)) : literal(tokenize(String(next)));
      next = schema?.enum[0] + 1;
      return schema;
    }));
  }

  function generic(name, [first, second]) {
    if (/^(Readonly)?Array$/.test(name)) return { type: "array", items: first ?? {} };
    if (name === "Record") return { type: "object", additionalProperties: second };
    if (name === "Readonly") return first;
    const [fields, keys, optional] = [first?.fields, second?.enum, name === "Partial"];
    if (fields && (optional || name === "Required")) return objectOf(fields.map((it) => ({ ...it, optional })));
    const picked = keys && fields?.filter((it) => keys.includes(it.name) === (name === "Pick"));
    if (picked && /^(Pick|Omit)$/.test(name)) return objectOf(picked);
    if (entered.has(name)) return undefined;
    entered.add(name);
    try {
      return declared(name) ?? (isResult ? encoded(name, [first, second]) : undefined);
    } finally { entered.delete(name); }
  }

  function ofTokens(tokens = []) {
    const [first, last, text] = [tokens[0], tokens.at(-1), tokens.map((token) => token.text).join(" ")];
    if (isResult && ++count > MAX_RESULT_TYPES) throw new RangeError("the type is too large");
    // An `object` may be an array or a date, and `toJSON` may return anything.
    if (isResult && (/^object$/i.test(text) || first?.inner?.some((it) => it.text === "toJSON"))) return undefined;
    if (!first || tokens.some((it) => it.text === "=>" || it.text === "extends")) return undefined;
    const [choices, parts] = [splitAt(tokens, "|"), splitAt(tokens, "&")];
    if (choices.length > 1) return union(choices.map(ofTokens));
    if (parts.length > 1) return intersection(parts);
    if (first.text === "?") return union([ofTokens(tokens.slice(1)), { type: "null" }]);
    if (/^([|&!]|readonly)$/.test(first.text)) return ofTokens(tokens.slice(1));
    const isSuffixed = last !== first && last.text === "[";
    if (isSuffixed) return last.inner.length ? undefined : generic("Array", [ofTokens(tokens.slice(0, -1))]);
    if (text === "(") return ofTokens(first.inner);
    if (text === "{") return objectOf(splitAt(first.inner, ";", ",").flatMap(member));
    if (SIMPLE.has(text.toLowerCase())) return { type: SIMPLE.get(text.toLowerCase()) };
    const inferred = /^(?:\w+ \. )?(?:infer|input|output) < typeof (\S+) >$/.exec(text);
    if (inferred) return ofValue(inferred[1]);
    const opening = /^[\p{IDC}$]+( (\. )?< .* >)?$/u.test(text) && tokens.findIndex((it) => it.text === "<");
    const given = opening > 0 ? splitAt(tokens.slice(opening + 1, -1), ",").map(ofTokens) : [];
    return literal(tokens) ?? (opening ? generic(first.text, given) : undefined);
  }
  return { ofTokens, tagged };
}

module.exports = { reader, objectOf, literal, mayBe };
