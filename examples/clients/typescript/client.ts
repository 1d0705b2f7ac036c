// A typed client, and the two things that openapi-fetch leaves to its user: errors and streams.
import createClient from "openapi-fetch";
import type { components, paths } from "./toolcell.js";

export type Schemas = components["schemas"];

const { TOOLCELL_URL = "http://127.0.0.1:8080", TOOLCELL_TOKEN } = process.env;

// Some routes can also stream. Naming the media type makes `data` the whole reply's type.
export const client = createClient<paths, "application/json">({
  baseUrl: TOOLCELL_URL,
  headers: TOOLCELL_TOKEN ? { authorization: `Bearer ${TOOLCELL_TOKEN}` } : {},
});

type Reply<Data> =
  | { data: Data; error?: never; response: Response }
  | { data?: never; error: Schemas["Failure"]; response: Response };

/** The reply's data. Throws if the service could not carry out the request. */
export async function data<Data>(pending: Promise<Reply<Data>>): Promise<Data> {
  const reply = await pending;
  if (reply.error === undefined && reply.response.ok) return reply.data;
  // A proxy's error is not a Failure.
  throw new Error(`HTTP ${reply.response.status}: ${reply.error?.error?.message ?? reply.response.statusText}`);
}

/** The result. Throws if the tool failed, which is still a reply of 200. */
export function succeeded(result: Schemas["Result"]): Schemas["Result"] {
  if (!result.ok) throw new Error(`${result.status}: ${result.error?.message}`);
  return result;
}

/** Each line of an NDJSON reply, as it arrives. Throws if the stream ends with a failure. */
export async function* events<Event extends object>(
  body: Response["body"],
): AsyncGenerator<Event> {
  let rest = "";
  for await (const text of body?.pipeThrough(new TextDecoderStream()) ?? []) {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() ?? "";
    for (const line of lines) {
      const event: Event | Schemas["Failure"] = JSON.parse(line);
      if ("error" in event) throw new Error(event.error.message);
      yield event;
    }
  }
}
