// A call, a session, a file up and down, and a stream.
import { randomUUID } from "node:crypto";
import { client, data, events, succeeded, type Schemas } from "./client.js";

// A call. Its value is any JSON, so the type is `unknown`.
const called = await data(
  client.POST("/v1/tools/{name}/call", {
    params: { path: { name: "calculate" } },
    body: { input: { a: 10, b: 5 }, limits: { timeout: "5s" } },
  }),
);
console.log("call:", JSON.stringify(succeeded(called).value));

// A session keeps its variables and files from step to step.
const name = `example-${randomUUID()}`;
const params = { path: { name } };
const step = async (source: string) =>
  succeeded(await data(client.POST("/v1/sessions/{name}/run", { params, body: { source } })));

await data(client.PUT("/v1/sessions/{name}", { params, body: { language: "python" } }));
try {
  await step("total = 40");
  console.log("session:", (await step("total + 2")).value);

  // A file is raw bytes. Without `bodySerializer`, openapi-fetch would send them as JSON.
  const stored = await data(
    client.PUT("/v1/sessions/{name}/files/{path}", {
      params: { path: { name, path: "data/in.bin" } },
      body: new Uint8Array([0, 128, 255]),
      bodySerializer: (bytes) => bytes,
      headers: { "content-type": "application/octet-stream" },
    }),
  );
  console.log("upload:", stored.path, stored.size);

  await step("from pathlib import Path; Path('data/out.bin').write_bytes(Path('data/in.bin').read_bytes()[::-1])");
  const download = await data(
    client.GET("/v1/sessions/{name}/files/{path}", {
      params: { path: { name, path: "data/out.bin" } },
      parseAs: "stream",
    }),
  );
  // This also reads an empty file, for which openapi-fetch gives no data.
  console.log("download:", ...new Uint8Array(await new Response(download).arrayBuffer()));
} finally {
  await data(client.DELETE("/v1/sessions/{name}", { params }));
}

// A stream has the logs as they are written, and then the result.
const stream = await data(
  client.POST("/v1/run", {
    body: { language: "shell", source: "echo one; sleep 0.2; echo two" },
    headers: { accept: "application/x-ndjson" },
    parseAs: "stream",
  }),
);
process.stdout.write("stream:\n");
for await (const event of events<Schemas["CallEvent"]>(stream)) {
  if ("log" in event) process.stdout.write(event.log.text);
  else console.log("exit code:", succeeded(event.result).exit_code);
}
