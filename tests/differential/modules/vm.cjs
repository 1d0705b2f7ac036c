const vm = require("vm");

const context = vm.createContext({ n: 2 });
console.log(vm.runInContext("var twice = n * 2; typeof require", context), context);
