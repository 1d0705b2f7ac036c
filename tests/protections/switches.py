"""Reads `switches.toml`, and finds the texts and tests that it names."""

import functools
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
SOURCES = ("executor_server", "runtimes")


@dataclass(frozen=True)
class Switch:
    name: str
    edits: list
    tests: list
    host: str = "native"


def tests_in(words):
    """Pairs of a file and a test, where a file's name stands before those of its tests."""
    pairs, file = [], None
    for word in words:
        if word.endswith(".py"):
            (path,) = (ROOT / "tests").rglob(word)
            file = str(path.relative_to(ROOT))
        else:
            pairs.append((file, word))
    return pairs


def load():
    rows = tomllib.loads((HERE / "switches.toml").read_text())["switch"]
    words = lambda text: re.findall(r"[\w./]+(?:\[[^]]*\])?", text)
    return [Switch(**row | {"tests": tests_in(words(row["tests"]))}) for row in rows]


@functools.cache
def _sources():
    paths = [path for folder in SOURCES for path in (ROOT / folder).rglob("*")]
    wanted = [path for path in paths if path.suffix in (".py", ".toml", ".lua", ".js", ".rb")]
    return {path.relative_to(ROOT): path.read_text() for path in wanted}


def edited_files(switch):
    """Their new content. An edit names no file, so that code can move."""
    edited = {}
    for old, new in switch.edits:
        places = [path for path, text in _sources().items() for _ in range(text.count(old))]
        assert len(places) == 1, f"{switch.name}: {old!r} must occur once, and is in {places}"
        edited[places[0]] = edited.get(places[0], _sources()[places[0]]).replace(old, new)
    return edited
