// Takes `fetch` through the cell's proxy, and so every socket that has no TCP grant of its own.
const { encode } = require("../common/values.js");
const { libc, write } = require("./channels.js");

const [proxy, denoFetch, clients] = [URL.parse(process.env.http_proxy), fetch, new Map()];

/** A body that is a plain object or array is sent as JSON. */
function withJson(options, { body } = options ?? {}) {
  if (![Object, Array].includes(body?.constructor) || body[Symbol.asyncIterator]) return options;
  return { ...options, body: new Blob([encode(body)], { type: "application/json" }) };
}

/** Deno's `fetch` refuses a self-signed certificate that is marked as an authority, as OpenSSL marks them. */
async function fetchWithNode(request, ca) {
  const [{ url, method, headers, signal }, body] = [request, await request.bytes()];
  const options = { ca, method, signal, headers: Object.fromEntries(headers) };
  const sent = process.getBuiltinModule("https").request(url, options).end(body);
  const reply = await new Promise((resolve, reject) => sent.on("response", resolve).on("error", reject));
  const { statusCode: status, statusMessage: statusText, headers: given } = reply;
  if (given.location && status >= 300 && request.redirect !== "manual") throw new TypeError(`${url} redirects`);
  const response = new Response(/20[45]|304/.test(status) ? null : reply, { status, statusText, headers: given });
  return Object.defineProperty(response, "url", { value: url });
}

globalThis.fetch = async function fetch(resource, given) {
  const ca = proxy && process.env.SSL_CERT_FILE && Deno.readTextFileSync(process.env.SSL_CERT_FILE);
  const client = ca && clients.getOrInsertComputed(ca, () => Deno.createHttpClient({ caCerts: [ca] }));
  const [options, spare] = ca ? [{ client, ...withJson(given) }, resource.clone?.() ?? resource] : [withJson(given)];
  try {
    const response = await denoFetch(resource, options);
    if (response.headers.get("proxy-status") !== "toolcell") return response;
    throw new TypeError((await response.text()).trim());
  } catch (error) {
    if (error?.message !== "fetch failed") throw error;
    const [url, cause] = [new URL(resource.url ?? resource), error.cause?.message];
    const refused = ca && /\((\S+)\):.*CaUsedAsEndEntity/.exec(cause)?.[1];
    const again = refused && new Request(spare, options);
    if (refused === url.href) return fetchWithNode(again, ca);
    if (again?.method === "GET") return fetchWithNode(new Request(refused), ca); // A redirect led there.
    const advice = `this tool has no network. List "${url.host}" in its \`network\`.`;
    throw new TypeError(`fetch failed: ${proxy ? cause : advice}`, { cause: error.cause });
  }
};

/** Asks for the tunnel before the socket hears that it is connected, and so before any TLS. */
function tunnel(socket, target, connected) {
  let [answer, byte, fd] = ["", new Uint8Array(1), (socket._handle._parent ?? socket._handle).fdForIpc()];
  write(fd, `CONNECT ${target} HTTP/1.1\r\nHost: ${target}\r\n\r\n`);
  (function poll(count) {
    // One byte at a time, because what follows the answer belongs to the socket.
    while (!answer.endsWith("\r\n\r\n") && (count = libc.read(fd, byte, 1)) > 0) answer += String.fromCharCode(byte[0]);
    if (count < 0 && !socket.destroyed) return setTimeout(poll, 1);
    libc.close(fd); // It is a copy.
    if (answer.startsWith("HTTP/1.1 200")) return connected();
    const reason = /^\S+ \d+ (.*)/.exec(answer)?.[1] ?? "the proxy gave no answer";
    socket.destroy(Object.assign(new Error(reason), { code: "ECONNREFUSED", syscall: "connect" }));
  })();
}

/** Once the tool has ended its side, the cell ends the other with a reset. */
function destroy(error, ...rest) {
  const isEnd = error?.code === "ECONNRESET" && this.writableEnded && !this.readableEnded;
  return isEnd ? (this.push(null), this.read(0), this) : Object.getPrototypeOf(this).destroy.call(this, error, ...rest);
}

if (proxy) {
  const construct = (base, [resource, options], kind) => Reflect.construct(base, [resource, withJson(options)], kind);
  globalThis.Request = new Proxy(Request, { construct });
  // Packages such as axios would use the proxy themselves, and badly. Child processes still find it.
  const get = (env, name) => (/^no_proxy$/i.test(String(name)) ? "*" : env[name]);
  process.env = new Proxy(process.env, { get, set: (env, name, value) => Reflect.set(env, name, value) });
  const { Socket, Socket: { prototype: { connect } }, _normalizeArgs } = process.getBuiltinModule("net");
  const granted = process.env.TOOLCELL_TCP?.split(",") ?? [];
  Socket.prototype.connect = function (...given) {
    const [options, callback] = Array.isArray(given[0]) ? given[0] : _normalizeArgs(given);
    const host = options.host || "localhost";
    const target = `${host.includes(":") ? `[${host}]` : host}:${options.port}`.replace(/\s/g, "?");
    const isGranted = granted.includes(`${host.toLowerCase()}:${options.port}`);
    if (options.path || isGranted || target === proxy.host) return connect.apply(this, given);
    const start = connect.call(this, { ...options, host: proxy.hostname, port: proxy.port }, callback)._handle.connect;
    this._handle.connect = (attempt, ...address) => {
      const done = attempt.oncomplete.bind(attempt);
      attempt.oncomplete = (...result) => (result[0] ? done(...result) : tunnel(this, target, () => done(...result)));
      return start.call(this._handle, attempt, ...address);
    };
    return Object.assign(this, { _host: host, destroy });
  };
}
