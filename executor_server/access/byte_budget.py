"""Bounds the bytes of requests and results that the server holds at once."""

import asyncio
from typing import NamedTuple

# So many tenants at a time may each have one hold that goes past the budget. That lets any size
# through, keeps half-filled holds from waiting for each other, and stops one tenant blocking all.
_MAX_OVERDRAFTS = 3


class ByteBudget:
    def __init__(self, capacity: int, small: int) -> None:
        """A hold of up to `small` bytes never waits. The number of calls bounds those."""
        self._capacity, self.small = capacity, small
        self._used = 0
        self._overdrafts: dict[str, Hold] = {}
        self._waiters: dict[asyncio.Future[None], tuple[Hold, int]] = {}

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def is_overdraft(self, hold: "Hold") -> bool:
        return self._overdrafts.get(hold.tenant) is hold

    def try_grow(self, hold: "Hold", size: int) -> bool:
        is_over = self._used + size > self._capacity and hold.size + size > self.small
        if is_over and not hold.is_closed:
            if len(self._overdrafts) < _MAX_OVERDRAFTS:
                self._overdrafts.setdefault(hold.tenant, hold)
            if not self.is_overdraft(hold):
                return False
        self.add(hold, size)
        return True

    def add(self, hold: "Hold", size: int) -> None:
        if not hold.is_closed:
            hold.size += size
            self._used += size

    async def grow(self, hold: "Hold", size: int) -> None:
        if not self.try_grow(hold, size):
            granted = asyncio.Future[None]()
            self._waiters[granted] = (hold, size)
            try:
                await granted
            finally:
                self._waiters.pop(granted, None)

    def shrink(self, hold: "Hold", size: int) -> None:
        size = min(size, hold.size)
        hold.size -= size
        self._used -= size
        if hold.size <= self.small and self.is_overdraft(hold):
            del self._overdrafts[hold.tenant]
        for granted, wanted in list(self._waiters.items()):
            if not granted.done() and self.try_grow(*wanted):
                del self._waiters[granted]
                granted.set_result(None)


class Hold:
    """One call's part of a budget."""

    __slots__ = ("_budget", "is_closed", "size", "tenant")

    def __init__(self, budget: ByteBudget, tenant: str) -> None:
        self._budget, self.tenant, self.size = budget, tenant, 0
        self.is_closed = False

    @property
    def is_small(self) -> bool:
        return self.size <= self._budget.small

    def try_grow(self, size: int) -> bool:
        return self._budget.try_grow(self, size)

    async def grow(self, size: int) -> None:
        await self._budget.grow(self, size)

    def add(self, size: int) -> None:
        """Count bytes that the server holds already, whether or not there is room."""
        self._budget.add(self, size)

    def shrink(self, size: int) -> None:
        self._budget.shrink(self, size)

    def release(self) -> None:
        if self.size:
            self._budget.shrink(self, self.size)

    def close(self) -> None:
        """Release it for good: a cancelled call may still be adding to it."""
        self.is_closed = True
        self.release()


class Holds(NamedTuple):
    request: Hold
    result: Hold

    def close(self) -> None:
        self.request.close()
        self.result.close()
