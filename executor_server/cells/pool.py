"""The pool of cells: bounded, kept warm, and grown only for calls that more cells would help."""

import asyncio
import contextlib
import time

from toolcell import ResourceExhaustedError, ToolcellError, UnavailableError

from ..access.quota import ServerFullError
from ..backends.base import CellSpec
from ..config.settings import Settings
from ..model.limits import CallLimits
from .cell import Cell, PoolCallbacks
from .cell_groups import MAX_STARTS, CellGroup, eviction_candidate, should_yield
from .clock import CallClock
from .jobs import Job
from .memory_guard import MemoryGuard
from .optional_cells import OptionalCells
from .pool_size import PoolSize
from .raw_result import OUT_OF_MEMORY, RawResult
from .scheduler import Scheduler
from .starts import Starts

_POLL_SECONDS = 0.1
_MAX_TRIES = 3


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: dict[CellSpec, CellGroup] = {}
        self._wanting: dict[CellSpec, CellGroup] = {}  # The groups that may need more cells.
        self._taken: set[Cell] = set()
        self._size = PoolSize(settings)
        self._optional = OptionalCells(settings)
        self._memory = MemoryGuard(settings, self._taken)
        self.may_soon_end = self._memory.may_soon_end
        self._starts = Starts(self._memory)
        self.has_failed_starts = self._starts.have_failed
        self._scheduler = Scheduler(settings, self._memory)
        self._callbacks = PoolCallbacks(
            self._reported, self._job_ended, self._resetting, self._recycled, self._gone
        )
        self._calls = 0
        self.waiting = 0
        self.warm_hits = self.warm_misses = 0
        self._closed = self._is_short = False
        self._tasks: set[asyncio.Task[object]] = set()
        self._janitor = asyncio.create_task(self._maintain())

    @property
    def has_room(self) -> bool:
        return self._calls < self._settings.cells

    def stats(self) -> dict[str, int]:
        counts = {
            state: sum(len(getattr(group, state)) for group in self._groups.values())
            for state in ("starting", "resetting", "idle")
        }
        sessions = sum(cell.spec.session for cell in self._taken)
        return counts | {"busy": self._size.own - sum(counts.values()), "session": sessions}

    async def run(
        self, spec: CellSpec, job: Job, nested: bool = False, optional: CellSpec | None = None
    ) -> tuple[RawResult, float]:
        """Run a job in a cell, an `optional` one if that is quick. Also returns how long it waited.

        A nested job never waits for a busy cell, which could deadlock. It may take the pool past
        its bound.
        """
        self._accept(nested)
        try:
            arrived = time.perf_counter()
            group = (optional and self._groups.get(optional)) or self._group(spec, job.limits)
            is_warm = bool(group.idle)
            self.warm_hits += is_warm
            self.warm_misses += not is_warm
            with job.clock.queueing():
                cell = await self._acquire(spec, job.limits, nested, optional)
            queue_time = time.perf_counter() - arrived
            group = self._groups[cell.spec]
            if len(group.cells) == 1:
                asyncio.get_running_loop().call_later(0.005, self._add_spare, cell.spec)
            raw = await cell.run(job, is_busy=not is_warm or group.fills_the_cores)
        finally:
            self._calls -= 1
        if raw.was_killed_early(job.limits) and self._memory.was_short:
            raw.stopped_for = OUT_OF_MEMORY  # The kernel was quicker than the memory guard.
        return raw, queue_time

    async def take(
        self, spec: CellSpec, limits: CallLimits, optional: CellSpec | None = None
    ) -> Cell:
        """Remove a cell from the pool, for a session. The caller must give it back."""
        self._accept(nested=True)
        try:
            cell = await self._acquire(spec, limits, True, optional)
        finally:
            self._calls -= 1
        if not cell.destruction:
            self._release(cell)
            self._taken.add(cell)
        return cell

    def new_template(self, spec: CellSpec) -> Cell:
        """A cell for a tool's setup, to be started. The pool counts its lanes in its place."""
        if self._closed:
            raise UnavailableError("the server is stopping.")
        self._taken.add(cell := Cell(spec, self._callbacks))
        return cell

    def give_back(self, cell: Cell) -> None:
        """End a session. A cell is slow to replace, so it is wiped and used again."""
        group = self._groups.get(cell.spec)
        if group and group.takes_back and cell.can_serve_again and self._add_unneeded(group):
            self._taken.remove(cell)
            group.cells.add(cell)
            self._optional.add(cell)
            cell.close_session()
        else:
            cell.destroy()

    async def warm(self, spec: CellSpec, limits: CallLimits, owner: object, required: bool) -> None:
        """Keep a cell of this spec while `owner` lives. Raises if it fails to start.

        Unless it is `required`, it is started only if there is room to spare.
        """
        group = self._group(spec, limits)
        group.owners.add(owner)
        if group.cells or self._closed:
            return
        if self._make_room() if required else self._may_prewarm() and self._size.try_add():
            if error := await asyncio.shield(self._start(spec)):
                raise error
        elif required:
            raise ServerFullError(f"all {self._settings.cells} cells are busy. Try again.")

    async def start_optional(
        self, spec: CellSpec, limits: CallLimits, replaces: CellSpec | None
    ) -> bool:
        """Start the first cell with these warm imports. False if that may work another time."""
        self._optional.outgoing.add(None if replaces == spec else replaces)
        try:
            return await self._start_optional(spec, limits)
        finally:
            self._optional.outgoing.discard(replaces)

    async def _start_optional(self, spec: CellSpec, limits: CallLimits) -> bool:
        group = self._group(spec, limits)
        group.is_retired = False
        if group.cells:
            return True
        while not self._optional.has_room(group) and self._evict_optional():
            pass
        if not self._add_unneeded(group):
            return False
        error = await asyncio.shield(self._start(spec))
        if error and not isinstance(error, UnavailableError):
            raise error
        if any(cell.parent_size > self._optional.max_bytes for cell in group.cells):
            self.retire(spec)
            raise ResourceExhaustedError("they need more than `warm_memory`.")
        while self._optional.is_over and self._evict_optional():
            pass
        if self._optional.is_over:
            self.retire(spec)
        return bool(group.cells)

    async def run_optional(
        self, spec: CellSpec, job: Job, replaces: CellSpec | None
    ) -> RawResult | None:
        """Run a job that no call waits for in a cell of its own. None if there is no room."""
        if not await self.start_optional(spec, job.limits, replaces) or not self._groups[spec].idle:
            return None
        cell = self._groups[spec].take_idle()
        self.retire(spec)
        try:
            return await cell.run(job)
        finally:
            cell.destroy()

    def has_cells(self, spec: CellSpec) -> bool:
        return spec in self._groups and bool(self._groups[spec].cells)

    def retire(self, spec: CellSpec | None, successor: CellSpec | None = None) -> None:
        """End the cells of this spec, each when no call waits for it."""
        if group := spec and self._groups.get(spec):
            if successor:  # It is kept warm in their place.
                self._group(successor, group.limits).owners |= group.owners
            group.owners.clear()
            group.is_retired, group.demand = True, 0
            for cell in [*group.idle, *group.starting]:
                self._evict(cell)

    def cancel_call(self, clock: CallClock) -> bool:
        """Kill the call that has this clock. False if it is not in a cell."""
        cells = (cell for group in self._groups.values() for cell in group.cells)
        if found := next((cell for cell in cells if cell.is_running(clock)), None):
            found.stop("cancelled")
        return found is not None

    def cancel_calls(self) -> None:
        """Refuse new calls and waiting ones, and kill those that are running."""
        self._closed = True
        for group in self._groups.values():
            group.fail_waiters(UnavailableError("the server is stopping."))
            for cell in group.cells:
                cell.stop("cancelled")
        for cell in self._taken:
            cell.stop("cancelled")

    async def close(self) -> None:
        self.cancel_calls()
        self._janitor.cancel()
        for group in list(self._groups.values()):
            for cell in list(group.cells):
                cell.destroy()
        for cell in list(self._taken):
            cell.destroy()
        while self._tasks:
            await asyncio.wait(self._tasks)

    def _group(self, spec: CellSpec, limits: CallLimits) -> CellGroup:
        group = self._groups.get(spec)
        if not group:
            group = self._groups[spec] = CellGroup(limits, bool(spec.imports), spec.templates)
        group.limits = limits
        return group

    def _accept(self, nested: bool) -> None:
        if self._calls >= self._settings.cells + self._settings.queue and not nested:
            raise ServerFullError(
                f"all {self._settings.cells} cells are busy and the queue of "
                f"{self._settings.queue} is full. Try again, or raise `cells` or `queue`."
            )
        self._calls += 1

    async def _acquire(
        self, spec: CellSpec, limits: CallLimits, nested: bool, optional: CellSpec | None
    ) -> Cell:
        while not (nested or self._closed) and self._memory.holds_back(spec.tenant):
            await asyncio.sleep(_POLL_SECONDS)
        cell = optional and await self._acquire_optional(optional, nested)
        if cell and cell.try_to_restrict(limits):
            return cell
        for _ in range(_MAX_TRIES):
            if self._closed:
                raise UnavailableError("the server is stopping.")
            group = self._group(spec, limits)
            cell = group.take_idle() if group.idle else await self._wait(spec, group, nested)
            if cell.try_to_restrict(limits):
                return cell
        raise UnavailableError("cannot set a cell's limits. Try again, or see `toolcell doctor`.")

    async def _acquire_optional(self, spec: CellSpec, nested: bool) -> Cell | None:
        """None if a plain cell is likely to be quicker."""
        if self._closed or not (group := self._groups.get(spec)):
            return None
        if group.idle:
            return group.take_idle()
        if group.is_worth_waiting_for and not nested:
            with contextlib.suppress(ToolcellError):
                return await self._wait(spec, group, nested)
        self._want_optional(spec, len(group.cells) + 1)
        return None

    def _want_optional(self, spec: CellSpec, count: int) -> None:
        if group := self._groups.get(spec):
            group.want_cells(count)
            self._wanting[spec] = group
            self._grow()

    async def _wait(self, spec: CellSpec, group: CellGroup, nested: bool) -> Cell:
        waiter = group.join(nested)
        self._wanting[spec] = group
        self.waiting += 1
        try:
            self._grow()
            return await waiter.cell
        except asyncio.CancelledError:
            group.demand = 0
            if waiter in group.waiters:
                group.leave(waiter)
            elif not waiter.cell.cancelled() and not waiter.cell.exception():
                self._ready(waiter.cell.result())
            raise
        finally:
            self.waiting -= 1

    def _grow(self) -> None:
        """Start cells for waiting calls, as far as the cores, the memory and the bound allow."""
        if self._closed or not (self._wanting or self._is_short):
            return
        for spec, group in list(self._wanting.items()):
            while len(group.nested) > len(group.starting) + len(group.resetting):
                if self._size.room <= 0:
                    self._evict_idle()
                self._size.add(1)
                self._start(spec)
            if not group.waiters and len(group.cells) >= group.demand:
                del self._wanting[spec]
        is_short = False
        for spec, group in sorted(self._wanting.items(), key=lambda item: item[1].rank):
            if group.is_optional:
                self._grow_optional(spec, group)
                continue
            while not is_short and group.wants_a_cell and self._starts.allow(spec.tenant):
                if not (group.waiters or (self._size.room > 0 and not self._memory.is_tight)):
                    group.demand = 0
                elif self._make_room():
                    self._start(spec)
                else:
                    is_short = True
        self._is_short = is_short
        self._size.set_short(is_short)

    def _grow_optional(self, spec: CellSpec, group: CellGroup) -> None:
        if (
            self._optional.may_start
            and group.wants_a_cell
            and not (group.is_retired or group.failed)
        ):
            if self._add_unneeded(group):
                self._start(spec)
            else:
                group.demand = 0

    def _add_unneeded(self, group: CellGroup) -> bool:
        """Count a cell that no call waits for, if no other has a use for the room."""
        is_needed = self._closed or self._is_short or self._size.is_wanted_elsewhere
        has_room = not (is_needed or self._memory.is_tight) and self._optional.has_room(group)
        return has_room and self._size.try_add()

    def _evict_optional(self) -> bool:
        return self._evict(self._optional.eviction_candidate(self._groups.values()))

    def _make_room(self) -> bool:
        if self._memory.is_low:
            self._evict_idle()
        while not self._size.try_add():
            if not self._evict_idle():
                return False
        return True

    def _evict_idle(self, spare_only: bool = False) -> bool:
        return self._evict(eviction_candidate(self._groups.values(), spare_only))

    def _evict(self, cell: Cell | None) -> bool:
        if cell:
            group = self._groups[cell.spec]
            group.starting.discard(cell)
            group.demand = 0
            cell.destroy()
        return cell is not None

    def _may_prewarm(self) -> bool:
        has_room = self._size.has_room_to_prewarm(uncounted=len(self._optional.cells))
        return has_room and not (self._closed or self._memory.is_tight)

    def _add_spare(self, spec: CellSpec) -> None:
        group = self._groups.get(spec)
        if group and group.is_optional:
            self._want_optional(spec, 1 + self._settings.prewarm)
        elif group and (group.templates or (self._settings.prewarm and not self.waiting)):
            for _ in range(group.missing_spares(spec, self._taken)):
                if self._may_prewarm() and self._size.try_add():
                    self._start(spec)

    def _start(self, spec: CellSpec) -> "asyncio.Task[ToolcellError | None]":
        """The cell must have been added to the pool's size."""
        group = self._groups[spec]
        cell = Cell(spec, self._callbacks)
        group.cells.add(cell)
        group.starting.add(cell)
        self._optional.add(cell)
        self._starts.begin(cell)
        task = asyncio.create_task(self._bring_up(cell, group))
        self._track(task)
        return task

    async def _bring_up(self, cell: Cell, group: CellGroup) -> ToolcellError | None:
        try:
            await cell.start(group.limits)
        except Exception as cause:
            cell.destroy()
            if cell not in group.starting:  # It was evicted.
                return None
            group.starting.remove(cell)
            group.failed = True
            error = self._starts.note_failure(cause, group)
            group.demand = 0
            # If the group has a working cell, its waiters can wait for that one.
            if group.nested or not group.cells - group.starting:
                group.fail_waiters(error)
                self._grow()
            return error
        finally:
            group.start_seconds = self._starts.end(cell)
        group.starting.discard(cell)
        group.failed = False
        self._ready(cell)
        return None

    def _reported(self, cell: Cell) -> None:
        if not cell.spec.backend.is_remote:  # This host's cores and memory say nothing about it.
            self._scheduler.on_report(cell)
        if cell in self._taken:
            return
        group = self._groups[cell.spec]
        if cell.clock.is_asleep:
            group.note_asleep(cell)
        elif cell.clock.cpu >= group.brief_seconds:
            group.asleep.discard(cell)
        else:
            return
        if cell in group.brief:
            group.brief.remove(cell)
            group.release_waiters()
            self._grow()

    def _job_ended(self, cell: Cell) -> None:
        self._scheduler.on_end(cell)

    def _resetting(self, cell: Cell) -> None:
        self._groups[cell.spec].note_resetting(cell)

    def _recycled(self, cell: Cell) -> None:
        group = self._groups[cell.spec]
        group.resetting.pop(cell, None)
        room = self._size.room
        wanted = room < 0 or (
            room == 0
            and (self._size.should_give_way or should_yield(group, self._wanting.values()))
        )
        if (wanted and not group.nested) or (group.is_retired and not group.waiters):
            if group.is_optional:
                group.demand = 0
            cell.destroy()
        else:
            self._ready(cell)

    def _ready(self, cell: Cell) -> None:
        if not cell.destruction:
            self._groups[cell.spec].offer(cell)
            self._grow()

    def _gone(self, cell: Cell) -> None:
        assert cell.destruction
        self._track(cell.destruction)
        if cell in self._taken:
            self._taken.remove(cell)
        else:
            self._release(cell)

    def _release(self, cell: Cell) -> None:
        group = self._groups[cell.spec]
        was_idle = cell in group.idle
        group.remove(cell)
        self._optional.cells.discard(cell)
        group.release_waiters()
        self._size.add(-1)
        if cell not in group.starting:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._grow)
            if not was_idle:
                loop.call_soon(self._add_spare, cell.spec)

    def _track(self, task: "asyncio.Task[object]") -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _maintain(self) -> None:
        while True:
            # Other workers and the host's memory cannot wake this one, so it has to poll.
            is_urgent = self._settings.worker_group or self._memory.is_tight
            await asyncio.sleep(min(_POLL_SECONDS if is_urgent else 1, self._settings.idle))
            self._scheduler.tick()
            for _ in range(MAX_STARTS):
                if self._size.is_wanted_elsewhere and self._size.room <= 0:
                    self._evict_idle()
                elif self._memory.is_tight:
                    self._evict_idle(spare_only=True)
            self._expire_cells()
            self._grow()

    def _expire_cells(self) -> None:
        for spec, group in list(self._groups.items()):
            group.expire_cells(self._settings.idle)
            if not (group.cells or group.waiters or group.pinned):
                del self._groups[spec]
                self._wanting.pop(spec, None)
            elif not (group.cells or group.failed):
                self._add_spare(spec)
