// The cell protocol and `call_tool`. Both block, which Deno's own sockets cannot do.
const { engine } = require("../common/source.js");
const { decode, encode } = require("../common/values.js");

const [{ Buffer }, { parse }, { exit }] = [process.getBuiltinModule("buffer"), JSON, process];
const [CHANNEL, F_SETFD, FD_CLOEXEC, AF_INET, SOCK_STREAM] = [3, 2, 1, 2, 1];
const TOOLS_ADDRESS = Buffer.from([AF_INET, 0, 3129 >> 8, 3129 & 255, 127, 0, 0, 1, ...Array(8)]);
const taking = (...parameters) => ({ parameters, result: "i32" });
const [transfer, one, three] = [taking("i32", "buffer", "usize"), taking("i32"), taking("i32", "i32", "i32")];
const libc = Deno.dlopen("libc.so.6", {
  read: transfer, write: transfer, connect: transfer, socket: three, fcntl: three, close: one, usleep: one, _exit: one,
}).symbols;
libc.fcntl(CHANNEL, F_SETFD, FD_CLOEXEC);

function write(descriptor, text) {
  let [rest, count] = [Buffer.from(text)];
  while (rest.length && (count = libc.write(descriptor, rest, rest.length)) > 0) rest = rest.subarray(count);
}

/** A line, and then as many bytes as `sizeOf` finds in it. Undefined at the end of the stream. */
function readMessage(descriptor, sizeOf) {
  let [data, filled, end] = [Buffer.allocUnsafe(4096), 0, -1];
  while (end < 0 || filled < data.length) {
    if (filled === data.length) data = Buffer.concat([data], 2 * filled);
    const count = libc.read(descriptor, data.subarray(filled), data.length - filled);
    if (count <= 0) return undefined;
    filled += count;
    const isNew = end < 0 && (end = data.subarray(0, filled).indexOf(10)) >= 0;
    if (isNew) data = Buffer.concat([data], end + 1 + sizeOf(data.toString("utf8", 0, end)));
  }
  return [data.toString("utf8", 0, end), data.toString("utf8", end + 1)];
}

const message = (word, body) => `${word} ${Buffer.byteLength(body)}\n${body}`;
const send = (word, body) => write(CHANNEL, message(word, body));
const receive = () => readMessage(CHANNEL, (line) => parse(line).input_size) ?? libc._exit(0);
/** After "done", the reply need not wait for the kernel to free this process. */
const leave = (code) => (code ? exit(code) : (write(CHANNEL, "done\n"), libc.usleep(100_000), libc._exit(0)));

class ToolError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}
ToolError.prototype.name = "ToolError";

function toolRequest(name, input) {
  if (typeof name !== "string") throw new TypeError(`call_tool takes the name of a tool first, not ${typeof name}`);
  if (!/^[^\s\p{C}]{1,128}$/u.test(name)) throw new ToolError("that is not the name of a tool.", "not_found");
  try {
    return message(name, encode(input));
  } catch (error) {
    throw error?.problem ? new TypeError(`the input for "${name}" ${error.problem}`) : error;
  }
}

function toolValue(line, body) {
  if (line?.startsWith("value ")) return decode(body);
  throw new ToolError(body ?? "the server gave no answer.", line?.split(" ")[0] ?? "error");
}

/** It blocks, so that code works whether or not its author thought to await it. */
function call_tool(name, input) {
  const [text, socket] = [toolRequest(name, input), libc.socket(AF_INET, SOCK_STREAM, 0)];
  try {
    const failed = libc.connect(socket, TOOLS_ADDRESS, TOOLS_ADDRESS.length);
    if (failed) throw new ToolError("this tool may call no tools. List them in `tools`.", "permission_denied");
    write(socket, text);
    engine.awaitAnswer?.(socket);
    const answer = readMessage(socket, (line) => Number(line.split(" ")[1]));
    return toolValue(answer?.[0], answer?.[1]);
  } finally {
    libc.close(socket);
  }
}

module.exports = { libc, write, send, receive, leave, call_tool, ToolError, toolRequest, toolValue };
