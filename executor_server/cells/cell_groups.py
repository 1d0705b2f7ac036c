"""The cells of each spec, the calls that wait for them, and the rules for sharing capacity."""

import asyncio
import math
import time
import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from toolcell import ToolcellError, UnavailableError

from ..backends.base import CellSpec, LaneSource
from ..config.host_resources import CORES
from ..model.limits import CallLimits
from .cell import Cell
from .scheduler import CPU_BOUND_SECONDS

MAX_STARTS = 2 * CORES
# This many short calls keep every core busy, so another cell would not help those that wait.
_MAX_BRIEF = 4 * CORES
# Reusing a cell is far cheaper than starting one. So a cell keeps serving calls of its own spec
# until a call of another spec has waited this many seconds.
_MAX_AFFINITY_WAIT = 0.25
_RESET_SECONDS = 30


@dataclass(frozen=True, eq=False)
class Waiter:
    since: float
    cell: asyncio.Future[Cell]


@dataclass
class CellGroup:
    """The cells of one spec, and the calls that wait for one. A cell in no other state is busy."""

    limits: CallLimits  # The latest call's, which a new cell starts with.
    # Its cells have warm imports. Its calls can also run in plain cells.
    is_optional: bool = False
    templates: LaneSource | None = None  # Set if its cells are lanes.
    is_retired: bool = False
    start_seconds: float = 0.0  # How long its latest cell took to start.
    cells: set[Cell] = field(default_factory=set)
    starting: set[Cell] = field(default_factory=set)
    # These also hold the time at which each cell came into the state, oldest first.
    resetting: dict[Cell, float] = field(default_factory=dict)
    idle: dict[Cell, float] = field(default_factory=dict)
    # The busy cells whose call has not yet slept or computed for long, and those whose call sleeps.
    brief: set[Cell] = field(default_factory=set)
    asleep: set[Cell] = field(default_factory=set)
    # How many sleeping calls came at once. The group grows to that size, ready for the next burst.
    demand: int = 0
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
    def worth(self) -> tuple[bool, bool, bool]:
        return not self.is_optional, len(self.cells) == 1, self.pinned

    @property
    def fills_the_cores(self) -> bool:
        return len(self.brief) + len(self.resetting) >= max(2, CORES)

    @property
    def shortfall(self) -> int:
        # Count on cells that are being cleaned only when there are more cells than cores. Below
        # that, a new cell is worth starting.
        soon = len(self.resetting) if len(self.cells) > CORES else 0
        return len(self.waiters) - len(self.starting) - soon

    @property
    def has_free_lane(self) -> bool:
        return self.templates is not None and len(self.cells) < self.templates.capacity

    @property
    def wants_a_cell(self) -> bool:
        if self.templates and self.cells and not self.has_free_lane:
            # Another setup takes time and memory, so a call first waits as long as that would take.
            waited = time.monotonic() - self.waiters[0].since if self.waiters else 0
            if self.starting or waited <= self.templates.setup_seconds:
                return False
        if not self.waiters:  # Setup runs for a call, and never just in case.
            is_cheap = not self.templates or (self.has_free_lane and not self.is_retired)
            return is_cheap and len(self.cells) < self.demand
        active = len(self.starting) + len(self.resetting) + len(self.brief)
        return self.shortfall > 0 and active < _MAX_BRIEF

    @property
    def brief_seconds(self) -> float:
        """The CPU time up to which a call is worth waiting for."""
        saved_imports = min(self.start_seconds / 8, _MAX_AFFINITY_WAIT) if self.is_optional else 0
        return max(CPU_BOUND_SECONDS, saved_imports)

    @property
    def is_moving(self) -> bool:
        """Whether one of its cells will be free in a moment."""
        return bool(self.idle or self.resetting or self.brief)

    @property
    def is_worth_waiting_for(self) -> bool:
        """Whether its cells keep the cores busy, or the wait is short beside the imports."""
        ready = len(self.cells) - len(self.starting)
        is_short = len(self.waiters) < ready * self.brief_seconds / CPU_BOUND_SECONDS - 0.5
        return self.is_moving and (ready >= 2 * CORES or is_short)

    @property
    def takes_back(self) -> bool:
        """Whether it has a use for a cell whose session has ended."""
        return not self.is_retired and len(self.cells) < _MAX_BRIEF

    def missing_spares(self, spec: CellSpec, in_sessions: Iterable[Cell]) -> int:
        """Each session takes a cell away, so more are started ahead while many are open."""
        if self.templates:  # With no lane, a template would end.
            return self.has_free_lane and len(self.cells) < 2 and not self.is_retired
        if not spec.session or self.failed:
            return len(self.cells) < 2
        live = sum(cell.spec == spec for cell in in_sessions)
        return min(max(1, live), MAX_STARTS) - len(self.cells)

    def want_cells(self, count: int) -> None:
        self.demand = 0 if self.is_retired else min(max(self.demand, count), _MAX_BRIEF)

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """Cells are started first for calls whose group has none, and then for the oldest."""
        return not self.waiters, bool(self.cells), self.waiters[0].since if self.waiters else 0

    def take_idle(self) -> Cell:
        cell, _ = self.idle.popitem()
        self.brief.add(cell)
        return cell

    def note_asleep(self, cell: Cell) -> None:
        self.asleep.add(cell)
        if not self.is_optional and len(self.asleep) > max(_MAX_BRIEF, len(self.cells) // 2):
            self.demand = max(self.demand, len(self.asleep) + len(self.brief) + len(self.waiters))

    def note_resetting(self, cell: Cell) -> None:
        self.brief.discard(cell)
        self.asleep.discard(cell)
        self.resetting[cell] = time.monotonic()

    def remove(self, cell: Cell) -> None:
        for cells in (self.cells, self.brief, self.asleep):
            cells.discard(cell)
        for times in (self.resetting, self.idle):
            times.pop(cell, None)

    def expire_cells(self, idle_seconds: float) -> None:
        now = time.monotonic()
        for cell, since in list(self.resetting.items()):
            if now - since > _RESET_SECONDS:
                cell.destroy()
        for cell, since in list(self.idle.items()):
            if now - since > idle_seconds and len(self.cells) > self.pinned:
                self.demand = 0
                cell.destroy()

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
            self.brief.add(cell)
            waiter.cell.set_result(cell)
        else:
            self.brief.discard(cell)
            self.idle[cell] = time.monotonic()

    def fail_waiters(self, error: ToolcellError) -> None:
        while waiter := self._next_waiter():
            waiter.cell.set_exception(type(error)(*error.args))

    def release_waiters(self) -> None:
        """Send them to plain cells, if no cell with warm imports will be free soon."""
        if self.is_optional and not self.is_moving:
            self.fail_waiters(UnavailableError("no cell with warm imports will be free soon."))

    def _next_waiter(self) -> Waiter | None:
        while self.waiters:
            waiter = self.waiters.popleft()
            self.nested.discard(waiter)
            if not waiter.cell.done():
                return waiter
        return None


def eviction_candidate(groups: Iterable[CellGroup], spare_only: bool) -> Cell | None:
    """The idle cell that is cheapest to lose. A starting cell with no waiter counts as idle."""
    idle = [
        (*group.worth, group.idle.get(cell, math.inf), id(cell), cell)
        for group in groups
        if len(group.cells) > spare_only or group.is_optional
        for cell in (group.idle if group.waiters else [*group.idle, *group.starting])
    ]
    return min(idle)[-1] if idle else None


def should_yield(group: CellGroup, groups: Iterable[CellGroup]) -> bool:
    """Whether this group should give up a cell for an older call of another spec."""
    ours = group.waiters[0].since if group.waiters else math.inf
    overdue = time.monotonic() - _MAX_AFFINITY_WAIT
    return any(
        other.shortfall > 0
        and other.waiters[0].since < ours
        and (not other.cells or other.waiters[0].since < overdue)
        for other in groups
        if other.waiters and not other.is_optional
    )
