// The tool that each child runs before its call arrives. It must leave nothing behind.
function main(input) { return { rows: [input.rows, 1.5], log: typeof console.log }; }
