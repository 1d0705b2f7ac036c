const { execFile, execSync, spawnSync } = require("child_process");

console.log(execSync("echo a b | tr ' ' -").toString(), spawnSync("cat", { input: "é", encoding: "utf8" }).stdout);
execFile("sh", ["-c", "echo bad >&2; exit 3"], (error, _, stderr) => console.log(error.code, stderr));
