"""The pool of cells: bounded, kept warm, and grown only for calls that more cells would help."""

import asyncio
import re
import time

from toolcell import ToolcellError, UnavailableError

from ..access.quota import ServerFullError
from ..backends.base import CellSpec
from ..config.settings import Settings
from ..model.limits import CallLimits
from .cell import OUT_OF_MEMORY, Cell, PoolCallbacks, RawResult
from .cell_groups import MAX_STARTS, CellGroup, eviction_candidate, should_yield
from .jobs import Job
from .memory_guard import MemoryGuard
from .pool_size import PoolSize
from .scheduler import CPU_BOUND_SECONDS, Scheduler

_RESET_SECONDS = 30
_TYPICAL_START_SECONDS = 1.0
_POLL_SECONDS = 0.1
_MAX_TRIES = 3
# A start that fails like this is no fault of the tool or its language, and may work next time.
_SHORTAGE = re.compile("temporarily unavailable|Cannot allocate memory|its sandbox ended")


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: dict[CellSpec, CellGroup] = {}
        self._wanting: dict[CellSpec, CellGroup] = {}  # The groups that may need more cells.
        self._starting: dict[Cell, float] = {}
        self._taken: set[Cell] = set()
        self._size = PoolSize(settings)
        self._memory = MemoryGuard(settings, self._taken)
        self._scheduler = Scheduler(settings, self._memory)
        self._callbacks = PoolCallbacks(
            self._reported, self._job_ended, self._resetting, self._recycled, self._gone
        )
        self._calls = 0
        self.waiting = 0
        self.warm_hits = self.warm_misses = 0
        self._failed_starts = False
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
        return counts | {"busy": self._size.own - sum(counts.values()), "session": len(self._taken)}

    def has_failed_starts(self) -> bool:
        """Whether a cell has failed to start since the last call of this method."""
        failed, self._failed_starts = self._failed_starts, False
        return failed

    async def run(self, spec: CellSpec, job: Job, nested: bool = False) -> tuple[RawResult, float]:
        """Run a job in a cell. Also returns how long it waited for one.

        A nested job never waits for a busy cell, which could deadlock. It may take the pool past
        its bound.
        """
        self._accept(nested)
        try:
            arrived = time.perf_counter()
            is_warm = bool(self._group(spec, job.limits).idle)
            self.warm_hits += is_warm
            self.warm_misses += not is_warm
            with job.clock.queueing():
                cell = await self._acquire(spec, job.limits, nested)
            queue_time = time.perf_counter() - arrived
            if len(self._groups[spec].cells) == 1:
                asyncio.get_running_loop().call_later(0.005, self._add_spare, spec)
            raw = await cell.run(job)
        finally:
            self._calls -= 1
        if raw.was_killed_early(job.limits) and self._memory.was_short:
            raw.stopped_for = OUT_OF_MEMORY  # The kernel was quicker than the memory guard.
        return raw, queue_time

    async def take(self, spec: CellSpec, limits: CallLimits) -> Cell:
        """Remove a cell from the pool, for a session. The caller must destroy it."""
        self._accept(nested=True)
        try:
            cell = await self._acquire(spec, limits, nested=True)
        finally:
            self._calls -= 1
        if not cell.destruction:
            self._release(cell)
            self._taken.add(cell)
        return cell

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
        group = self._groups.get(spec) or self._groups.setdefault(spec, CellGroup(limits))
        group.limits = limits
        return group

    def _accept(self, nested: bool) -> None:
        if self._calls >= self._settings.cells + self._settings.queue and not nested:
            raise ServerFullError(
                f"all {self._settings.cells} cells are busy and the queue of "
                f"{self._settings.queue} is full. Try again, or raise `cells` or `queue`."
            )
        self._calls += 1

    async def _acquire(self, spec: CellSpec, limits: CallLimits, nested: bool) -> Cell:
        while not (nested or self._closed) and self._memory.holds_back(spec.tenant):
            await asyncio.sleep(_POLL_SECONDS)
        for _ in range(_MAX_TRIES):
            if self._closed:
                raise UnavailableError("the server is stopping.")
            group = self._group(spec, limits)
            cell = group.take_idle() if group.idle else await self._wait(spec, group, nested)
            if cell.try_to_restrict(limits):
                return cell
        raise UnavailableError("cannot set a cell's limits. Try again, or see `toolcell doctor`.")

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
            while not is_short and group.wants_a_cell and self._may_start(spec.tenant):
                if not (group.waiters or (self._size.room > 0 and not self._memory.is_tight)):
                    group.demand = 0
                elif self._make_room():
                    self._start(spec)
                else:
                    is_short = True
        self._is_short = is_short
        self._size.set_short(is_short)

    def _may_start(self, tenant: str) -> bool:
        """More starts than cores only slow each other, and the calls that are running."""
        cutoff = time.monotonic() - _TYPICAL_START_SECONDS  # An older one is not using a core.
        recent = [cell.spec.tenant for cell, since in self._starting.items() if since > cutoff]
        has_cores = len(recent) < MAX_STARTS or tenant not in recent
        return has_cores and not self._memory.holds_back(tenant)

    def _make_room(self) -> bool:
        if self._memory.is_low:
            self._evict_idle()
        while not self._size.try_add():
            if not self._evict_idle():
                return False
        return True

    def _evict_idle(self, spare_only: bool = False) -> bool:
        if cell := eviction_candidate(self._groups.values(), spare_only):
            group = self._groups[cell.spec]
            group.starting.discard(cell)
            group.demand = 0
            cell.destroy()
        return cell is not None

    def _may_prewarm(self) -> bool:
        return self._size.has_room_to_prewarm and not (self._closed or self._memory.is_tight)

    def _add_spare(self, spec: CellSpec) -> None:
        group = self._groups.get(spec)
        wanted = group and self._settings.prewarm and len(group.cells) < 2 and not self.waiting
        if wanted and self._may_prewarm() and self._size.try_add():
            self._start(spec)

    def _start(self, spec: CellSpec) -> "asyncio.Task[ToolcellError | None]":
        """The cell must have been added to the pool's size."""
        group = self._groups[spec]
        cell = Cell(spec, self._callbacks)
        group.cells.add(cell)
        group.starting.add(cell)
        self._starting[cell] = time.monotonic()
        task = asyncio.create_task(self._bring_up(cell, group))
        self._track(task)
        return task

    async def _bring_up(self, cell: Cell, group: CellGroup) -> ToolcellError | None:
        try:
            await cell.start(group.limits)
        except Exception as cause:
            for_shortage = self._memory.was_short or _SHORTAGE.search(str(cause))
            error = cause if isinstance(cause, ToolcellError) and not for_shortage else None
            error = error or UnavailableError(f"cannot start a sandbox: {cause}")
            cell.destroy()
            if cell not in group.starting:  # It was evicted.
                return None
            group.starting.remove(cell)
            group.failed = self._failed_starts = True
            group.demand = 0
            # If the group has a working cell, its waiters can wait for that one.
            if group.nested or not group.cells - group.starting:
                group.fail_waiters(error)
                self._grow()
            return error
        finally:
            del self._starting[cell]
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
        elif cell.clock.cpu >= CPU_BOUND_SECONDS:
            group.asleep.discard(cell)
        else:
            return
        if cell in group.brief:
            group.brief.remove(cell)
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
        if wanted and not group.nested:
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
        now = time.monotonic()
        for spec, group in list(self._groups.items()):
            for cell, since in list(group.resetting.items()):
                if now - since > _RESET_SECONDS:
                    cell.destroy()
            for cell, since in list(group.idle.items()):
                if now - since > self._settings.idle and len(group.cells) > group.pinned:
                    group.demand = 0
                    cell.destroy()
            if not (group.cells or group.waiters or group.pinned):
                del self._groups[spec]
                self._wanting.pop(spec, None)
            elif not (group.cells or group.failed):
                self._add_spare(spec)
