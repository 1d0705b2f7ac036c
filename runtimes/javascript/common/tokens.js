// Splits JavaScript or TypeScript into tokens. It never judges: V8 reports what is wrong.
const SPACE = /(?:\s+|\/\/.*|\/\*[^]*?\*\/|^#!.*)*/y;
const WORD = /#?(?:[\p{ID_Continue}$\u200c\u200d]|\\u\{?\w+\}?)+/uy;
const LITERAL = /\d[\w.]*|"(?:[^"\\\n]+|\\[^])*"?|'(?:[^'\\\n]+|\\[^])*'?/y;
const REGEX = /\/(?:[^/\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+\/\w*/y;
const TEMPLATE = /[`}](?:[^`\\$]+|\\[^]|\$(?!\{))*(?:`|\$\{)?/y;
const MARK = /\+\+|--|\.\.\.|=>|!==?|[^]/y;
const WANTS_OPERAND = new Set(`await case class const delete do else extends function in instanceof let new of return
  throw typeof var void yield`.split(/\s+/));
const CLOSERS = { "(": ")", "[": "]", "{": "}" };

// Each token has its `text`, `start` and `end`, and the `space` and comments before it. A pair of brackets is one
// token, whose `text` is the opening one and whose `inner` is the tokens between them; a template is like that too.
// `keyword` is the text of a word, unless it names a property.
function tokenize(source) {
  let [open, at] = [[{ inner: [] }], 0];
  function match(pattern) {
    pattern.lastIndex = at;
    const [text] = pattern.exec(source) ?? [""];
    at += text.length;
    return text;
  }
  for (let space = match(SPACE); at < source.length; space = match(SPACE)) {
    const [group, first] = [open.at(-1), source[at]];
    if (first === (group.text === "`" ? "}" : CLOSERS[group.text])) {
      if (!(group.text === "`" ? match(TEMPLATE) : match(MARK)).endsWith("${")) open.pop();
      group.end = at;
      continue;
    }
    const previous = group.inner.at(-1);
    const token = { text: first, start: at, space, onNewLine: /[\n\r\u2028\u2029]/.test(space) };
    if (first === "`" || first in CLOSERS) {
      const before = previous?.keyword === "await" ? group.inner.at(-2) : previous;
      Object.assign(token, { inner: [], endsValue: !(first === "(" && /^(if|for|while|with)$/.test(before?.keyword)) });
      if (first === "`" ? match(TEMPLATE).endsWith("${") : match(MARK)) open.push(token);
    } else {
      // After a block, a slash starts a regular expression: nobody divides an object.
      const mayBeRegex = !previous?.endsValue || previous.text === "{";
      const literal = match(LITERAL) || (mayBeRegex && match(REGEX));
      const word = !literal && match(WORD);
      token.text = literal || word || match(MARK);
      token.keyword = word && previous?.text !== "." ? word : undefined;
      const isPostfix = /^(\+\+|--|!)$/.test(token.text) && previous?.endsValue && !token.onNewLine;
      token.endsValue = Boolean(literal || isPostfix || (word && !WANTS_OPERAND.has(token.keyword)));
    }
    group.inner.push(Object.assign(token, { end: at }));
  }
  return open[0].inner;
}

/** Splits at these marks outside a type's `<>`. With ";", a line break can stand for one. */
function splitAt(tokens, ...marks) {
  let [parts, depth, inValue] = [[[]], 0, false];
  for (const token of tokens) {
    const follows = /^([|&:=?<,.]|=>|extends)$/.test(parts.at(-1).at(-1)?.text ?? ",");
    const startsLine = token.onNewLine && !follows && /^[^|&?:=.>{]/.test(token.text);
    const isMark = !depth && marks.includes(token.text);
    if (isMark || (!depth && startsLine && marks.includes(";"))) parts.push([]);
    if (!isMark) parts.at(-1).push(token);
    inValue = !isMark && (inValue || (token.text === "=" && !depth && !marks.includes(";")));
    if (!inValue) depth = Math.max(0, depth + (token.text === "<") - (token.text === ">"));
  }
  return parts.filter((part) => part.length);
}

module.exports = { tokenize, splitAt };
