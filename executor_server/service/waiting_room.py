"""Holds calls until the server has room, for clients that would not try again if refused."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import AsyncIterator

from ..access.quota import ServerFullError
from ..config.settings import Settings

# A small request takes no turn at the byte budget, so only their number bounds their memory.
_QUEUES_PER_TENANT = 8


class WaitingRoom:
    """Each tenant has a line. Only as many calls as there are cells compete for one at a time."""

    def __init__(self, settings: Settings) -> None:
        self._capacity = settings.cells + _QUEUES_PER_TENANT * max(settings.queue, 32)
        self._present = Counter[str]()
        self._lines = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(settings.cells))

    @contextlib.asynccontextmanager
    async def turn(self, tenant: str) -> AsyncIterator[None]:
        if self._present[tenant] >= self._capacity:
            raise ServerFullError(
                f'the tenant "{tenant}" has {self._capacity} calls running or waiting. Send fewer '
                "at once, or have the operator raise `queue`."
            )
        self._present[tenant] += 1
        try:
            async with self._lines[tenant]:
                yield
        finally:
            self._present[tenant] -= 1
