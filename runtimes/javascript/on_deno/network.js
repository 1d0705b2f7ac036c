// Takes `fetch` and every TCP socket through the cell's proxy, which is its only route.

const { encode } = require("../common/values.js");
const { libc, channel } = require("./channels.js");

const proxy = process.env.http_proxy && new URL(process.env.http_proxy);
const denoFetch = fetch;

globalThis.fetch = async function fetch(resource, options) {
  const { body } = options ?? {};
  if (Array.isArray(body) || (body && Object.getPrototypeOf(body) === Object.prototype && !body[Symbol.asyncIterator])) {
    const headers = new Headers(options.headers);
    if (!headers.has("content-type")) headers.set("content-type", "application/json");
    options = { ...options, headers, body: encode(body) };
  }
  const file = proxy && process.env.SSL_CERT_FILE;
  if (file) options = { client: Deno.createHttpClient({ caCerts: [Deno.readTextFileSync(file)] }), ...options };
  try {
    const response = await denoFetch(resource, options);
    if (response.headers.get("proxy-status") !== "toolcell") return response;
    throw new TypeError((await response.text()).trim());
  } catch (error) {
    if (error?.message !== "fetch failed") throw error;
    const advice = `this tool has no network. List "${new URL(resource.url ?? resource).host}" in its \`network\`.`;
    throw new TypeError(`fetch failed: ${proxy ? error.cause?.message : advice}`, { cause: error.cause });
  }
};

/** Asks for the tunnel before the socket hears that it is connected, and so before any TLS. */
function tunnel(socket, target, connected) {
  const [byte, { fd }] = [new Uint8Array(1), socket._handle];
  let answer = "";
  channel.write(fd, `CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  (function poll(count) {
    if (socket.destroyed) return;
    // One byte at a time, because what follows the answer belongs to the socket.
    while (!answer.endsWith("\r\n\r\n") && (count = libc.read(fd, byte, 1)) > 0) answer += String.fromCharCode(byte[0]);
    if (count < 0) return setTimeout(poll, 1);
    if (answer.startsWith("HTTP/1.1 200")) return connected();
    const reason = /^\S+ \d+ (.*)/.exec(answer)?.[1] ?? "the proxy gave no answer";
    socket.destroy(Object.assign(new Error(reason), { code: "ECONNREFUSED", syscall: "connect" }));
  })();
}

if (proxy) {
  const { Socket, _normalizeArgs } = process.getBuiltinModule("net");
  const { connect } = Socket.prototype;
  Socket.prototype.connect = function (...given) {
    const [options, callback] = Array.isArray(given[0]) ? given[0] : _normalizeArgs(given);
    const host = options.host || "localhost";
    if (options.path || `${host}:${options.port}` === proxy.host) return connect.apply(this, given);
    connect.call(this, { ...options, host: proxy.hostname, port: proxy.port }, callback);
    const start = this._handle.connect;
    this._handle.connect = (attempt, ...address) => {
      const done = attempt.oncomplete;
      const target = `${host.includes(":") ? `[${host}]` : host}:${options.port}`.replace(/\s/g, "?");
      attempt.oncomplete = (status, ...rest) => {
        const connected = () => done.call(attempt, status, ...rest);
        status ? connected() : tunnel(this, target, connected);
      };
      return start.call(this._handle, attempt, ...address);
    };
    return Object.assign(this, { _host: host });
  };
  // Older releases of axios would otherwise send HTTPS to the proxy as plain text.
  process.env.npm_config_no_proxy = "*";
}
