"""TOML, JSON and YAML that a person wrote. No message quotes a value, which may be a secret."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from .._shared.text import unfenced
from .._utils.extras import require
from .text import Unreadable, decode

MAX_BYTES = 2**20
MAX_NODES = 20_000
_LINE_START = re.compile(r"(?m)^[ \xa0-]*+(?:[\w-]+:[ \xa0]+)?")
_CURLY = re.compile(r"(?m)(?:^|[=:\[,])[ \t]*[“”„‘]")


def read_small(path: Path) -> str:
    try:
        if path.exists() and not path.is_file():
            raise Unreadable("it is not a regular file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from None
    if len(data) > MAX_BYTES:
        raise Unreadable("it is larger than 1 MiB")
    if not (text := unfenced(decode(data), keep_line_numbers=True)).strip():
        raise Unreadable("it is empty")
    return text


def parse(text: str, kind: str) -> dict[str, Any]:
    """`kind` is toml, json or yaml."""
    parsers: dict[str, Any] = {"toml": tomllib.loads, "json": _json, "yaml": _yaml}
    try:
        value = parsers[kind](text)
    except RecursionError:
        raise Unreadable("it is nested too deeply") from None
    except ValueError as error:
        raise Unreadable(f"it is not valid {kind.upper()}: {error}{_hint(text)}") from None
    if not isinstance(value, dict | None):
        raise Unreadable(f"it must hold keys with values{_hint(text)}")
    return value or {}


def _hint(text: str) -> str:
    if _CURLY.search(text):
        return ". It has curly quotes: use straight ones"
    if "\xa0" in text:
        return ". It has no-break spaces: use plain ones"
    if re.search(r"(?m)^\s*//|,\s*[}\]]", text) and text.lstrip().startswith(("{", "/")):
        return ". JSON allows no comments, and no comma after the last item"
    if re.search(r'=\s*"[A-Za-z]:\\\w', text):
        return ". Put a Windows path in single quotes"
    return ""


def _json(text: str) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        made: dict[str, Any] = {}
        for key, value in pairs:
            if key in made:
                raise ValueError(f'the key "{key}" is there twice')
            made[key] = value
        return made

    return json.loads(text, object_pairs_hook=unique)


def _yaml(text: str) -> Any:
    """Scalars stay text, so that version 1.10 is not 1.1, and the language "no" is not false."""
    yaml = require("yaml", "yaml", "reading YAML")
    # Text from a web page has no-break spaces, which YAML would take for part of a key.
    text = _LINE_START.sub(lambda found: found[0].replace("\xa0", " "), text)
    try:
        loader = yaml.SafeLoader(text)
        loader.yaml_implicit_resolvers = {
            first: [each for each in resolvers if each[0].endswith((":null", ":merge"))]
            for first, resolvers in loader.yaml_implicit_resolvers.items()
        }
        if (root := loader.get_single_node()) is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        problem = str(error.problem)
        if "mapping values" in problem:
            problem = 'a value that holds ": " needs quotes, or the indentation is wrong,'
        elif "\\t" in problem:
            problem = "there is a tab, where YAML wants spaces,"
        elif re.search("alias|tag", problem):
            problem = "a value that begins with * or ! needs quotes"
        raise ValueError(f"{problem} at line {error.problem_mark.line + 1}") from None
    except yaml.YAMLError:
        raise ValueError("it holds a control character") from None


def _check_nodes(root: Any) -> None:
    pending, count = [root], 0
    while pending:
        node = pending.pop()
        if node.id == "scalar":
            continue
        if (count := count + len(node.value)) > MAX_NODES:
            raise Unreadable(f"it expands to more than {MAX_NODES:,} values. Use fewer aliases")
        if node.id == "sequence":
            pending += node.value
            continue
        keys = set()
        for key, value in node.value:
            if key.id != "scalar" or key.value in keys:
                what = (
                    f'the key "{key.value}" is there twice'
                    if key.id == "scalar"
                    else "a key is not text"
                )
                raise ValueError(f"{what}, at line {key.start_mark.line + 1}")
            keys.add(key.value)
            pending.append(value)
