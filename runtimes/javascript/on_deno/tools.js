// The `tools` global, whose calls give promises and so can run side by side.
const { engine } = require("../common/source.js");
const { ToolError, toolRequest, toolValue } = require("./channels.js");

const [{ Proxy }, { Buffer }] = [globalThis, process.getBuiltinModule("buffer")];
const { custom } = process.getBuiltinModule("util").inspect;
const { connect } = Deno;
// As many as the server serves at once. More would only use up descriptors.
const MAX_AT_ONCE = 8;
const waiting = [];
let [running, onSettled] = [0];

/** A step waits for the calls that it did not await, as a script does. */
engine.finishToolCalls = async () => {
  while (running) await new Promise((resolve) => (onSettled = () => engine.defer(resolve)));
};

/** The answer's first line and its body, or nothing if it was cut short. */
async function exchange(request, isWanted) {
  const connection = await connect({ hostname: "127.0.0.1", port: 3129 });
  const chunks = [];
  try {
    if (!isWanted()) return [];
    for (let rest = Buffer.from(request); rest.length; ) rest = rest.subarray(await connection.write(rest));
    for (let [line, size, missing] = [undefined, 0, Infinity]; missing > 0; ) {
      const chunk = Buffer.allocUnsafe(Math.min(missing, 65536));
      const count = await connection.read(chunk);
      if (count === null) return [];
      chunks.push(chunk.subarray(0, count));
      size += count;
      line ??= /^(.*)\n/.exec(Buffer.concat(chunks).toString("latin1", 0, 100))?.[1];
      if (line) missing = line.length + 1 + Number(line.split(" ")[1]) - size;
      if (missing === 0) return [line, Buffer.concat(chunks).toString("utf8", line.length + 1)];
    }
  } finally {
    connection.close();
  }
}

async function call(name, given, currentRequest) {
  if (given.length > 1) throw new TypeError(`tools.${name} takes one input, as in ({ field: value })`);
  const [request, step] = [toolRequest(name, given[0]), currentRequest()];
  if (running < MAX_AT_ONCE) running++;
  else await new Promise((resolve) => waiting.push(resolve));
  // A call that a failed step left in the queue must not be made during the next.
  const isCurrent = () => currentRequest() === step;
  const answer = await exchange(request, isCurrent).catch(() => []);
  if (waiting.length) waiting.shift()();
  else if (!--running) onSettled?.();
  if (answer[0] || isCurrent()) return toolValue(answer[0], answer[1]);
  const error = new ToolError(`the step that called "${name}" ended before its answer.`, "cancelled");
  // As with `process.exit(0)`, this fails the next step only if that awaits it.
  throw Object.defineProperty(error, "stopCode", { value: 0 });
}

/** Every member is a longer name, except those that `await`, JSON and the console look for. */
function toolsAt(path, currentRequest) {
  const shown = () => ["tools", ...path].join(".");
  const run = Object.assign((...given) => call(path.join("."), given, currentRequest), { [custom]: shown });
  return new Proxy(run, {
    get(target, key) {
      if (typeof key === "symbol") return key === Symbol.toPrimitive ? shown : target[key];
      return key === "then" || key === "toJSON" ? undefined : toolsAt([...path, key], currentRequest);
    },
  });
}

module.exports = { toolsAt };
