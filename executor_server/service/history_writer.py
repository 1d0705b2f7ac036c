"""Moves records from memory to the database in batches, so that no call waits for it."""

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from toolcell import ToolcellError, UnavailableError

from ..config.settings import Settings
from ..telemetry.recent_calls import RecentCalls
from .background import BackgroundTasks

if TYPE_CHECKING:
    from ..registry.call_table import CallTable

log = logging.getLogger("toolcell")

_BATCH_SECONDS = 0.25
_BATCH_SIZE = 1 << 20
_RETRY_SECONDS = 1
_SWEEP_SECONDS = 60
_REPORT_SECONDS = 10
_READ_SECONDS = 15
_CLOSE_SECONDS = 3

T = TypeVar("T")


class HistoryWriter:
    def __init__(self, settings: Settings, queue: RecentCalls) -> None:
        from ..registry.call_table import CallTable  # A private server does without SQLAlchemy.

        self._settings, self._queue = settings, queue
        self._table = CallTable(
            settings.registry_location, settings.history_age, settings.history_size
        )
        self.has_peers = self._table.is_shared or settings.workers > 1
        self.dropped = self._reported = 0
        self._reported_at = -math.inf
        self._tasks = BackgroundTasks()
        self._has_records, self._turn = asyncio.Event(), asyncio.Lock()
        self._reader = asyncio.Lock()  # So a batch waits behind one query at most.
        self._is_failing = False

    def start(self) -> None:
        self._tasks.start(self._keep_writing())
        self._tasks.start(self._keep_sweeping())

    def added(self, pushed_out: int) -> None:
        self._has_records.set()
        self.dropped += pushed_out
        if pushed_out and time.monotonic() > self._reported_at + _REPORT_SECONDS:
            self._report_dropped()

    async def read(self, query: "Callable[[CallTable], T]") -> T:
        try:
            async with asyncio.timeout(_READ_SECONDS), self._reader:
                return await self._in_thread(partial(query, self._table))
        except TimeoutError:
            raise UnavailableError("the history's database does not answer. Try again.") from None

    async def close(self) -> None:
        self._tasks.cancel()
        with contextlib.suppress(TimeoutError, ToolcellError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self._in_thread(lambda: None)  # A batch may be on its way.
                while self._queue:
                    await self._write_batch()
                await self._in_thread(self._table.close)
        self.dropped += len(self._queue)
        self._report_dropped()

    async def _keep_writing(self) -> None:
        while await self._has_records.wait():
            self._has_records.clear()
            await asyncio.sleep(_BATCH_SECONDS)
            while self._queue:
                try:
                    is_behind = await self._write_batch()
                except ToolcellError as error:
                    if not self._is_failing:
                        log.warning("cannot write the history, and will keep trying: %s", error)
                    self._is_failing = True
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                if self._is_failing:
                    self._is_failing = False
                    log.warning("the history is being written again")
                    self._report_dropped()
                await self._rest()
                if not is_behind:
                    break

    async def _write_batch(self) -> bool:
        """True if it had to leave some records for the next batch."""
        batch = list(self._queue.oldest(_BATCH_SIZE))
        is_behind = len(batch) < len(self._queue)

        def forget() -> None:
            for call in batch:
                self._queue.remove(call)

        await self._in_thread(partial(self._table.add, batch), on_success=forget)
        return is_behind

    async def _keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(max(1, min(_SWEEP_SECONDS, self._settings.history_age)))
            self._report_dropped()
            with contextlib.suppress(ToolcellError):
                while await self._in_thread(self._table.sweep):
                    await self._rest()
                    await asyncio.sleep(_BATCH_SECONDS)

    async def _rest(self) -> None:
        """SQLite has one lock and no queue for it, so leave it free for half of the time."""
        if not self._table.is_shared:
            await asyncio.sleep(min(2, self._table.locked_seconds * self._settings.workers))

    def _report_dropped(self) -> None:
        if count := self.dropped - self._reported:
            self._reported, self._reported_at = self.dropped, time.monotonic()
            log.warning(
                "the history dropped %d of its records: the database is slow or failing", count
            )

    async def _in_thread(
        self, work: Callable[[], T], on_success: Callable[[], None] = lambda: None
    ) -> T:
        """One at a time. An executor's thread would keep the server alive while a query hangs."""
        future = Future[T]()

        def finish(done: asyncio.Future[T]) -> None:
            self._turn.release()
            if not done.exception():
                on_success()

        def run() -> None:
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

        await self._turn.acquire()
        threading.Thread(target=run, name="history", daemon=True).start()
        done = asyncio.wrap_future(future)
        done.add_done_callback(finish)  # Even if the caller has been cancelled.
        return await asyncio.shield(done)
