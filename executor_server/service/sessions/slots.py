"""The limits on live sessions, for the server and for each tenant."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from toolcell import ResourceExhaustedError

from ...access.counters import SharedCounter, SharedSemaphore
from ...access.principal import Principal
from ...config.settings import Settings

_POLL_SECONDS = 0.01
_PATIENCE_SECONDS = 60


class _Limit:
    def __init__(self, settings: Settings, name: str) -> None:
        self.slots = SharedSemaphore(settings.shared_file(name))
        self.named = SharedCounter(settings.shared_file(f"named-{name}"))
        self.waiting = SharedCounter(settings.shared_file(f"waiting-{name}"))


class SessionSlots:
    """A named session can be saved to give up its slot, so it is worth waiting for one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._limits: dict[str | None, _Limit] = {}
        self.on_wanted: Callable[[], None] = lambda: None

    def wanted(self, tenant: str | None) -> int:
        """How many sessions, on any worker, wait at a tenant's limit, or at the server's."""
        return self._limit(tenant).waiting.total

    async def take(self, held: contextlib.ExitStack, principal: Principal, named: bool) -> None:
        most, tenant = self._settings.sessions, principal.tenant
        own = principal.quota.sessions if principal.quota else most
        has_own = await self._take(held, self._limit(tenant), own, named)
        if not has_own and own < most:
            raise ResourceExhaustedError(
                f'the tenant "{tenant}" may have {own} sessions. Close one, or '
                "have the operator raise its `sessions`."
            )
        if not (has_own and await self._take(held, self._limit(None), most, named)):
            raise ResourceExhaustedError(
                f"all {most} sessions are in use. Close one, or raise `sessions`."
            )

    def _limit(self, tenant: str | None) -> _Limit:
        if tenant not in self._limits:
            name = f"sessions-{tenant}" if tenant else "sessions"
            self._limits[tenant] = _Limit(self._settings, name)
        return self._limits[tenant]

    async def _take(
        self, held: contextlib.ExitStack, limit: _Limit, size: int, named: bool
    ) -> bool:
        if not limit.slots.try_acquire(size):
            deadline = time.monotonic() + _PATIENCE_SECONDS
            if limit.waiting.add(1) > self._settings.queue + 1:
                deadline = 0
            try:
                while not limit.slots.try_acquire(size):
                    if not limit.named.total or time.monotonic() > deadline:
                        return False
                    self.on_wanted()
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                limit.waiting.add(-1)
        limit.named.add(named)
        held.callback(limit.named.add, -named)
        held.callback(limit.slots.release)
        return True
