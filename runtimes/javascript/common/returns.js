// The JSON Schema of what `encode` makes of an entry point's declared return type.
const { returnType } = require("./jsdoc.js");
const { parseList, placesOf, signature } = require("./parameters.js");
const { request, engine } = require("./source.js");
const { tokenize } = require("./tokens.js");
const { reader, mayBe } = require("./types.js");

const MAX_LENGTH = 32_768;

/** The tokens between a function's parameters and its body, or undefined if no body follows. */
function beforeBody([, ...tokens]) {
  const opensBody = (it, at) => it.text === "{" && !/^([:|&<,?]|extends|keyof|readonly)$/.test(tokens[at - 1]?.text);
  const end = tokens.findIndex((it, at) => /^(=>|[;})]|function)$/.test(it.text) || opensBody(it, at));
  const isDefinition = /^(=>|\{)$/.test(tokens[end]?.text) && (end === 0 || tokens[0].text === ":");
  return isDefinition ? tokens.slice(1, end) : undefined;
}

function annotation(source, { run, names }) {
  const wanted = signature(parseList(Function.prototype.toString.call(run)));
  const place = placesOf(source, names).findLast((it) => signature(parseList(it)) === wanted && beforeBody(tokenize(it)));
  return place ? beforeBody(tokenize(place)) : [];
}

/** As JSON text. `asText` means that a returned string is read as JSON, and so may be any. */
function returnSchema(entry, asText) {
  try {
    const source = engine.read(request.source);
    const written = request.compiled ? annotation(source, entry) : [];
    const tokens = written.length ? written : tokenize(returnType(source, entry.names));
    // A zod schema is left out, because its JSON Schema is that of its input.
    const schema = reader(source, engine.otherSources?.() ?? "", () => undefined, true).ofTokens(tokens);
    const text = schema && !(asText && mayBe(schema, "string")) ? JSON.stringify(schema) : undefined;
    return text?.length <= MAX_LENGTH ? text : undefined;
  } catch {}
}

module.exports = { returnSchema };
