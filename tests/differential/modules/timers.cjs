const { setInterval: every } = require("timers/promises");

setTimeout(() => {
  setTimeout(async () => {
    console.log("timeout");
    let ticks = 0;
    for await (const _ of every(1)) if (++ticks === 3) break;
    console.log(ticks);
  });
  setImmediate(() => console.log("immediate"));
});
Promise.resolve().then(() => console.log("promise"));
process.nextTick(() => console.log("tick"));
console.log(setTimeout(() => console.log("never"), 1e6).unref().hasRef());
