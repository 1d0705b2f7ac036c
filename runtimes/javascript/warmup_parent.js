// The tool that V8's parent runs, so that no child compiles the code for logs and named parameters. It must leave
// nothing behind, and must not call `Math.random`, whose state every child would then share.
/** @param {unknown[]} rows */
function main(rows, limit = 1) {
  console.log("text", 1.5, { rows, limit, map: new Map([[1, null]]) });
  return rows;
}
