// Nothing can break into JavaScript that Deno is running. So a step's code gets checks of a flag (see stops.js): in
// each loop, `catch` and function that calls itself. Every line stays where it was.
const { tokenize } = require("../common/tokens.js");
const { edited, parses } = require("./rewrite.js");

const CHECK = "toolcell$flag[0]&&toolcell$check()";
// A loop that awaits may wake in a later step, when the flag is down again.
const WAKING = "toolcell$check()";
const ADDED = /if\(toolcell\$[^;]*;else |toolcell\$(flag\[0\]&&toolcell\$)?check\(\)(,|;|\?0:)/g;

const mentions = (tokens, word) => tokens.some((it) => it.text === word || (it.inner && mentions(it.inner, word)));

/** The tokens from `at` to the end of their statement, roughly. */
function bodyAt(tokens, at) {
  let end = at + 1;
  if (tokens[at]?.text !== "{") while (tokens[end] && tokens[end].text !== ";" && !tokens[end].onNewLine) end++;
  return tokens.slice(at, end);
}

/** Adds `[place, text]` to `found` for each check. */
function find(tokens, found) {
  // A block that begins with "use strict" must go on doing so.
  const inBlock = (block) => /^["']/.test(block.inner[0]?.text) || found.push([block.start + 1, `${CHECK};`]);
  tokens.forEach((token, at) => {
    const [next, second, third] = [tokens[at + 1], tokens[at + 2], tokens[at + 3]];
    if (token.inner) find(token.inner, found);
    else if (token.keyword === "while" || token.keyword === "for") {
      const head = next?.keyword === "await" ? second : next;
      if (head?.text !== "(") return;
      const check = mentions([next, ...bodyAt(tokens, at + 2), tokens[at - 1] ?? next], "await") ? WAKING : CHECK;
      found.push(token.keyword === "for" ? [head.end, `if(${check});else `] : [head.start + 1, `${check},`]);
    } else if (token.keyword === "catch") {
      const block = next?.text === "(" ? second : next;
      if (block?.text === "{" && tokens[at - 2]?.keyword === "try") inBlock(block);
    } else if (token.keyword && next?.text === "(" && second?.text === "{") {
      // A function or a method, or else a block of another kind.
      if (/^(if|switch|with)$/.test(token.keyword) || tokens[at - 1]?.keyword === "extends") return;
      const name = token.keyword === "function" ? tokens[at - 2]?.keyword : token.keyword; // As in `f = function`.
      if (mentions(second.inner, name)) inBlock(second);
    } else if (token.keyword && next?.text === "=" && third?.text === "=>") {
      const body = bodyAt(tokens, at + 4);
      if (!mentions(body, token.keyword)) return;
      if (body[0].text === "{") inBlock(body[0]);
      else found.push([body[0].start, `${CHECK}?0:`]);
    }
  });
  return found;
}

function withChecks(script) {
  const found = find(tokenize(script), []);
  if (!found.length) return script;
  const checked = edited(script, found.map(([place, text]) => [place, place, text]));
  // It may have a mistake of its own, or a method named `while`.
  return parses(checked) ? checked : script;
}

// A function's text may be shown, or sent to a worker.
const { toString } = Function.prototype;
Function.prototype.toString = { toString() { return toString.call(this).replace(ADDED, ""); } }.toString;

module.exports = { withChecks };
