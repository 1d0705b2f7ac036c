import fs from "node:fs";
import { Readable, Transform } from "node:stream";
import { pipeline } from "node:stream/promises";
import { StringDecoder } from "node:string_decoder";

const shout = new Transform({ transform: (chunk, _, done) => done(null, String(chunk).toUpperCase()) });
await pipeline(Readable.from(["a", "é"]), shout, fs.createWriteStream("out.txt"));
const decoder = new StringDecoder();
console.log(await fs.createReadStream("out.txt", { highWaterMark: 1 }).map((byte) => decoder.write(byte)).toArray());
for await (const text of new Blob(["web"]).stream().pipeThrough(new TextDecoderStream())) console.log(text);
