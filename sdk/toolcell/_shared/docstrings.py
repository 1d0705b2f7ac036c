"""Reads a tool's description, and those of its parameters, from a docstring."""

import contextlib
import re

# Examples and notes above the first of these sections stay in the description, to help the model.
_END_OF_DESCRIPTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::\s*$|\n-{3,})|:(?:param|return))",
    re.M,
)
_GOOGLE_TITLES = ("Args", "args", "Arguments", "Parameters", "Params", "Keyword Args", "Inputs")
# A Sphinx field without its type, since the library fails on one such as `dict[str, int]`.
_SPHINX_FIELD = re.compile(r"^ *:param (?:[^:\n]+ )?(\w+:.*(?:\n +[^\s:].*)*)", re.M)
# The library needs a hanging indent on a wrapped line, which it otherwise takes for an entry.
_WRAPPED_LINE = re.compile(r"^( +)([^\s:][^:\n]*)$", re.M)


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and each parameter's, from Google, NumPy or Sphinx style."""
    from docstring_parser import ParseError, google, numpydoc, rest

    # The library rejects a docstring for one irregular section, so it reads only the arguments'.
    sections = [google.Section(t, "param", google.SectionType.MULTIPLE) for t in _GOOGLE_TITLES]
    fields = "".join(f"\n:param {field}" for field in _SPHINX_FIELD.findall(docstring))
    found = numpydoc.parse(docstring).params + rest.parse(fields).params
    with contextlib.suppress(ParseError):
        text = _WRAPPED_LINE.sub(r"\1    \2", f"\n{docstring}")
        found += google.GoogleParser(sections).parse(text).params
    parameters = {
        each.arg_name: " ".join((each.description or "").split())
        for each in reversed(found)  # An example further down may repeat a name.
        if each.args[0] in ("param", "other_param")
    }
    return _END_OF_DESCRIPTION.split(docstring, maxsplit=1)[0].strip(), parameters
