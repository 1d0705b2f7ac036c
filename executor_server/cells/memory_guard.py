"""Keeps the calls together within the host's memory.

Their limits add up to far more than any host has, so this goes by what is really available. When
that could not hold one more call's growth, only the largest call may grow, and the others wait for
it to end. A call is ended only if the host is about to run out all the same.
"""

import logging
import time
from collections.abc import Collection, Iterable

from ..access.counters import SharedMaximum
from ..config.host_resources import CORES, HostMemory
from ..config.settings import MIB, Settings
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
    def __init__(self, settings: Settings, sessions: Collection[Cell]) -> None:
        # Of the workers, only the one that has the largest call lets it grow, or ends it.
        worker = settings.worker_group.index if settings.worker_group else 0
        self._leaders = SharedMaximum(settings.shared_file("largest-growing"), worker)
        self._victims = SharedMaximum(settings.shared_file("largest-call"), worker)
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

    def may_soon_end(self, session: Cell) -> bool:
        return _is_worth_ending(session) and self._spare() < self._margin

    def holds_back(self, tenant: str) -> bool:
        """Whether a new call should wait. A tenant with no call running never has to."""
        return tenant in self._busy_tenants and self.is_low

    def check(self, running: list[Cell]) -> set[Cell]:
        """Returns the calls that must be paused."""
        self._busy_tenants = {cell.spec.tenant for cell in running}
        large = [cell for cell in running if cell.memory >= _LARGE]
        spare = self._spare()
        self.is_tight = spare < self._margin + max(map(self._growth, large), default=0)
        awake = {cell for cell in large if cell.is_paused or cell.clock.runnable}
        # The rest wait for one that sleeps only as a last resort, and never for one that may be
        # waiting for them.
        able = awake if spare > self._margin else large
        leader = _largest(c for c in able if not (c.clock.has_nested or c.is_output_blocked))
        self._promised = self._growth(leader) if leader else 0
        is_leading = self._leaders.offer(leader.memory if leader else 0)
        victim = _largest(large or filter(_is_worth_ending, self._sessions))
        if self._victims.offer(victim.memory if victim else 0) and victim and spare < 0:
            self._end(victim)
        return awake - {leader if is_leading else None} if self.is_tight else set()

    def _growth(self, cell: Cell) -> int:
        return max(0, min(cell.memory_limit, self._host.total // 2) - cell.memory)

    def _spare(self) -> int:
        if (now := time.monotonic()) - self._read_at > _MAX_READING_AGE:
            self._spare_bytes, self._read_at = self._host.available() - self._reserve, now
            if self._spare_bytes < 0:
                self._short_at = now
        return self._spare_bytes

    def _end(self, victim: Cell) -> None:
        now = time.monotonic()
        if now - self._ended_at > _FREEING_SECONDS:
            log.warning("short of memory: ending a call of the tenant %s", victim.spec.tenant)
            self._ended_at = now
            victim.give_up_memory()


def _is_worth_ending(session: Cell) -> bool:
    return session.memory >= _LARGE and not session.spec.backend.is_remote


def _largest(cells: Iterable[Cell]) -> Cell | None:
    return max(cells, key=lambda cell: cell.memory, default=None)
