"""The programs of programs.toml, with source that is new on every call."""

import itertools
import random
import tomllib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

_TEXTS = tomllib.loads(Path(__file__).with_name("programs.toml").read_text())
_PRINT = {"python": "print", "ruby": "puts"}


class Program(NamedTuple):
    language: str
    source: str
    prints: str

    def renewed(self) -> "Program":
        """It also prints a word that no other call has, so no cache can have it or its answer."""
        word = uuid.uuid4().hex
        last = f'{_PRINT.get(self.language, "console.log")}("{word}")\n'
        return Program(self.language, self.source + last, f"{self.prints}{word}\n")


class Workload(NamedTuple):
    """`samples` between them use every library that `variants` do."""

    title: str
    samples: list[Program]
    variants: list[Program]
    sent_as: Literal["run", "batch", "session"] = "run"

    def stream(self) -> Iterator[Program]:
        return map(Program.renewed, itertools.cycle(self.variants))


def _single(title: str, key: str, language: str = "python") -> Workload:
    programs = [Program(language, **_TEXTS[key])]
    return Workload(title, programs, programs)


def _standard() -> Workload:
    def join(parts: tuple[dict[str, str], ...]) -> Program:
        source = "\n".join(part["source"] for part in parts)
        return Program("python", source, "".join(part["prints"] for part in parts))

    parts = _TEXTS["standard"]
    variants = list(map(join, itertools.combinations(parts, 3)))
    random.Random(0).shuffle(variants)
    samples = [join(parts[n : n + 3]) for n in range(0, len(parts), 3)]
    return Workload("Python, standard modules", samples, variants)


_EXERCISES = [Program("python", each["source"], "") for each in _TEXTS["exercises"]]

BATCH_SIZE = 50

PLAIN = _single("Python, no import", "plain")
STANDARD = _standard()
NUMPY = _single("numpy", "numpy")
PANDAS = _single("pandas", "pandas")
CHART = _single("A matplotlib chart", "chart")
JAVASCRIPT = _single("JavaScript", "javascript", "javascript")
TYPESCRIPT = _single("TypeScript", "typescript", "typescript")
BATCH = Workload(f"A batch of {BATCH_SIZE} exercises", _EXERCISES, _EXERCISES, "batch")
SESSION = _single("A new session, pandas", "session")._replace(sent_as="session")
RUBY = _single("Ruby, usual libraries", "ruby", "ruby")
