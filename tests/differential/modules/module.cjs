class Shape {
  constructor() { this.check(); }
  check() { throw new Error("at the top level"); }
}
console.log(require.cache[__filename] === module, require(__filename) === module.exports);
new console.Console(process.stdout).log({ a: "b" });
require("console").log({ a: "b" });
process.on("uncaughtException", ({ stack }) => console.log(stack.match(/at [\w. ]+(?= \()/g).slice(0, 2)));
setTimeout(() => console.log("later"));
new Shape();
