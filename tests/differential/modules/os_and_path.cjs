const os = require("os");
const path = require("path");

console.log(os.platform(), os.endianness(), JSON.stringify(os.EOL), path.isAbsolute(os.tmpdir()), os.constants.signals.SIGTERM);
console.log(path.parse("/a/b.tar.gz"), path.relative("/a/b", "/a/c/d"), path.normalize("a//../../b/"), path.win32.join("c:", "a/b"));
console.log(path.extname(__filename), require.main === module, process.argv.length);
