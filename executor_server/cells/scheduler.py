"""Shares the cores among the calls that compute for long, by pausing all but a few at a time.

Short calls and sleeping ones are never paused, so they meet a host that is never far overloaded.
Pausing works the same on every back end, which priorities and cgroup weights do not.
"""

import asyncio
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable

from ..access.counters import SharedCounter
from ..config.host_resources import CORES
from ..config.settings import Settings
from .cell import Cell
from .memory_guard import MemoryGuard

# A runnable call is CPU-bound once it has used this many seconds.
CPU_BOUND_SECONDS = 0.03
# More than one for each core, so that no core idles while a call that has a turn sleeps.
_TURNS = 2 * CORES
_TICK_SECONDS = 0.02
_TURN_SECONDS = 0.1


class Scheduler:
    def __init__(self, settings: Settings, memory: MemoryGuard) -> None:
        self._memory = memory
        self._arrivals: dict[Cell, float] = {}
        self._last_turn: dict[Cell, float] = {}
        self._turns_given = Counter[str]()
        self._tenants_last_turn = defaultdict[str, int](int)
        self._sequence = itertools.count(1)
        self._next_rotation = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._cpu_bound = SharedCounter(settings.shared_file("cpu-bound"))
        # A tenant's turns go, in rotation, to its call that has used least, so that short work
        # stays quick; to its oldest, so that calls finish; and to the one that has waited longest.
        self._orders: list[Callable[[Cell], float]] = [
            lambda cell: cell.clock.cpu,
            self._arrivals.__getitem__,
            self._last_turn.__getitem__,
        ]

    def on_report(self, cell: Cell) -> None:
        if cell not in self._arrivals:
            self._arrivals[cell] = self._last_turn[cell] = time.monotonic()
        self._tick_later()

    def on_end(self, cell: Cell) -> None:
        if self._arrivals.pop(cell, None):
            del self._last_turn[cell]
            self._tick_later()

    def _tick_later(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_TICK_SECONDS, self.tick)

    def tick(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        cells = list(self._arrivals)
        short_of_memory = self._memory.check(cells)
        cpu_bound = {cell for cell in cells if _is_cpu_bound(cell)}
        running = self._choose(cpu_bound - short_of_memory)
        for cell in cells:
            cell.set_paused(cell in short_of_memory or (cell in cpu_bound and cell not in running))
        if any(cell.is_paused or cell.clock.runnable for cell in cells):
            self._tick_later()

    def _choose(self, ready: set[Cell]) -> set[Cell]:
        # Each worker gets the turns in proportion to its calls.
        everywhere = self._cpu_bound.add(len(ready) - self._cpu_bound.own)
        turns = max(1, round(_TURNS * len(ready) / max(1, everywhere)))
        if len(ready) <= turns:
            return ready
        running = {cell for cell in ready if not cell.is_paused}
        if (now := time.monotonic()) >= self._next_rotation:
            running, self._next_rotation = set(), now + _TURN_SECONDS
        waiting = defaultdict[str, set[Cell]](set)
        for cell in ready - running:
            waiting[cell.spec.tenant].add(cell)
        while len(running) < turns:
            tenant = min(filter(waiting.get, waiting), key=self._tenants_last_turn.__getitem__)
            order = self._orders[self._turns_given[tenant] % len(self._orders)]
            waiting[tenant].remove(cell := min(waiting[tenant], key=order))
            running.add(cell)
            self._turns_given[tenant] += 1
            self._tenants_last_turn[tenant], self._last_turn[cell] = next(self._sequence), now
        return running


def _is_cpu_bound(cell: Cell) -> bool:
    clock = cell.clock
    wants_a_core = cell.is_paused or (clock.runnable and clock.cpu >= CPU_BOUND_SECONDS)
    return wants_a_core and not cell.is_output_blocked
