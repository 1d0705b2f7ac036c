const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");

if (isMainThread) new Worker(__filename, { workerData: [1n, 2n] }).on("message", console.log);
else parentPort.postMessage(workerData[0] + workerData[1]);
