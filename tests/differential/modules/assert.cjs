const assert = require("assert");

const view = (...bytes) => new DataView(Uint8Array.from(bytes).buffer);
const pairs = [[view(1), view(2)], [view(1), view(1)], [new Set([1]), new Set([1])], [0, -0], [[, 1], [undefined, 1]]];
for (const [actual, expected] of pairs) {
  try {
    assert.deepStrictEqual(actual, expected);
    console.log("same");
  } catch (error) {
    console.log(error.code, error.operator);
  }
}
assert.rejects(Promise.reject(new RangeError("far")), RangeError).then(() => console.log("rejected"));
