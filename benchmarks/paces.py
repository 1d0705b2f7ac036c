"""One client's calls at both paces, spaced out and back to back, and their table."""

from collections.abc import Container, Mapping

from findings import Table, Value
from timing import GAP, Subject, measure

MEDIAN = "median ms"
_COLUMNS = [MEDIAN, "p99 ms", "calls", "back to back: median ms", "p99 ms", "calls/s"]


class Paces:
    def __init__(
        self, subjects: Mapping[str, Subject], calls: int, brief: Container[str] = ()
    ) -> None:
        self.spaced = measure(subjects, calls, GAP, brief)
        self.packed = measure(subjects, calls, 0, brief)

    def ratio(self, name: str, other: str) -> float:
        return self.spaced[name].median / self.spaced[other].median

    def table(self, title: str, note: str = "") -> Table:
        rows: list[list[Value]] = []
        for name, spaced in self.spaced.items():
            packed = self.packed[name]
            left: list[Value] = [name, spaced.median * 1e3, spaced.p99 * 1e3, spaced.calls]
            rows.append([*left, packed.median * 1e3, packed.p99 * 1e3, packed.per_second])
        return Table(title, ["subject", *_COLUMNS], rows, note)
