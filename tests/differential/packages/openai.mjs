import OpenAI from "openai";

const client = new OpenAI({ apiKey: "key", baseURL: process.env.SITE, maxRetries: 0 });
const request = { model: "any", messages: [{ role: "user", content: "Héllo" }] };
const seen = await client.chat.completions.create(request);
console.log(seen.method, seen.path, seen.headers.authorization, JSON.parse(seen.body));
for await (const chunk of await client.chat.completions.create({ ...request, stream: true })) console.log(chunk);
await client.get("/missing").catch((error) => console.log(error instanceof OpenAI.NotFoundError, error.status));
