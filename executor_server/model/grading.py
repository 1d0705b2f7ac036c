"""How a judge runs a script: beside its files, and with compiling as a stage of its own."""

from collections.abc import Callable
from dataclasses import dataclass

from toolcell.v1 import toolcell_pb2 as pb


@dataclass(frozen=True, slots=True)
class Grading:
    compile_timeout: float
    on_compiled: Callable[[pb.Result], None]  # Its result is shared, so do not change it.
    fetch: frozenset[str]  # Files that go out even if the script leaves them unchanged.
