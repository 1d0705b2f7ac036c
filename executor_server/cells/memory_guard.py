"""Keeps the calls together within the host's memory.

Their limits add up to far more than any host has, so this goes by what is really available. When
that could not hold one more call's growth, only the largest call may grow, and the others wait for
it to end. A call is ended only if the host is about to run out all the same.
"""

import logging
import time
from collections.abc import Collection, Iterable

from ..config.host_resources import CORES, HostMemory
from ..config.settings import MIB
from .cell import Cell

log = logging.getLogger("toolcell")

# A call below this is never paused or ended for the host's sake.
_LARGE = 32 * MIB
_MAX_RESERVE = 512 * MIB
# What one core can allocate before its tool is paused.
_MARGIN_PER_CORE = 128 * MIB
_MAX_READING_AGE = 0.01
# How long an ended call's memory may take to come back.
_FREEING_SECONDS = 0.25
_RECENT_SECONDS = 2


class MemoryGuard:
    def __init__(self, sessions: Collection[Cell]) -> None:
        self._sessions, self._host = sessions, HostMemory()
        self._reserve = min(_MAX_RESERVE, self._host.total // 5, self._host.available() // 2)
        self._margin = min(_MARGIN_PER_CORE * CORES, self._host.total // 8)
        self._spare_bytes, self._read_at = 0, 0.0
        self._short_at = self._ended_at = -_RECENT_SECONDS - 1.0
        self._promised = 0  # What the largest call may still take.
        self._busy_tenants: set[str] = set()
        self.is_tight = False

    @property
    def is_low(self) -> bool:
        return self._spare() < self._promised + self._margin // 2

    @property
    def was_short(self) -> bool:
        return self._spare() < 0 or time.monotonic() - self._short_at < _RECENT_SECONDS

    def holds_back(self, tenant: str) -> bool:
        """Whether a new call should wait. A tenant with no call running never has to."""
        return tenant in self._busy_tenants and self.is_low

    def check(self, running: list[Cell]) -> set[Cell]:
        """Returns the calls that must be paused."""
        self._busy_tenants = {cell.spec.tenant for cell in running}
        large = [cell for cell in running if cell.memory >= _LARGE]
        # A call that waits for another cannot be the one that all the rest wait for.
        able = (cell for cell in large if not (cell.clock.has_nested or cell.is_output_blocked))
        leader = _largest(able)
        self._promised = self._growth(leader) if leader else 0
        spare = self._spare()
        self.is_tight = spare < self._margin + max(map(self._growth, large), default=0)
        if spare < 0:
            self._end_largest(large or [c for c in self._sessions if c.memory >= _LARGE])
        if not self.is_tight:
            return set()
        return {c for c in large if c is not leader and (c.is_paused or c.clock.runnable)}

    def _growth(self, cell: Cell) -> int:
        return max(0, min(cell.memory_limit, self._host.total // 2) - cell.memory)

    def _spare(self) -> int:
        if (now := time.monotonic()) - self._read_at > _MAX_READING_AGE:
            self._spare_bytes, self._read_at = self._host.available() - self._reserve, now
            if self._spare_bytes < 0:
                self._short_at = now
        return self._spare_bytes

    def _end_largest(self, cells: list[Cell]) -> None:
        now = time.monotonic()
        if now - self._ended_at > _FREEING_SECONDS and (victim := _largest(cells)):
            log.warning("short of memory: ending a call of the tenant %s", victim.spec.tenant)
            self._ended_at = now
            victim.give_up_memory()


def _largest(cells: Iterable[Cell]) -> Cell | None:
    return max(cells, key=lambda cell: cell.memory, default=None)
