"""One background call of this process: it waits for its turn, runs, and can be stopped."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from toolcell import ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ...cells.clock import CallClock
from ...cells.pool import Pool
from ...execution.outcome import failed

log = logging.getLogger("toolcell")

_KILL_SECONDS = 3
# Why a call was cancelled, by the type of its error.
_REASONS = {
    "Cancelled": "a caller cancelled the call.",
    "NotStarted": "the server was stopped before the call began. Submit it again.",
    "ServerStopped": "the server was stopped during the call. It is not run again.",
    "ServerLost": (
        "the call's server died, or was cut off from the database. The call may have run in part "
        "or in full, and is not run again."
    ),
}


def cancelled(reason: str, result: pb.Result | None = None) -> pb.Result:
    return failed(result or pb.Result(), pb.STATUS_CANCELLED, reason, _REASONS[reason])


class SubmittedCall:
    def __init__(self, pool: Pool, turn: AbstractAsyncContextManager[None]) -> None:
        self._pool, self._turn = pool, turn
        self.clock = CallClock()
        self.has_begun = False
        self._reason = ""
        self._work: asyncio.Future[pb.Result] | None = None

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        async with self._turn:
            self.has_begun = True
            yield

    def stop(self, reason: str = "Cancelled") -> None:
        if self._reason:
            return
        self._reason = reason
        if self._work and self._pool.cancel_call(self.clock):  # That way, its logs are kept.
            asyncio.get_running_loop().call_later(_KILL_SECONDS, self._work.cancel)
        elif self._work:
            self._work.cancel()

    async def result(self, work: Callable[[], Awaitable[pb.Result]]) -> pb.Result:
        """No caller is there to get an exception, so every failure becomes a result."""
        if self._reason:
            return cancelled(self._reason)
        task = self._work = asyncio.ensure_future(work())
        await asyncio.wait([task])
        self._work = None
        if task.cancelled() or (task.exception() and self._reason):
            return cancelled(self._reason or "ServerStopped")
        if isinstance(error := task.exception(), ToolcellError):
            return failed(pb.Result(), pb.STATUS_REFUSED, error._code.name, str(error))
        if error:
            log.error("a background call failed", exc_info=error)
            message = "an unexpected error in toolcell; see the server's log."
            return failed(pb.Result(), pb.STATUS_REFUSED, "INTERNAL", message)
        result = task.result()
        was_stopped = self._reason and result.status == pb.STATUS_CANCELLED
        return cancelled(self._reason, result) if was_stopped else result
