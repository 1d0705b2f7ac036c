"""A run's findings, as Markdown that also reads well in a terminal, and as JSON."""

import dataclasses
import json
import math
import os
import platform
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from crowd import cores
from findings import Finding, Gap, Table, Target, Value

_FORMAT = 1
# The tables that the docs show, by title. A run prints all the others too.
_PAGE_TABLES = (
    "Real programs",
    "Real programs, back to back",
    "Under load",
    "Grading",
    "Languages",
    "JavaScript engines",
    "Peers",
    "Sessions",
    "Restoring a session",
    "Many sessions",
    "Setup",
    "History",
    "Clients",
    "Payloads",
    "CPU time per call",
    "An idle warm cell",
    "Back ends",
)
_FIGURES = re.compile(r"(?<=<!-- figures: start -->\n).*(?=<!-- figures: end -->)", re.DOTALL)
_BLOCK = re.compile(r"<!-- section: (\w+) -->\n(.*?)(?=<!-- section: |\Z)", re.DOTALL)


@dataclass
class Report:
    machine: str
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        match finding:
            case Table():
                self.tables.append(finding)
            case Target():
                self.targets.append(finding)
            case Gap():
                self.gaps.append(finding)

    def summary(self) -> Table:
        rows: list[list[Value]] = [
            [target.measure, _figure(target), _bound(target), "met" if target.met else "MISSED"]
            for target in self.targets
        ]
        note = "\n\n".join([self._score(), *map(_explain, self.gaps)])
        return Table("Targets", ["measure", "figure", "target", "verdict"], rows, note)

    def write_json(self, path: Path) -> None:
        targets = [dataclasses.asdict(each) | {"met": each.met} for each in self.targets]
        document = {"format": _FORMAT, **dataclasses.asdict(self), "targets": targets}
        path.write_text(json.dumps(document, indent=1, ensure_ascii=False) + "\n")

    def page_text(self, section: str, subject: str) -> str:
        """For a report of one section: the tables that users need, and the missed targets."""
        tables = [markdown(table) for table in self.tables if table.title in _PAGE_TABLES]
        missed = [
            f"- {target.measure}: {_figure(target)} (target: {_bound(target)})"
            for target in self.targets
            if not target.met
        ]
        if not (tables or missed or self.gaps):
            return ""
        parts = [*(tables or [f"### {subject}"]), f"Section `{section}`, on {self.machine}"]
        if self.targets:
            parts[-1] += f" {self._score()}{' These are missed:' * bool(missed)}"
        return "\n\n".join(filter(None, [*parts, "\n".join(missed), *map(_explain, self.gaps)]))

    def _score(self) -> str:
        return (
            f"{sum(target.met for target in self.targets)} of {len(self.targets)} targets are met."
        )


def write_page(page: Path, texts: Mapping[str, str], order: Iterable[str]) -> None:
    """Replace the text of these sections, and keep that of the others."""
    whole = page.read_text()
    if not (figures := _FIGURES.search(whole)):
        raise SystemExit(f"{page} has lost its `figures: start` and `figures: end` comments.")
    blocks = {**dict(_BLOCK.findall(figures[0])), **texts}
    body = "".join(
        f"<!-- section: {name} -->\n\n{blocks[name].strip()}\n\n"
        for name in order
        if blocks.get(name)
    )
    page.write_text(f"{whole[: figures.start()]}\n{body}{whole[figures.end() :]}")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{cores()} cores ({model[1] if model else platform.machine()}), {memory:.0f} GiB, "
        f"Linux {platform.release().split('-')[0]}, Python {platform.python_version()}, "
        f"as {'an ordinary user' if os.geteuid() else 'root'}. "
        f"The load average before the run was {os.getloadavg()[0]:.1f}."
    )


def markdown(table: Table) -> str:
    lines = [table.columns, *([_text(value) for value in row] for row in table.rows)]
    widths = [max(2, *map(len, column)) for column in zip(*lines, strict=True)]
    numeric = [
        any(isinstance(row[n], int | float) for row in table.rows)
        for n in range(len(table.columns))
    ]
    shapes = list(zip(widths, numeric, strict=True))
    lines.insert(1, [(":" if right else "-").rjust(width, "-") for width, right in shapes])
    padded = (
        [
            text.rjust(width) if right else text.ljust(width)
            for text, (width, right) in zip(line, shapes, strict=True)
        ]
        for line in lines
    )
    body = "\n".join(f"| {' | '.join(line)} |" for line in padded)
    return f"### {table.title}\n\n{body}\n\n{table.note}".strip()


def _figure(target: Target) -> str:
    return _text(target.figure) + target.unit


def _bound(target: Target) -> str:
    return f"at {'most' if target.ceiling else 'least'} {target.bound:g}{target.unit}"


def _explain(gap: Gap) -> str:
    return f"{'FAILED' if gap.failed else 'Not run'}: {gap.what}: {' '.join(gap.why.split())}"


def _text(value: Value) -> str:
    if isinstance(value, float):
        digits = 2 - math.floor(math.log10(abs(value))) if value else 0
        return f"{value:,.{min(2, max(0, digits))}f}"
    return "" if value is None else str(value)
