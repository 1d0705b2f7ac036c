import fs from "node:fs";
import { open, opendir, readFile } from "node:fs/promises";

fs.mkdirSync("a/b", { recursive: true });
fs.writeFileSync("a/b/é.txt", "one\ntwo\n");
fs.symlinkSync("b/é.txt", "a/link");
fs.cpSync("a/b", "c", { recursive: true });
console.log(fs.readdirSync(".", { recursive: true }).sort(), fs.lstatSync("a/link").isSymbolicLink());
for await (const line of (await open("a/link")).readLines()) console.log(line);
for await (const entry of await opendir("c")) console.log(entry.name, entry.isFile());
await readFile("absent").catch(({ code, syscall, path }) => console.log(code, syscall, path));
fs.rmSync("a", { recursive: true });
