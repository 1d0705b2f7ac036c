import { promisify } from "node:util";
import zlib from "node:zlib";

const text = "é".repeat(1000);
console.log(zlib.gunzipSync(zlib.gzipSync(text)).length, String(zlib.inflateSync(Buffer.from("eJxLTEoGAAJNASc=", "base64"))));
console.log(String(await promisify(zlib.brotliDecompress)(zlib.brotliCompressSync(text))) === text);
