"""The records that are stored, and the results that are derived from them."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Outcome:
    """One tool call. `after` is the tool that the run had called last. Of the arguments, only the
    names are kept."""

    id: str
    tool: str
    ok: bool
    task: str
    after: str
    arguments: tuple[str, ...]
    duration: float


@dataclass(frozen=True)
class Failure:
    """An error, and how often it has occurred. A resolved error that recurs is reopened."""

    id: str
    tool: str
    message: str
    count: int = 1
    resolved: bool = False
    resolution: str = ""


@dataclass(frozen=True)
class Note:
    id: str
    kind: Literal["tip", "warning"]
    text: str


@dataclass(frozen=True)
class Pattern:
    """A way of calling a tool that has come up more than once."""

    tool: str
    after: str
    arguments: tuple[str, ...]
    calls: int
    success_rate: float


@dataclass(frozen=True)
class Suggestions:
    tools: list[str]
    warnings: list[str]
    tips: list[str]
