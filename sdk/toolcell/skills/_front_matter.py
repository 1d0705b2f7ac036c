"""A skill's Markdown file."""

import re
from typing import Any

from .._formats.settings import parse
from .._formats.text import Unreadable
from .._shared.suggestions import nearest

_TEXTS = ("name", "description", "context_strategy", "version", "author")
_LISTS = ("tools", "categories")
_FRONT_MATTER = re.compile(r"(?ms)\A(\s*)---[ \t]*(\n.*?)^(?:---|\.\.\.)[ \t]*$")


def read_fields(text: str) -> dict[str, Any]:
    """The arguments of a Skill. Keys that other programs use go into its metadata."""
    if not (found := _FRONT_MATTER.match(text)):
        if text.lstrip().startswith("---"):
            raise Unreadable("its front matter does not end. Add a line of ---")
        raise Unreadable(
            "it has no front matter. Begin it with a line of ---, the name and description, "
            "and another line of ---"
        )
    # Pad with the blank lines above it, so that an error's line number matches the file.
    front = parse("\n" * found[1].count("\n") + found[2], "yaml")
    body = "\n".join(line.rstrip() for line in text[found.end() :].split("\n"))
    fields: dict[str, Any] = {"instructions": body.strip("\n"), "metadata": {}}
    for written, value in front.items():
        key = re.sub(r"[\s-]+|(?<=[a-z])(?=[A-Z])", "_", str(written).strip()).lower()
        key = {"category": "categories"}.get(key, key)
        if key in _TEXTS + _LISTS and key in fields:
            raise Unreadable(f'the key "{key}" is there twice')
        if key in _LISTS:
            fields[key] = _as_list(key, value)
        elif key in _TEXTS:
            if not isinstance(value, str | None):
                raise Unreadable(f"{key} must be text. Put it in quotes")
            fields[key] = " ".join((value or "").split())
        elif near := nearest(key, _TEXTS + _LISTS, cutoff=0.8):
            raise Unreadable(f'there is no key "{written}". Write "{near[0]}"')
        else:
            fields["metadata"][written] = value
    return fields


def _as_list(key: str, value: Any) -> tuple[str, ...]:
    items = re.split("[,;]", value) if isinstance(value, str) else value or []
    if not isinstance(items, list) or not all(isinstance(each, str) for each in items):
        raise Unreadable(f"{key} must be a list of names")
    return tuple(filter(None, map(str.strip, items)))
