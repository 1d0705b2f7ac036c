// Turns a session's step into a script whose declarations are global variables, which unlike `let`, `const` and
// `class` can be declared again in any way. Every line stays where it was.
const { engine } = require("../common/source.js");
const { tokenize, splitAt } = require("../common/tokens.js");

const ENDS_WITH_BLOCK = /^(\{|if|else|for|while|with|do|try|catch|finally|switch|function|class)$/;
const isString = (token) => /^["']/.test(token?.text);

function kindOf([first, next]) {
  if (first.text === "async" && next?.text === "function") return "function";
  if (first.text === "import" && /^[(.]$/.test(next?.text)) return "expression";
  const isDeclaration = /^(var|let|const|import|export|throw|;)$/.test(first.text) || next?.text === ":";
  return isDeclaration || ENDS_WITH_BLOCK.test(first.text) ? first.text : "expression";
}

/** The top-level statements, each a list of tokens. `export` and `else` begin statements too. */
function statementsOf(source) {
  const statements = [[]];
  for (const token of tokenize(source)) {
    const tokens = statements.at(-1);
    const [kind, last] = tokens.length ? [kindOf(tokens), tokens.at(-1)] : [];
    const wantsBody = tokens.findLast((it) => /^(function|class|\{)$/.test(it.keyword ?? it.text))?.keyword;
    const wantsMore = /^(import|export)$/.test(kind) && (/^(from|with)$/.test(token.text) || last.text === "from");
    const beginsAnew = (token.keyword ? /^(?!(in|instanceof)$)/ : /^(["'\d{~@]|\+\+|--|!$)/).test(token.text);
    const isDeclared = last?.text === "default" || (last?.text === "export" && !/^(\{|\*|default)$/.test(token.text));
    const isExported = kind === "export" && tokens.length < 3 && isDeclared;
    const endsDo = kind === "while" && tokens.length === 2 && statements.at(-2)?.[0].text === "do";
    const endsBlock = last?.text === "{" && ENDS_WITH_BLOCK.test(kind);
    if (last?.text === ";" || isExported || endsDo || endsBlock) statements.push([]);
    else if (token.onNewLine && last?.endsValue && beginsAnew && !wantsBody && !wantsMore) statements.push([]);
    statements.at(-1).push(token);
  }
  return statements.filter((tokens) => tokens.length && tokens[0].text !== ";");
}

/** Each import's `specifier`, and its `bindings`: `[local, exported]`, or `[local]` for the namespace. */
function importsOf(source) {
  const isOfTypes = ([, second, third]) => second?.text === "type" && !/^(,|from)$/.test(third?.text);
  return statementsOf(source).filter((it) => kindOf(it) === "import" && !isOfTypes(it)).flatMap((tokens) => {
    const name = tokens[2]?.text === "=" ? tokens[4]?.inner?.[0] : tokens.find(isString);
    const clauses = tokens[2]?.text === "=" ? [[tokens[1]]] : splitAt(tokens.slice(1, tokens.indexOf(name) - 1), ",");
    const bindings = clauses.flatMap(([first, , alias]) => {
      if (first.text !== "{") return [first.text === "*" ? [alias?.text] : [first.text, "default"]];
      // `a` and `a as b` are values. With TypeScript's `type` in front, the count is even.
      const values = splitAt(first.inner, ",").filter((words) => words.length % 2);
      return values.map((words) => [words.at(-1).text, words[0].text.replace(/["']/g, "")]);
    });
    const line = source.slice(0, tokens[0].start).split("\n").length;
    const onlyTypes = !bindings.length && tokens[1]?.inner?.length;
    return isString(name) && !onlyTypes ? [{ specifier: name.text.slice(1, -1), bindings, line }] : [];
  });
}

/** `[start, end, replacement]` for each change to a statement. */
function edits(source, tokens, isExported) {
  const [kind, { start, end: firstEnd }, name, { end }] = [kindOf(tokens), tokens[0], tokens[1], tokens.at(-1)];
  // An import with no module's name stays, for V8 to refuse.
  if (kind === "export" || (kind === "import" && tokens.some((it) => isString(it) || it.text === "="))) {
    return [[start, end, `;${source.slice(start + 1, end).replace(/./g, " ")}`]];
  }
  if (kind === "const" || (kind === "let" && (name?.keyword || name?.inner))) {
    // `var a` would keep the value of an earlier `a`.
    const unset = splitAt(tokens.slice(1), ",", ";").filter((it) => kind === "let" && it.length === 1);
    return [[start, firstEnd, "var".padEnd(kind.length)], ...unset.map(([it]) => [it.end, it.end, "=void 0"])];
  }
  const isNamedClass = kind === "class" && name?.keyword && name.text !== "extends";
  if (isNamedClass) return [[start, start, `var ${name.text}=`], [end, end, ";"]];
  const isAnonymous = kind === "class" || (kind === "function" && /^(function|\*)$/.test(tokens.at(-3)?.text));
  return isExported && isAnonymous ? [[start, start, "void "], [end, end, ";"]] : [];
}

/** Makes the `[start, end, replacement]` changes. */
function edited(source, changes) {
  let [script, done] = ["", 0];
  changes.sort(([a], [b]) => a - b);
  for (const [from, to, replacement] of changes) [script, done] = [script + source.slice(done, from) + replacement, to];
  return script + source.slice(done);
}

function parses(script) {
  try {
    return Boolean(engine.compileFunction(`async () => {${script}\n}`, "", []));
  } catch {
    return false;
  }
}

/** Returns the `script`, and whether it `hasValue`. If it `isBoxed`, it gives that value in an array. */
function rewrite(source, isCompiled) {
  const statements = statementsOf(source);
  const isExported = (at) => /^(export|default)$/.test(statements[at - 1]?.at(-1).keyword);
  const changes = statements.flatMap((tokens, at) => edits(source, tokens, isExported(at)));
  // TypeScript's compiler puts declarations of its own at the end.
  const isAdded = (tokens) => isCompiled && tokens[0].text === "var" && !tokens.some(({ text }) => text === "=");
  const lastAt = statements.findLastIndex((tokens) => tokens[0].text !== "export" && !isAdded(tokens));
  const last = statements[lastAt];
  let hasValue = last && kindOf(last) === "expression";
  try {
    // As in a browser's console, braces at the end are an object if they can be.
    const [{ text, start, end }] = last;
    hasValue ||= text === "{" && engine.compileFunction(`async () => (${source.slice(start, end)})`, "", []);
  } catch {}
  hasValue &&= !isExported(lastAt);
  // The inspector would copy a string many times over to describe it, but not one in an array.
  const end = hasValue && last.findLast(({ text }) => text !== ";").end;
  const box = hasValue ? [[last[0].start, last[0].start, ";[("], [end, end, ")]"]] : [];
  const plain = edited(source, hasValue && last[0].text === "{" ? [...changes, ...box] : changes);
  const script = hasValue ? edited(source, [...changes, ...box]) : `${plain}\n;[]`;
  const isBoxed = parses(plain) && parses(script);
  return { script: isBoxed ? script : plain, hasValue, isBoxed };
}

module.exports = { rewrite, importsOf, edited, parses };
