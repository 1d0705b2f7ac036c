import * as cheerio from "cheerio";

const $ = cheerio.load("<ul><li class=a>One &amp; two<li><a href='/b'>Three</a></ul>");
console.log($("li").map((_, item) => $(item).text()).get(), $("a").attr("href"), $.html("li.a"));
