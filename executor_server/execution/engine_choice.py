"""Decides which programs may try their runtime's fast engine."""

from ..model.grants import NOTHING
from ..model.program import Program
from ..model.runtime import FastEngine

_MAX_REMEMBERED = 4096


class EngineChoice:
    def __init__(self) -> None:
        # By tenant, or one could tell from `Result.engine` what source another has run.
        self._handed_over: dict[tuple[str, bytes], None] = {}

    def fast(self, tenant: str, program: Program) -> FastEngine | None:
        """None if the program needs the main engine, or might."""
        engine = program.runtime.fast_engine
        if not engine or program.dependencies or program.preload or program.grants != NOTHING:
            return None
        if self._handed_over and (tenant, program.digest) in self._handed_over:
            return None
        return engine if program.looks_self_contained else None

    def note_hand_over(self, tenant: str, program: Program) -> None:
        """The program's later calls go straight to the main engine."""
        self._handed_over[tenant, program.digest] = None
        if len(self._handed_over) > _MAX_REMEMBERED:
            del self._handed_over[next(iter(self._handed_over))]
