import "node:process";

setTimeout(() => console.log("timeout"));
process.nextTick(() => console.log("tick"));
Promise.resolve().then(() => console.log("promise"));
for (const end = Date.now() + 5; Date.now() < end; );
