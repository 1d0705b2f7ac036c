process.env.TZ = "Asia/Tokyo";
console.log(new Date(0).getHours(), new Date(2020, 0, 1).toISOString(), Intl.DateTimeFormat().resolvedOptions().timeZone);
process.on("uncaughtException", (error) => console.log("caught", error.message));
process.on("unhandledRejection", (reason) => console.log("unhandled", reason));
process.on("exit", (code) => console.log("exit", code));
process.stdout.write(`${process.platform} ${typeof process.hrtime.bigint()}\n`);
Promise.reject("no");
setTimeout(() => { throw new Error("late"); }, 5);
process.exitCode = 3;
