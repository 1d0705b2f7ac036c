"""What a section of the benchmark yields."""

from collections.abc import Iterator
from dataclasses import dataclass

Value = str | int | float | None

# The tolerance for noise, in targets that even ideal code would only just meet.
NOISE = 1.05


class CannotRunError(Exception):
    """This machine or this run lacks something that a measurement needs."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[Value]]
    note: str = ""


@dataclass(frozen=True)
class Target:
    measure: str
    figure: float
    bound: float
    unit: str
    ceiling: bool

    @property
    def met(self) -> bool:
        return self.figure <= self.bound if self.ceiling else self.figure >= self.bound


@dataclass(frozen=True)
class Gap:
    """Something that was not measured. It `failed` if it should have been."""

    what: str
    why: str
    failed: bool = False


Finding = Table | Target | Gap
Findings = Iterator[Finding]


def at_most(bound: float, measure: str, figure: float, unit: str = "×") -> Target:
    return Target(measure, figure, bound, unit, ceiling=True)


def at_least(bound: float, measure: str, figure: float, unit: str = "×") -> Target:
    return Target(measure, figure, bound, unit, ceiling=False)
