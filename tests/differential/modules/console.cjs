class Point { x = 1; #hidden = 2; get far() { return false; } }
const loop = { list: Array.from({ length: 120 }, (_, n) => n * n), deep: { a: { b: { c: {} } } } };
loop.loop = loop;
console.log(loop, new Point(), Point, [, 1, , ,], new Uint8Array(3), Symbol("s"), /a/g, () => {}, new Proxy({ a: 1 }, {}));
console.log("%s has %d of %o, %j%%", "Ada", 2.5, [1], { a: 1n > 0 }, "more");
console.group("Group");
console.dir({ a: { b: { c: { d: 1 } } } }, { depth: null });
console.groupEnd();
console.count();
console.table([{ name: "a", n: 1 }, { name: "é", more: [2] }]);
