const YAML = require("yaml");

const value = YAML.parse("base: &b {n: 0x10}\nlist:\n  - *b\n  - |\n    text\n");
console.log(value, YAML.stringify(value));
