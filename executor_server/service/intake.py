"""Makes room in the server's memory for a request before it is read, and for its result."""

import asyncio
import ctypes
import gc
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable

from toolcell._shared.contract import LARGE_REQUEST

from ..access.byte_budget import ByteBudget, Hold, Holds
from ..access.quota import ServerFullError
from ..config.host_resources import HostMemory
from ..config.settings import MIB, Settings

# The size of each budget. A byte is held two to four times on its way through.
_MAX_BUDGET = 96 * MIB
# The heads of two logs of the default size fit, so a long call that only prints never waits.
_SMALL_RESULT = 5 * MIB // 4
# A request's size may be unknown or untrue until it has been read, so few are read at a time.
_READS_PER_LANE = 4
_SLOW_READ_SECONDS = 5
_TRIM_SECONDS = 3


class Intake:
    def __init__(self, settings: Settings) -> None:
        capacity = min(_MAX_BUDGET, HostMemory().total // 32 // settings.workers)
        self._requests = ByteBudget(capacity, LARGE_REQUEST)
        self._items = ByteBudget(capacity, LARGE_REQUEST)
        self._results = ByteBudget(capacity, _SMALL_RESULT)
        # These wait for the database, whose outage must not hold up other calls' results.
        self._background_results = ByteBudget(capacity, _SMALL_RESULT)
        self._background: list[Hold] = []
        self._capacity = capacity
        self._max_waiting = settings.queue
        self._lanes = defaultdict[Hashable, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_READS_PER_LANE)
        )
        self._had_large_request = False

    def holds(self, tenant: str) -> Holds:
        return Holds(Hold(self._requests, tenant), Hold(self._results, tenant))

    def item_holds(self, tenant: str) -> Holds:
        """For an item of a batch, which must not wait for the budget that its batch is holding."""
        return Holds(Hold(self._items, tenant), Hold(self._results, tenant))

    def background_holds(self, tenant: str, size: int) -> Holds:
        """For a background call. It may keep its room for hours, so it never takes an overdraft."""
        self._background = [hold for hold in self._background if not hold.is_small]
        used = sum(hold.size for hold in self._background)
        is_first = used < self._capacity and all(each.tenant != tenant for each in self._background)
        if size > LARGE_REQUEST and used + size > self._capacity // 2 and not is_first:
            raise ServerFullError(
                "the server holds as many large background calls as it has room for. Submit this "
                "one again when some have ended."
            )
        self._background.append(hold := Hold(self._requests, tenant))
        hold.add(size)
        return Holds(hold, Hold(self._background_results, tenant))

    async def reserve(self, hold: Hold, size: int) -> None:
        """Wait until there is room for this many more bytes of a request."""
        self._had_large_request |= size > LARGE_REQUEST
        if size and not hold.try_grow(size):
            if self._requests.waiting >= self._max_waiting:
                raise ServerFullError(
                    "the server holds as many large requests as it has room for, and its queue "
                    "is full. Try again, or have the operator raise `queue`."
                )
            await hold.grow(size)

    async def read(self, hold: Hold, lane: Hashable, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """Read a request, and reserve what `hold` does not cover. Lanes do not block each other."""
        # The requests that fill a lane may be waiting for the one that has the overdraft.
        readers = self._lanes[hold.tenant, hold.is_small, self._requests.is_overdraft(hold), lane]
        await readers.acquire()
        places = [readers]

        def leave() -> None:
            if places:
                places.pop().release()

        timer = asyncio.get_running_loop().call_later(_SLOW_READ_SECONDS, leave)
        try:
            body = await read()
            timer.cancel()
            await self.reserve(hold, max(0, len(body) - hold.size))
            return body
        finally:
            timer.cancel()
            leave()

    async def return_free_memory(self) -> None:
        """glibc keeps freed memory for reuse, so the server would stay as large as its peak."""
        while trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            await asyncio.sleep(_TRIM_SECONDS)
            if self._had_large_request:  # A failed one is kept alive by its traceback.
                self._had_large_request = False
                gc.collect()
            trim(0)
