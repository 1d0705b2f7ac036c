import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import net from "node:net";
import { json, text } from "node:stream/consumers";

const { SITE, TLS_SITE, SITE_CA: ca } = process.env;
for (const request of [http.request(`${SITE}/a?b`, { method: "PUT" }), https.request(TLS_SITE, { method: "POST", ca })]) {
  request.end("é");
  const [response] = await once(request, "response");
  const { method, path, body } = await json(response);
  console.log(response.statusCode, method, path, body);
}
const [refusal] = await once(https.get(TLS_SITE, { agent: false }), "error");
console.log(refusal.code);
const socket = net.connect(new URL(SITE).port, "127.0.0.1");
socket.end("GET /missing HTTP/1.0\r\n\r\n");
console.log((await text(socket)).split("\r\n")[0]);

const form = new FormData();
form.set("file", new Blob(["a,b"]), "rows.csv");
console.log((await (await fetch(SITE, { method: "POST", body: form })).json()).body.includes('filename="rows.csv"'));
