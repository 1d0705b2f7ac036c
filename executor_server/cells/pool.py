"""The pool of cells: bounded, kept warm, and fair to the calls that wait."""

import asyncio
import time

from toolcell import ResourceExhaustedError, ToolcellError, UnavailableError

from ..backends.base import CellSpec
from ..config.settings import Settings
from .cell import Cell, PoolCallbacks, RawResult
from .cell_groups import CORES, CellGroup, eviction_candidate, recent_starts, should_yield
from .jobs import Job

_RESET_SECONDS = 10


class Pool:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._groups: dict[CellSpec, CellGroup] = {}
        self._taken: set[Cell] = set()
        self._size = 0
        self._calls = 0
        self.waiting = 0
        self.warm_hits = self.warm_misses = 0
        self._failed_starts = False
        self._closed = False
        self._tasks: set[asyncio.Task[object]] = set()
        self._janitor = asyncio.create_task(self._expire_cells())

    @property
    def has_room(self) -> bool:
        return self._calls < self._settings.cells

    def stats(self) -> dict[str, int]:
        counts = {
            state: sum(len(getattr(group, state)) for group in self._groups.values())
            for state in ("starting", "resetting", "idle")
        }
        return counts | {"busy": self._size - sum(counts.values()), "session": len(self._taken)}

    def has_failed_starts(self) -> bool:
        """Whether a cell has failed to start since the last call of this method."""
        failed, self._failed_starts = self._failed_starts, False
        return failed

    async def run(self, spec: CellSpec, job: Job, nested: bool = False) -> tuple[RawResult, float]:
        """Run a job in a cell. Also returns how long it waited for one.

        A nested job never waits for a busy cell, which could deadlock. It may take the pool past
        its bound.
        """
        group = self._accept(spec, nested)
        try:
            arrived = time.perf_counter()
            self.warm_hits += bool(group.idle)
            self.warm_misses += not group.idle
            cell = group.idle.popitem()[0] if group.idle else await self._wait(group, nested)
            queue_time = time.perf_counter() - arrived
            if len(group.cells) == 1:
                asyncio.get_running_loop().call_later(0.005, self._add_spare, spec)
            return await cell.run(job), queue_time
        finally:
            self._calls -= 1

    async def take(self, spec: CellSpec) -> Cell:
        """Remove a cell from the pool, for a session. The caller must destroy it."""
        group = self._accept(spec, nested=True)
        try:
            cell = group.idle.popitem()[0] if group.idle else await self._wait(group, nested=True)
        finally:
            self._calls -= 1
        if not cell.destruction:
            self._release(cell)
            self._taken.add(cell)
        return cell

    async def warm(self, spec: CellSpec, owner: object) -> None:
        """Keep a cell of this spec while `owner` lives, if there is room. Raises if it fails."""
        group = self._group(spec)
        group.owners.add(owner)
        if not group.cells and self._size < self._settings.cells and not self._closed:
            error = await asyncio.shield(self._start(spec))
            if error:
                raise error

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

    def _group(self, spec: CellSpec) -> CellGroup:
        return self._groups.get(spec) or self._groups.setdefault(spec, CellGroup())

    def _accept(self, spec: CellSpec, nested: bool) -> CellGroup:
        if self._closed:
            raise UnavailableError("the server is stopping.")
        if self._calls >= self._settings.cells + self._settings.queue and not nested:
            raise ResourceExhaustedError(
                f"all {self._settings.cells} cells are busy and the queue of "
                f"{self._settings.queue} is full. Try again, or raise `cells` or `queue`."
            )
        self._calls += 1
        return self._group(spec)

    async def _wait(self, group: CellGroup, nested: bool) -> Cell:
        waiter = group.join(nested)
        self.waiting += 1
        try:
            self._grow()
            return await waiter.cell
        except asyncio.CancelledError:
            if waiter in group.waiters:
                group.leave(waiter)
            elif not waiter.cell.cancelled() and not waiter.cell.exception():
                self._ready(waiter.cell.result())
            raise
        finally:
            self.waiting -= 1

    def _grow(self) -> None:
        """Start cells for waiting calls, oldest first, as far as there is room."""
        if not self.waiting or self._closed:
            return
        for spec, group in self._groups.items():
            while len(group.nested) > len(group.starting) + len(group.resetting):
                if self._size >= self._settings.cells:
                    self._evict_idle()
                self._start(spec)
        starting = recent_starts(self._groups.values())
        backlogged = [item for item in self._groups.items() if item[1].waiters]
        for spec, group in sorted(backlogged, key=lambda item: item[1].waiters[0].since):
            # More starts than cores only slow each other, and the calls that are running.
            while group.shortfall > 0 and (starting < 2 * CORES or not group.cells):
                while self._size >= self._settings.cells:
                    if not self._evict_idle():
                        return
                self._start(spec)
                starting += 1

    def _evict_idle(self) -> bool:
        if cell := eviction_candidate(self._groups.values()):
            self._groups[cell.spec].starting.pop(cell, None)
            cell.destroy()
        return cell is not None

    def _add_spare(self, spec: CellSpec) -> None:
        group = self._groups.get(spec)
        room = self._size < self._settings.cells and not self._closed and not self.waiting
        if group and room and self._settings.prewarm and len(group.cells) < 2:
            self._start(spec)

    def _start(self, spec: CellSpec) -> "asyncio.Task[ToolcellError | None]":
        group = self._groups[spec]
        cell = Cell(spec, PoolCallbacks(self._ended, self._recycled, self._gone))
        group.cells.add(cell)
        group.starting[cell] = time.monotonic()
        self._size += 1
        task = asyncio.create_task(self._bring_up(cell, group))
        self._track(task)
        return task

    async def _bring_up(self, cell: Cell, group: CellGroup) -> ToolcellError | None:
        try:
            await cell.start()
        except Exception as cause:
            error = cause if isinstance(cause, ToolcellError) else None
            error = error or UnavailableError(f"cannot start a sandbox: {cause}")
            cell.destroy()
            if group.starting.pop(cell, None) is None:  # It was evicted.
                return None
            group.failed = self._failed_starts = True
            # If the group has a working cell, its waiters can wait for that one.
            if group.nested or not group.cells - group.starting.keys():
                group.fail_waiters(error)
                self._grow()
            return error
        group.starting.pop(cell, None)
        group.failed = False
        self._ready(cell)
        return None

    def _ended(self, cell: Cell) -> None:
        self._groups[cell.spec].resetting[cell] = time.monotonic()

    def _recycled(self, cell: Cell) -> None:
        group = self._groups[cell.spec]
        group.resetting.pop(cell, None)
        room = self._settings.cells - self._size
        wanted = room < 0 or (room == 0 and should_yield(group, self._groups.values()))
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
        group.cells.remove(cell)
        self._size -= 1
        group.resetting.pop(cell, None)
        was_idle = group.idle.pop(cell, None) is not None
        if cell not in group.starting:
            loop = asyncio.get_running_loop()
            loop.call_soon(self._grow)
            if not was_idle:
                loop.call_soon(self._add_spare, cell.spec)

    def _track(self, task: "asyncio.Task[object]") -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _expire_cells(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._settings.idle))
            now = time.monotonic()
            for spec, group in list(self._groups.items()):
                for cell, since in list(group.resetting.items()):
                    if now - since > _RESET_SECONDS:
                        cell.destroy()
                for cell, since in list(group.idle.items()):
                    if now - since > self._settings.idle and len(group.cells) > group.pinned:
                        cell.destroy()
                if not (group.cells or group.waiters or group.pinned):
                    del self._groups[spec]
                elif not (group.cells or group.failed):
                    self._add_spare(spec)
            self._grow()
