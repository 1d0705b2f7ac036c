import { AsyncLocalStorage } from "node:async_hooks";
import { setTimeout as sleep } from "node:timers/promises";

const storage = new AsyncLocalStorage();
console.log(await Promise.all([5, 1].map((n) => storage.run(n, () => sleep(n).then(() => storage.getStore())))));
