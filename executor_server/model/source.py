"""Undoes what editors and chat windows add to source code. Every line keeps its number."""

import re

from toolcell._shared.text import unfenced

from .runtime import Runtime

_BACKTICKS = re.compile(r"\s*+(`++)(?!`)")


def clean_source(source: str, runtime: Runtime, *, step: bool = False) -> bytes:
    """Without a BOM, CRLF, a Markdown fence or backticks, and indentation of the whole."""
    source = source.removeprefix("\ufeff").replace("\r\n", "\n")
    if "\n" not in source:
        source = source.replace("\r", "\n")
    # In a session, text in backticks may be there for its value, whatever it looks like.
    unquote = runtime.unquote is True if step else runtime.unquote
    source = _unquoted(unfenced(source).removeprefix("\ufeff"), unquote)
    if runtime.dedent is True:
        source = _without_margin(source)
    elif _applies(runtime.dedent, source):
        # Here a line in the first column shows that the author knew where it has to be.
        source = source if re.search(r"(?m)^\S", source) else _without_margin(source)
    return source.encode()


def _applies(rule: bool | tuple[str, ...], source: str) -> bool:
    return rule if isinstance(rule, bool) else any(sign in source for sign in rule)


def _unquoted(source: str, rule: bool | tuple[str, ...]) -> str:
    opening = _BACKTICKS.match(source)
    if not opening or not (rest := source[opening.end() :].rstrip()).endswith(marks := opening[1]):
        return source
    code = rest.removesuffix(marks)
    # In several languages, text in single backticks is a program already.
    if marks in code or (marks == "`" and not _applies(rule, code)):
        return source
    return source[: opening.start(1)] + code


def _without_margin(source: str) -> str:
    """Removes the first statement's margin from every line that has it.

    `textwrap.dedent` would do nothing if a line of a string or a comment is indented less.
    """
    first = re.search(r"^([ \t]*+)[^#\s]", source, re.M)
    return re.sub(f"(?m)^{first[1]}", "", source) if first and first[1] else source
