"""This process's view of the table of background calls. It renews leases, and finds lost calls."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from toolcell import ToolcellError, UnavailableError

from ...config.settings import Settings
from ...registry.background_table import LEASE_SECONDS, BackgroundTable, Lease

log = logging.getLogger("toolcell")

_POLL_SECONDS = 0.2
_RENEW_SECONDS = 2
# A poll that is quiet for longer may have met an outage, in which nobody could renew a lease.
_GAP_SECONDS = 3
_ANSWER_SECONDS = 10
_RETRY_SECONDS = 1

P = ParamSpec("P")
T = TypeVar("T")


class Ledger:
    def __init__(self, settings: Settings, location: str) -> None:
        self.table = BackgroundTable(settings, location)
        # A connection of its own, so that no lease runs out behind a large result.
        self._leases = BackgroundTable(settings, location)
        self.held: dict[str, Callable[[], None]] = {}  # This process's calls, and what stops each.
        self._watched: dict[asyncio.Future[None], str] = {}
        self._is_needed = asyncio.Event()
        self._renewed = self._answered = self._answers_since = 0.0
        self._watcher = asyncio.create_task(self._watch())

    async def ask(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a quick method of `table`. In an outage, many would otherwise queue up."""
        try:
            return await asyncio.wait_for(self.table.call(method, *args, **kwargs), _ANSWER_SECONDS)
        except TimeoutError:
            raise UnavailableError("the registry's database does not answer. Try again.") from None

    def wake(self) -> None:
        """Follow the table until no call is open on any server."""
        self._is_needed.set()

    def ending(self, id: str) -> asyncio.Future[None]:
        """Is done once the call has probably ended. Cancel it when it is no longer wanted."""
        ending = asyncio.Future[None]()
        self._watched[ending] = id
        ending.add_done_callback(self._watched.pop)
        self.wake()
        return ending

    async def store(self, tenant: str, id: str, result: bytes) -> bool:
        """Keeps trying through an outage. False if the call was found lost first."""
        has_warned = False
        while True:
            try:
                return await self.table.call(self.table.end, tenant, id, result)
            except ToolcellError as error:
                if not has_warned:
                    log.warning("cannot store the result of the call %s yet: %s", id, error)
                has_warned = True
                await asyncio.sleep(_RETRY_SECONDS)

    async def sweep(self) -> None:
        try:
            if await self.table.call(self.table.exists):
                self.wake()
                await self.table.call(self.table.remove_expired)
        except ToolcellError as error:
            log.warning("cannot remove old background calls yet: %s", error)

    def close(self) -> None:
        self._watcher.cancel()
        for table in (self.table, self._leases):
            table.send(table.close)

    async def _watch(self) -> None:
        has_warned = False
        while await self._is_needed.wait():
            self._is_needed.clear()
            try:
                if await self._poll() or self.held:
                    self.wake()
                has_warned = False
            except Exception as error:
                if not has_warned:
                    log.warning("cannot follow background calls: %s", error)
                has_warned, self._answered = True, 0
                self.wake()
            await asyncio.sleep(_POLL_SECONDS)

    async def _poll(self) -> bool:
        """Returns whether any call is open."""
        table, held = self._leases, dict(self.held)
        if held and time.monotonic() > self._renewed + _RENEW_SECONDS:
            await table.call(table.renew, list(held))
            self._renewed = time.monotonic()
        leases = await table.call(table.leases)
        for id, stop in held.items():
            if id not in leases or leases[id].cancel:  # With no lease, it was found lost.
                stop()
        for ending, id in self._watched.items():
            if id not in leases:
                with contextlib.suppress(asyncio.InvalidStateError):
                    ending.set_result(None)
        await self._end_lost(leases)
        return bool(leases)

    async def _end_lost(self, leases: dict[str, Lease]) -> None:
        """After an outage every lease has run out, so their servers first get time to renew."""
        now, before = time.monotonic(), time.time()
        if now > self._answered + _GAP_SECONDS:
            self._answers_since = now
        self._answered = now
        if not any(lease.ends < before for lease in leases.values()):
            return
        if now > self._answers_since + LEASE_SECONDS:
            await self._leases.call(self._leases.end_lost, before)
