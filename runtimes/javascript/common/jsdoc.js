// What the JSDoc comment on a tool's entry point, or at the top of its file, says about it.
const COMMENT = String.raw`/\*\*(?!/)((?:[^*]|\*(?!/))*)\*/`;
const AT_TOP = new RegExp(String.raw`^(?:#!.*\n|\s|//.*\n|["']use strict["'];?)*${COMMENT}`);
const ABOUT_FILE = /@(file|fileoverview|overview|module)\b/;
const DESCRIBING_TAG = /^(?:desc|description|summary|file|(?:file)?overview)\s(.*)/s;
const TYPE = String.raw`\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}`;
const NAME = String.raw`(\[)?([\p{IDC}$]+(?:(?:\[\])?\.[\p{IDC}$]+)*)(?:(?:\s*=.*?)?\](?=\s|$))?`;
const DECLARATION = /^[ \t]*\n?[ \t]*(export |async )*(function|class|interface|type|enum|const|let|var)\b/;
const unstar = (comment) => comment.replace(/^[ \t]*\*+ ?/gm, "");

/** The prose before the first tag, or else that of a tag that describes. */
function prose(comment) {
  const [first, ...tags] = unstar(comment).replace(/\*+$/, "").split(/(?:^|\s)@(?=[a-z]+(?:\s|$))/i);
  const found = first.trim() || tags.map((tag) => DESCRIBING_TAG.exec(tag)).find(Boolean)?.[1].trim();
  return found?.replace(/\{@link\w*\s+([^}]*)\}/g, "$1") || undefined;
}

/** The ways to define a function of this name, the surest first. */
function definitions(name) {
  if (name === "default") return [String.raw`^${COMMENT}\s*(export\s+default\b|module\.exports\s*=)`];
  const word = `${RegExp.escape(name)}(?![\\w$])`;
  const declared = String.raw`((export|default|async)\s+)*(function[\s*]+|(const|let|var)\s+)`;
  const atTopLevel = String.raw`^${COMMENT}\s*(${declared}|(module\.)?exports\.)${word}`;
  return [atTopLevel, String.raw`${COMMENT}\s*(${declared}${word}|(async\s+)?${word}\s*[(:])`];
}

/** The comments that may be on the function with these names, the surest first. */
function commentsOn(source, names) {
  const patterns = source.includes("/**") ? names.filter(Boolean).map(String).flatMap(definitions) : [];
  return patterns.map((pattern) => new RegExp(pattern, "m").exec(source)?.[1]).filter(Boolean);
}

/** The `name`, `type`, `description` and `optional` of each of a comment's tags of this kind. */
function tagsIn(comment, kind) {
  if (!comment) return [];
  const tag = String.raw`@${kind}\s+(?:${TYPE}\s+)?${NAME}(?:\s+-)?([^]*?)(?=\s@\w|$)`;
  return [...unstar(comment).matchAll(new RegExp(tag, "gu"))].map(([, type = "", bracket, name, said]) => {
    const description = said.replace(/\s+/g, " ").trim() || undefined;
    return { name, type: type.replace(/=$/, ""), description, optional: !!bracket || /=$|\|\s*undefined/.test(type) };
  });
}

const parameterTags = (source, names) => tagsIn(commentsOn(source, names)[0] ?? "", "param");
const returnType = (source, names) =>
  new RegExp(String.raw`@returns?\s*${TYPE}`).exec(unstar(commentsOn(source, names)[0] ?? ""))?.[1] ?? "";

function describe(source, names) {
  const [own, top] = [commentsOn(source, names).map(prose).find(Boolean), AT_TOP.exec(source)];
  if (own || !top) return own;
  // A comment that sits right on another declaration is about that one.
  const rest = source.slice(top[0].length);
  const isAttached = DECLARATION.test(rest) && !/^.*\n?.*\brequire\(/.test(rest);
  return isAttached && !ABOUT_FILE.test(top[1]) ? undefined : prose(top[1]);
}

module.exports = { describe, parameterTags, prose, returnType, tagsIn };
