"""Polls the store for other servers' changes: twice a second, and on demand."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from toolcell import UnavailableError

log = logging.getLogger("toolcell")

_INTERVAL = 0.5
# The least time between two polls, however many requests ask for one.
_MIN_INTERVAL = 0.02


class ChangePoller:
    def __init__(self, poll: Callable[[], Awaitable[None]]) -> None:
        self._poll = poll
        self._asked = asyncio.Event()
        self._next_poll = asyncio.Event()  # Set when the next poll to start has finished.
        self._problem: str | None = None
        self._task = asyncio.create_task(self._run())

    async def catch_up(self) -> None:
        """Returns when every change made before now is known, or raises why it is not."""
        self._asked.set()
        await self._next_poll.wait()
        if self._problem:
            raise UnavailableError(f"{self._problem} Nothing was changed; known tools still work.")

    async def try_to_catch_up(self) -> None:
        """Like `catch_up`, but gives up quietly if the store is slow or down."""
        if not self._problem:
            with contextlib.suppress(UnavailableError, TimeoutError):
                await asyncio.wait_for(self.catch_up(), 2 * _INTERVAL)

    def stop(self) -> None:
        self._task.cancel()

    async def _run(self) -> None:
        while True:
            await asyncio.sleep(_MIN_INTERVAL)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_INTERVAL - _MIN_INTERVAL):
                    await self._asked.wait()
            self._asked.clear()
            this_poll, self._next_poll = self._next_poll, asyncio.Event()
            self._problem = await self._attempt()
            this_poll.set()

    async def _attempt(self) -> str | None:
        try:
            await self._poll()
        except UnavailableError as error:
            if not self._problem:
                log.warning("%s Known tools still work, but none can be changed.", error)
            return str(error)
        except Exception:
            log.exception("reading the registry failed")
            return "reading the registry failed; see the server's log."
        if self._problem:
            log.info("the registry is back")
        return None
