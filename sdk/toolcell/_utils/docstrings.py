"""Reads a tool's description, and those of its parameters, from a docstring.

docstring-parser reads the entries. It gets them one at a time, because it rejects a whole docstring
for one irregular line, and adds any text after a Sphinx field to that field.
"""

import contextlib
import re
from collections.abc import Iterator

# Examples and notes above the first of these sections stay in the description, to help the model.
_END_OF_DESCRIPTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::\s*$|\n-{3,})|:(?:param|return))",
    re.M,
)
# A line, with its underline if it has one, and the lines that are indented below it.
_BLOCK = re.compile(r"^( *)(\S.*(?:\n *[-=]{3,} *$)?)((?:\n+\1 +\S.*)*)", re.M)
_TITLE = re.compile(r"\S:$|\n")
# A line with no colon or underline that still ends a section of indented entries.
_BARE_TITLE = re.compile(r"^[A-Z]\w+$|[Ee]xample")
_ARGUMENTS_TITLE = re.compile(
    r"(?!.*(?:ample|return|output))\W*(?:\w+ ){0,4}"
    r"(?:(?:kw)?arg(?:ument)?s?|param(?:eter)?s?|inputs?|options|optional|required)(?: \(.*\))?\W*",
    re.I,
)
# The signature has the types, and the library fails on one that contains a space or a colon.
_TYPE = re.compile(r"^(:param) [^:]+(?= \w+:)|^(\w+) \(.*?\)(?=:)")


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, from Google, NumPy or Sphinx style."""
    from docstring_parser import DocstringStyle, ParseError, parse

    parameters: dict[str, str] = {}
    for style, entry in _entries(re.sub(r"(?m)[ \r]+$", "", docstring)):
        with contextlib.suppress(ParseError):
            for each in parse(entry, DocstringStyle[style]).params:
                parameters.setdefault(each.arg_name, " ".join((each.description or "").split()))
    return _END_OF_DESCRIPTION.split(docstring, maxsplit=1)[0].strip(), parameters


def _entries(text: str, in_section: bool = False) -> Iterator[tuple[str, str]]:
    """Each entry of the arguments' sections, as a style's name and a docstring in that style."""
    title, indented = "", False  # The last section's title, and whether its entries are indented.
    for _, line, below in _BLOCK.findall(text):
        line = _TYPE.sub(r"\1\2", line)
        in_arguments = in_section or _ARGUMENTS_TITLE.fullmatch(title)
        is_entry = in_arguments and not indented and re.match(r"[*\\]*[a-z_]\w*( ?[:,]|$)", line)
        if line.startswith(":param"):
            yield "REST", f"\n{line}{below}"
        elif _ARGUMENTS_TITLE.fullmatch(line) and not is_entry:
            title, indented = line, bool(below) and not in_section
            yield from _entries(below, in_section=True)
        elif in_section or (is_entry and "\n" not in title and re.match(r"\w+: ", line)):
            yield "GOOGLE", f"\nArgs:\n {line}" + below.replace("\n", "\n ")
        elif not is_entry and (_TITLE.search(line) or (indented and _BARE_TITLE.search(line))):
            title = line
            if "example" not in line.lower():  # Sphinx fields need no title of their own.
                yield from (each for each in _entries(below) if each[0] == "REST")
        elif not indented and (in_arguments or (not title and re.match(r"[a-z_]\w*( :|$)", line))):
            yield "NUMPYDOC", f"Parameters\n----------\n{line}{below}"
        elif in_arguments or not title:  # Prose, or a wrapped line that lost its indentation.
            yield from _entries(below, in_section=bool(in_arguments))
