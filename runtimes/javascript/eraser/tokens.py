"""Splits a source into tokens, and keeps the parser's place among them and its changes to them."""

import re

END = "\0"
NAME_START = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$")
LITERAL_START = frozenset("0123456789\"'")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# With the words that only strict code or Deno's parser refuses as names.
RESERVED = words("""arguments async await break case catch class const continue debugger default
    delete do else enum eval export extends false finally for function if implements import in
    instanceof interface let new null package private protected public return static super switch
    this throw true try typeof var void while with yield""")
_BEFORE_REGEX = words("( [ { , ; : ? = => && || ?? ! == === != !== + ... return case")

_DIGITS = r"\d+(?:_\d+)*"
_ESCAPE = r"\\(?:[^\d]|0(?!\d))"  # Deno refuses octal escapes, and V8 does not.
_PATTERN = rf"""
    ( [ \n\t]* (?: (?: //[^\n]* | /\*.*?\*/ ) [ \n\t]* )* )
    ( [A-Za-z_$][\w$]* | [(),;:\[\]~BRACES] | \.\.\. | \.(?!\d) | => | [=!]=?=? | >=?
    | "[^"\\\n]*(?:{_ESCAPE}[^"\\\n]*)*" | '[^'\\\n]*(?:{_ESCAPE}[^'\\\n]*)*'
    | (?: (?: 0x[\da-fA-F]+ | 0b[01]+ | 0o[0-7]+ | (?!0[\d_]){_DIGITS} ) n?
        | (?: (?!0[\d_]){_DIGITS} (?:\.\d+)? | \.\d+ ) (?:[eE][-+]?\d+)? ) (?![\w$]|\.\d)
    | \+\+ | -- | \?\.(?!\d) | (?: \*\*? | <<? | &&? | \|\|? | \?\? | [-+%^] ) =? | \?
    | \#[A-Za-z_$][\w$]* | .+ )
"""
# Each takes all that is left as its last token, once it meets something that depends on context.
_outside_templates, _inside_templates = (
    re.compile(_PATTERN.replace("BRACES", braces), re.ASCII | re.DOTALL | re.VERBOSE).findall
    for braces in ("{}", "")
)
_template = re.compile(r".(?:[^`\\$]|\\.|\$(?!\{))*(?:`|\$\{)", re.DOTALL).match
_regex = re.compile(r"/(?:[^/\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/[a-z]*").match
_division = re.compile(r"/(?!\*)=?").match
_any_mark = re.compile(r"[{}\0]").match


class Unsure(Exception):
    """The source is wrong, or beyond the eraser."""


def tokenize(source: str) -> list[tuple[str, str]]:
    """Each token's text, after the space and comments before it. `>>` is two tokens.

    A slash is a guess. The parser gives up if it finds a division where a value belongs, or a
    regular expression after one.
    """
    if any(odd in source for odd in (END, "\r", "\u2028", "\u2029", "<!--")):
        raise Unsure
    source = f"{'//' + source[2:] if source.startswith('#!') else source}\n{END}"
    tokens: list[tuple[str, str]] = []
    opened: list[str] = []  # The templates that are open, and the braces within them.
    at = 0
    while at < len(source):
        tokens += (_inside_templates if opened else _outside_templates)(source, at)
        space, rest = tokens.pop()
        at, first = len(source) - len(rest), rest[0]
        closed = opened.pop() if first == "}" else ""
        if first == "/":
            before = tokens[-1][1] if tokens else ";"
            if before == "!" and len(tokens) > 1 and tokens[-2][1] not in _BEFORE_REGEX:
                before = ")"  # As in `total! / 2`.
            is_regex = before in _BEFORE_REGEX or before.endswith("${")
            found = _regex(rest) if is_regex and rest[1] != "*" else _division(rest)
        else:
            found = _template(rest) if first == "`" or closed == "`" else _any_mark(rest)
        if not found:
            raise Unsure
        if found[0].endswith("{"):
            opened.append("{" if first == "{" else "`")
        tokens.append((space, found[0]))
        at += found.end()
    return tokens


class Tokens:
    def __init__(self, source: str) -> None:
        self.spaces: tuple[str, ...]
        self.spaces, texts = zip(*tokenize(source), strict=True)
        self.output: list[str] = list(texts)
        self.texts: tuple[str, ...] = (*texts, END, END, END)  # Looking ahead needs no check.
        self.at = 0

    def result(self) -> str:
        parts = [""] * (2 * len(self.output))
        parts[::2], parts[1::2] = self.spaces, self.output
        return "".join(parts[:-1])

    def take(self, text: str) -> bool:
        if self.texts[self.at] != text:
            return False
        self.at += 1
        return True

    def expect(self, text: str) -> None:
        if self.texts[self.at] != text:
            raise Unsure
        self.at += 1

    def name(self) -> str:
        text = self.texts[self.at]
        if text[0] not in NAME_START or text in RESERVED:
            raise Unsure
        self.at += 1
        return text

    def starts_line(self, at: int) -> bool:
        return at >= len(self.spaces) or "\n" in self.spaces[at]

    def after_brackets(self, at: int) -> int:
        """The place after the bracket that closes the round one at `at`."""
        try:
            end = self.texts.index(")", at) + 1
            depth = self.texts[at:end].count("(") - 1
            while depth:
                at, end = end, self.texts.index(")", end) + 1
                depth += self.texts[at:end].count("(") - 1
        except ValueError:
            raise Unsure from None
        return end

    def blank(self, start: int) -> None:
        """Erase from `start` up to the current token. Comments and line breaks stay."""
        output, texts = self.output, self.texts
        for at in range(start, self.at):
            output[at] = " " * len(texts[at])

    def blank_statement(self, start: int) -> None:
        """The semicolon keeps what comes before from running into what comes after."""
        self.blank(start)
        self.output[start] = ";" + self.output[start][1:]

    def end_statement(self) -> None:
        at = self.at
        if self.texts[at] == ";":
            self.at += 1
        elif self.texts[at] != "}" and "\n" not in self.spaces[at]:
            raise Unsure
        elif self.output[at - 1][-1] == " ":  # It ended with a type, which nothing could continue.
            self.output[at - 1] = ";" + self.output[at - 1][1:]
