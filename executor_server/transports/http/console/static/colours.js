// Colours comments, strings, numbers and common keywords. It is only a guess at each language.

import { element } from "./dom.js";

const MAX_LENGTH = 100_000;
const MAX_LINE = 1000;
const KEYWORDS = `and as async await begin break case catch class const continue def do done elif else elseif elsif end
  except export extends fi final finally for foreach from function if import in interface lambda let local new not or
  private public raise require rescue return then throw try type unless var while with yield`.split(/\s+/).join("|");
const STRING = String.raw`"(?:[^"\\\n]|\\.){0,${MAX_LINE}}"`;
const NUMBER = String.raw`\b(?:\d[\w.]*|true|false|null|True|False|None|nil)\b`;
const JSON_TOKENS = new RegExp(`(?<key>${STRING}(?=:))|(?<string>${STRING})|(?<number>${NUMBER})`, "g");
const COMMENTS = [
  [/(^|\.)(python|py|ruby|rb|shell|sh|perl|pl|toml|ya?ml)$/, "#"],
  [/(^|\.)(javascript|typescript|[cm]?[jt]s|php|c)$/, String.raw`//|/\*|^\s*\*`],
  [/(^|\.)(lua|sql)$/, "--"],
];

function colour(node, tokens, longest) {
  const text = node.textContent;
  if (text.length > longest) return node;
  const parts = document.createDocumentFragment();
  let end = 0;
  for (const match of text.matchAll(tokens)) {
    const className = Object.keys(match.groups).find((kind) => match.groups[kind]);
    parts.append(text.slice(end, match.index), element("span", { className: `token-${className}` }, match[0]));
    end = match.index + match[0].length;
  }
  node.replaceChildren(parts, text.slice(end));
  return node;
}

export const colourJson = (node) => colour(node, JSON_TOKENS, MAX_LENGTH);

export function colourListing(listing) {
  const comment = COMMENTS.find(([names]) => names.test(listing.dataset.language))?.[1];
  if (!comment || listing.textContent.length > MAX_LENGTH) return;
  const tokens = new RegExp(
    String.raw`(?<comment>(?<!\S)(?:${comment}).*)|(?<string>${STRING}|(?<!\w)'[^']*')|(?<number>${NUMBER})|(?<![.$])\b(?<key>${KEYWORDS})\b`,
    "g",
  );
  for (const line of listing.querySelectorAll("code")) colour(line, tokens, MAX_LINE);
}
