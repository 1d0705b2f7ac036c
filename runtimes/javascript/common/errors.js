// Errors as the tool's author should see them: lines of their own files, and no harness frames.
const { request, engine, originalPlace } = require("./source.js");
const { encode } = require("./values.js");

// V8 throws these where a value outgrows what it can allocate.
const OUT_OF_MEMORY = /^(Array buffer alloc|Invalid string length|(Map|Set) maximum|WebAs.*(allocate|out of) memory)/i;

const named = (name, text) => Object.defineProperty(new Error(text), "name", { value: name });

function formatStack(error, frames) {
  const lines = [Error.prototype.toString.call(error)];
  for (const frame of frames) {
    const path = frame.getScriptNameOrSourceURL()?.replace(/^file:\/\/(.*)/, (_, it) => decodeURIComponent(it));
    if (!path?.startsWith("/") || /\/on_deno\/main\.mjs$|\?import$/.test(path)) continue;
    const at = originalPlace(path, frame.getLineNumber(), frame.getColumnNumber());
    lines.push(`    at ${String(frame).replace(/(file:)?\/.*:\d+:\d+/, () => at)}`);
  }
  return lines.join("\n");
}

/** Ends the call, or the session's step, with an error that nothing caught. */
function report(thrown) {
  const isError = thrown instanceof Error;
  if (thrown instanceof RangeError && OUT_OF_MEMORY.test(thrown.message)) return engine.reply("memory_limit", "");
  // A subclass seldom sets its `name`.
  const type = String((isError && (thrown.name === "Error" ? thrown.constructor?.name : thrown.name)) || "Error");
  const isBare = isError && !Object.keys(thrown).length && !("cause" in thrown || "errors" in thrown);
  const shown = isBare ? String(thrown.stack).replace(/^Error\b/, () => type) : engine.inspect(thrown);
  const frames = String(thrown?.stack).matchAll(/^ +at (?:.*? \(|async )?(\/.*):(\d+):\d+\)?$/gm);
  const frame = frames.find(([, path]) => path === (request.step ?? request.source));
  const message = isError ? String(thrown.message) : typeof thrown === "string" ? thrown : shown;
  const error = { type, message, line: frame && Number(frame[2]), traceback: isError ? shown : `Uncaught ${shown}` };
  if (request.mode === "script") engine.write(2, `${error.traceback}\n`);
  engine.reply(isError && thrown.isInvalidInput ? "invalid_input" : "error", encode(error));
}

const invalidInput = (text) => Object.defineProperty(named("InputError", text), "isInvalidInput", { value: true });

module.exports = { named, invalidInput, formatStack, report };
