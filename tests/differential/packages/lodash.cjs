const _ = require("lodash");
const fp = require("lodash/fp");

const rows = [{ team: "a", n: 2 }, { team: "b", n: 1 }, { team: "a", n: 5 }];
console.log(_.mapValues(_.groupBy(rows, "team"), (each) => _.sumBy(each, "n")), fp.map("n", rows));
console.log(_.template("<%- name %>")({ name: "<b>" }), _.cloneDeep(new Map([[1, Buffer.from("a")]])));
