"""The cells of each spec, the calls that wait for them, and the rules for sharing capacity."""

import asyncio
import os
import time
import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from toolcell import ToolcellError

from .cell import Cell

CORES = os.cpu_count() or 1
# Reusing a cell is far cheaper than starting one. So a cell keeps serving calls of its own spec
# until a call of another spec has waited this many seconds.
_MAX_AFFINITY_WAIT = 0.25
_TYPICAL_START_SECONDS = 1.0


@dataclass(frozen=True, eq=False)
class Waiter:
    since: float
    cell: asyncio.Future[Cell]


@dataclass
class CellGroup:
    """The cells of one spec, and the calls that wait for one. A cell in no other state is busy."""

    cells: set[Cell] = field(default_factory=set)
    # These also hold the time at which each cell came into the state, oldest first.
    starting: dict[Cell, float] = field(default_factory=dict)
    resetting: dict[Cell, float] = field(default_factory=dict)
    idle: dict[Cell, float] = field(default_factory=dict)
    waiters: deque[Waiter] = field(default_factory=deque)
    # The waiters that are nested calls. They are at the front of the queue.
    nested: set[Waiter] = field(default_factory=set)
    failed: bool = False
    # While any of these programs exists, one cell is kept however long it is idle.
    owners: weakref.WeakSet[object] = field(default_factory=weakref.WeakSet)

    @property
    def pinned(self) -> bool:
        return bool(self.owners)

    @property
    def shortfall(self) -> int:
        # Count on cells that are being cleaned only when there are more cells than cores. Below
        # that, a new cell is worth starting.
        soon = len(self.resetting) if len(self.cells) > CORES else 0
        return len(self.waiters) - len(self.starting) - soon

    def join(self, nested: bool) -> Waiter:
        waiter = Waiter(time.monotonic(), asyncio.get_running_loop().create_future())
        if nested:
            self.waiters.insert(len(self.nested), waiter)
            self.nested.add(waiter)
        else:
            self.waiters.append(waiter)
        return waiter

    def leave(self, waiter: Waiter) -> None:
        self.waiters.remove(waiter)
        self.nested.discard(waiter)

    def offer(self, cell: Cell) -> None:
        """Give a clean cell to the first call that waits, or keep it idle."""
        if waiter := self._next_waiter():
            waiter.cell.set_result(cell)
        else:
            self.idle[cell] = time.monotonic()

    def fail_waiters(self, error: ToolcellError) -> None:
        while waiter := self._next_waiter():
            waiter.cell.set_exception(type(error)(*error.args))

    def _next_waiter(self) -> Waiter | None:
        while self.waiters:
            waiter = self.waiters.popleft()
            self.nested.discard(waiter)
            if not waiter.cell.done():
                return waiter
        return None


def recent_starts(groups: Iterable[CellGroup]) -> int:
    """Count the cells that are starting. An old start is left out: it is not using a core."""
    cutoff = time.monotonic() - _TYPICAL_START_SECONDS
    return sum(since > cutoff for group in groups for since in group.starting.values())


def eviction_candidate(groups: Iterable[CellGroup]) -> Cell | None:
    """The idle cell that is cheapest to lose. A starting cell with no waiter counts as idle."""
    idle = [
        (len(group.cells) == 1, group.pinned, since, id(cell), cell)
        for group in groups
        for cell, since in (group.idle if group.waiters else group.idle | group.starting).items()
    ]
    return min(idle)[-1] if idle else None


def should_yield(group: CellGroup, groups: Iterable[CellGroup]) -> bool:
    """Whether this group should give up a cell for an older call of another spec."""
    ours = group.waiters[0].since if group.waiters else float("inf")
    overdue = time.monotonic() - _MAX_AFFINITY_WAIT
    return any(
        other.shortfall > 0
        and other.waiters[0].since < ours
        and (not other.cells or other.waiters[0].since < overdue)
        for other in groups
        if other.waiters
    )
