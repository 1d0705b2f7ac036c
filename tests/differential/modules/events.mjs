import { EventEmitter, on, once } from "node:events";

const emitter = new EventEmitter().once("a", () => console.log("second")).prependListener("a", () => console.log("first"));
setTimeout(() => [1, 2, 3].forEach((n) => emitter.emit("a", n)));
const first = once(emitter, "a");
for await (const [n] of on(emitter, "a")) if (n === 3) break;
console.log(await first, emitter.listenerCount("a"));
const target = new EventTarget();
target.addEventListener("ping", (event) => console.log(event.type));
target.dispatchEvent(new Event("ping"));
