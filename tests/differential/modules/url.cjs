const querystring = require("querystring");
const url = require("url");

const address = new URL("../é f?x=1&x=2#top", "https://user@bücher.example:443/a/b");
address.searchParams.append("y", "a&b");
console.log(address.href, address.searchParams, url.fileURLToPath("file:///a%20b"), url.domainToUnicode(address.host));
console.log(querystring.parse("a=1&a=2&b=%C3%A9"), querystring.stringify({ a: [1, 2], b: "x y" }));
