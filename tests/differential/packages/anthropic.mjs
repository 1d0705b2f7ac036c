import Anthropic from "@anthropic-ai/sdk";

const client = new Anthropic({ apiKey: "key", baseURL: process.env.SITE, maxRetries: 0 });
const messages = [{ role: "user", content: "Héllo" }];
const seen = await client.messages.create({ model: "any", max_tokens: 5, messages });
console.log(seen.method, seen.path, seen.headers["x-api-key"], JSON.parse(seen.body));
