"""Runs the items of a batch as they arrive, as many at a time as the cores can serve."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from toolcell import InvalidArgumentError, ResourceExhaustedError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.byte_budget import Holds
from ..cells.clock import CallClock
from ..config.host_resources import CORES
from ..execution.outcome import failed
from .dispatcher import UncheckedResultError

Perform = Callable[[pb.Request, Holds, CallClock], Awaitable[pb.Result]]

_POLL_SECONDS = 0.02
_PLACES_PER_SLEEPER = 8


@dataclass(eq=False)
class _Item:
    index: int
    holds: Holds
    clock: CallClock = field(default_factory=CallClock)


class Batch:
    """An item keeps its place, and its room in memory, until its result has been read."""

    def __init__(self, perform: Perform, new_holds: Callable[[], Holds], cells: int) -> None:
        self._perform, self._new_holds, self._cells = perform, new_holds, cells
        self._unread: set[_Item] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        # None follows the start of the last item.
        self._finished = asyncio.Queue[tuple[_Item, pb.Result] | Exception | None]()
        self._result_read = asyncio.Event()

    async def results(
        self, parts: AsyncIterator[pb.BatchRequest]
    ) -> AsyncGenerator[pb.BatchResult, None]:
        self._spawn(self._feed(parts))
        is_feeding = True
        try:
            while is_feeding or self._unread:
                match await self._finished.get():
                    case None:
                        is_feeding = False
                    case Exception() as error:
                        raise error
                    case (item, result):
                        reply = [pb.BatchResult(index=item.index, result=result)]
                        del result
                        yield reply.pop()
                        item.holds.close()
                        self._unread.remove(item)
                        self._result_read.set()
        finally:
            for task in self._tasks:
                task.cancel()
            for item in self._unread:
                item.holds.close()

    def _spawn(self, work: Awaitable[None]) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self._finished.put_nowait(error)

        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(on_done)

    async def _feed(self, parts: AsyncIterator[pb.BatchRequest]) -> None:
        first, shared_size, index = None, 0, 0
        async for part in parts:
            if first is None:
                first, shared_size = part, part.shared.ByteSize()
            for message in part.items:
                await self._await_place(first.concurrency)
                self._unread.add(item := _Item(index, self._new_holds()))
                await item.holds.request.grow(shared_size + message.ByteSize())
                self._spawn(self._run(item, first.shared, _merged(message)))
                index += 1
        self._finished.put_nowait(None)

    async def _await_place(self, concurrency: int) -> None:
        while len(self._unread) >= min(concurrency or self._usual_concurrency(), self._cells):
            self._result_read.clear()
            # An item that falls asleep makes room too.
            timer = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._result_read.set)
            await self._result_read.wait()
            timer.cancel()

    def _usual_concurrency(self) -> int:
        """It multiplies for as long as the items only wait, and leaves half the pool to others."""
        asleep = sum(item.clock.is_asleep for item in self._unread)
        return max(2 * CORES, min(2 * CORES + _PLACES_PER_SLEEPER * asleep, self._cells // 2))

    async def _run(self, item: _Item, *messages: pb.Request) -> None:
        try:
            pending = self._perform(_merged(*messages), item.holds, item.clock)
            del messages  # The call frees its files once they are in its cell.
            result = await pending
        except InvalidArgumentError as error:
            result = failed(pb.Result(), pb.STATUS_INVALID_INPUT, "InvalidArgument", str(error))
        except ResourceExhaustedError as error:  # A full server is waited for, so it is not that.
            result = failed(pb.Result(), pb.STATUS_CANCELLED, "ResourceExhausted", str(error))
        except UncheckedResultError as error:
            result = failed(pb.Result(), pb.STATUS_CANCELLED, "Unavailable", str(error))
        item.holds.request.close()
        self._finished.put_nowait((item, result))


def _merged(*messages: pb.Request) -> pb.Request:
    """A copy, which does not keep the rest of its part of the batch in memory."""
    request = pb.Request()
    for message in messages:
        request.MergeFrom(message)
    return request
