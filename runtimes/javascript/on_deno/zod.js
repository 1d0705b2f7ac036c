// A tool's zod schema: its JSON Schema, and the parsing of the input with it.
const { invalidInput } = require("../common/errors.js");
const { engine } = require("../common/source.js");
const { objectOf } = require("../common/types.js");

/** zod 4 writes JSON Schema itself, and zod 3 does not. */
function fromZod3({ _def: it, description, options }) {
  const [inner, kind] = [it.innerType ?? it.schema ?? it.in, it.typeName];
  const [minimum, maximum] = ["min", "max"].map((name) => it.checks?.find((check) => check.kind === name)?.value);
  const field = ([name, each]) =>
    ({ name, schema: fromZod3(each), description: each.description, optional: each.isOptional() });
  const convert = {
    ZodString: () => ({ type: "string" }),
    ZodNumber: () => ({ type: it.checks.some(({ kind }) => kind === "int") ? "integer" : "number", minimum, maximum }),
    ZodBoolean: () => ({ type: "boolean" }),
    ZodLiteral: () => ({ const: it.value }),
    ZodEnum: () => ({ type: "string", enum: it.values }),
    ZodArray: () => ({ type: "array", items: fromZod3(it.type) }),
    ZodObject: () => objectOf(Object.entries(it.shape()).map(field)),
    ZodRecord: () => ({ type: "object", additionalProperties: fromZod3(it.valueType) }),
    ZodNullable: () => ({ anyOf: [fromZod3(inner), { type: "null" }] }),
    ZodDefault: () => ({ ...fromZod3(inner), default: it.defaultValue() }),
  }[kind] ?? (() => (options ? { anyOf: options.map(fromZod3) } : inner && fromZod3(inner)));
  const takesAnything = it.coerce || kind === "ZodCatch" || it.effect?.type === "preprocess";
  return { ...(!takesAnything && convert()), ...(description && { description }) };
}

/** Takes from zod 4's JSON Schema what would refuse an input that zod itself accepts. */
function override({ zodSchema: { _zod: { def } }, jsonSchema }) {
  const converts = def.coerce || def.type === "catch" || def.in?._zod.def.type === "transform";
  const rewrites = def.checks?.some(({ _zod }) => _zod.def.check === "overwrite" || _zod.def.pattern?.ignoreCase);
  const unsure = converts ? /^(?!description|default)/ : rewrites && /Length|pattern|format/;
  for (const key of Object.keys(jsonSchema)) if (unsure && unsure.test(key)) delete jsonSchema[key];
}

const wrap = (schema) => (schema?.["~standard"]?.vendor !== "zod" && !schema?._def?.typeName ? undefined : {
  toJSON(_, options = { io: "input", unrepresentable: "any", override }) {
    const made = schema._zod ? engine.requirePackage("zod/v4/core").toJSONSchema(schema, options) : fromZod3(schema);
    return { ...made, $schema: undefined };
  },
  async parse(input) {
    const { data, error } = await schema.safeParseAsync(input ?? (schema.shape ? {} : input));
    if (error) throw invalidInput(error.issues.map((it) => `/${it.path.join("/")}: ${it.message}`).join("; "));
    return schema.shape ? { ...input, ...data } : data;
  },
});

/** `declared` is an export whose name says that it is the input's. `only` is the one that has the fields in use. */
function find(scopes, usedFields) {
  const all = new Map(scopes.flatMap((scope) => Object.entries(scope)).filter(([, it]) => wrap(it)));
  const named = (name) => wrap(all.get(name));
  const fits = (name, { shape } = all.get(name) ?? {}) => shape && usedFields.every((field) => field in shape);
  const exported = Object.keys(scopes[0] ?? {}).filter((it) => !/output|result|response/i.test(it) && fits(it));
  const declared = [...all.keys()].find((name) => /^(schema|(input|args|params|parameters)_?(schema)?)$/i.test(name));
  return { named, declared: named(declared), only: exported.length === 1 ? named(exported[0]) : undefined };
}

module.exports = { find };
