// The package reads its fonts' metrics from data files.
const Document = require("pdfkit");
const { buffer } = require("stream/consumers");

const document = new Document().font("Times-Bold");
console.log(document.widthOfString("Invoice"));
document.text("Invoice").end();
buffer(document).then((bytes) => console.log(bytes.toString("latin1", 0, 5), bytes.includes("Times-Bold")));
