process.on("exit", (code) => {
  console.log("exit", code);
  process.exitCode = 3;
});
process.on("beforeExit", () => console.log("idle"));
