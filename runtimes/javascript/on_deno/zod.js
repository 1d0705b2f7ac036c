// A tool's zod schema: its JSON Schema, and the parsing of the input with it.
const { invalidInput } = require("../common/errors.js");
const { engine } = require("../common/source.js");
const { objectOf } = require("../common/types.js");

const KEYWORDS = { ZodString: ["minLength", "maxLength"], ZodNumber: ["minimum", "maximum"] };

/** zod 4 writes JSON Schema itself, and zod 3 does not. */
function fromZod3({ _def: it, description, options }) {
  const [inner, kind] = [it.innerType ?? it.schema ?? it.in, it.typeName];
  const bound = (name) => it.checks?.find((check) => check.kind === name)?.value;
  const [lowest, highest] = KEYWORDS[kind] ?? [];
  const field = ([name, each]) =>
    ({ name, schema: fromZod3(each), description: each.description, optional: each.isOptional() });
  const convert = {
    ZodString: () => ({ type: "string" }),
    ZodNumber: () => ({ type: it.checks.some((check) => check.kind === "int") ? "integer" : "number" }),
    ZodBoolean: () => ({ type: "boolean" }),
    ZodLiteral: () => ({ const: it.value }),
    ZodEnum: () => ({ type: "string", enum: it.values }),
    ZodArray: () => ({ type: "array", items: fromZod3(it.type) }),
    ZodObject: () => objectOf(Object.entries(it.shape()).map(field)),
    ZodRecord: () => ({ type: "object", additionalProperties: fromZod3(it.valueType) }),
    ZodNullable: () => ({ anyOf: [fromZod3(inner), { type: "null" }] }),
    ZodDefault: () => ({ ...fromZod3(inner), default: it.defaultValue() }),
  }[kind] ?? (() => (options ? { anyOf: options.map(fromZod3) } : inner && fromZod3(inner)));
  const limits = lowest && { [lowest]: bound("min"), [highest]: bound("max") };
  const takesAnything = it.coerce || it.effect?.type === "preprocess";
  return { ...(!takesAnything && convert()), ...limits, ...(description && { description }) };
}

function wrap(schema, toJSONSchema) {
  return schema?.["~standard"]?.vendor !== "zod" && !schema?._def?.typeName ? undefined : {
    // Only inspection needs it, and it takes longer than a call.
    toJSON() {
      const made = schema._zod ? toJSONSchema(schema, { io: "input", unrepresentable: "any" }) : fromZod3(schema);
      return { ...made, $schema: undefined, description: this.description ?? made.description };
    },
    async parse(input) {
      const { data, error } = await schema.safeParseAsync(input ?? (schema.shape ? {} : input));
      if (error) throw invalidInput(error.issues.map((it) => `/${it.path.join("/")}: ${it.message}`).join("; "));
      return data;
    },
  };
}

/** `declared` is an export whose name says that it is the input's. `only` is the one that could be. */
function find(scopes) {
  const toJSONSchema = (...given) => engine.requirePackage("zod/v4/core").toJSONSchema(...given);
  const all = new Map(scopes.flatMap((scope) => Object.entries(scope)).filter(([, it]) => wrap(it)));
  const named = (name) => wrap(all.get(name), toJSONSchema);
  const mayBeInput = (name) => all.get(name)?.shape && !/output|result|response/i.test(name);
  const exported = Object.keys(scopes[0] ?? {}).filter(mayBeInput);
  const declared = [...all.keys()].find((name) => /^(schema|(input|args|params|parameters)_?(schema)?)$/i.test(name));
  return { named, declared: named(declared), only: exported.length === 1 ? named(exported[0]) : undefined };
}

module.exports = { find };
