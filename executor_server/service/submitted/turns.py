"""Keeps background calls to half of the cells, and to half of their tenant's share of them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from toolcell import FailedPreconditionError

from ...access.counters import SharedCounter
from ...access.principal import Principal
from ...access.quota import ServerFullError
from ...config.settings import Settings

_POLL_SECONDS = 0.03  # Another worker's calls cannot wake this one's.


class _Tenant(NamedTuple):
    open: SharedCounter  # Its calls that wait, run, or have a result to store.
    running: SharedCounter
    line: asyncio.Lock


class Turns:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._running = SharedCounter(settings.shared_file("background"))
        self._tenants: dict[str, _Tenant] = {}

    def join(self, principal: Principal) -> Callable[[], object]:
        """Count a new call, or refuse it. Returns the function that stops counting it."""
        if self._settings.cells < 2:
            raise FailedPreconditionError(
                "this server has one cell, which a background call would keep from all other "
                "calls. The operator can raise `cells`."
            )
        counter = self._tenant(principal.tenant).open
        if not counter.try_add(most := self._share(principal) + self._settings.queue):
            raise ServerFullError(
                f'the tenant "{principal.tenant}" has {most} background calls that have not ended. '
                "Wait for some or cancel them, or have the operator raise `queue`."
            )
        return lambda: counter.add(-1)

    @contextlib.asynccontextmanager
    async def turn(self, principal: Principal) -> AsyncIterator[None]:
        tenant = self._tenant(principal.tenant)
        async with tenant.line:
            while not self._take(tenant, self._share(principal)):
                await asyncio.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            tenant.running.add(-1)
            self._running.add(-1)

    def _take(self, tenant: _Tenant, share: int) -> bool:
        if not tenant.running.try_add(share):
            return False
        if not (taken := self._running.try_add(self._settings.cells // 2)):
            tenant.running.add(-1)
        return taken

    def _share(self, principal: Principal) -> int:
        cells = self._settings.cells
        return max(1, min(cells, principal.quota.share if principal.quota else cells) // 2)

    def _tenant(self, name: str) -> _Tenant:
        if name not in self._tenants:
            file = self._settings.shared_file
            counters = (SharedCounter(file(f"background-{each}-{name}")) for each in ("all", "on"))
            self._tenants[name] = _Tenant(next(counters), next(counters), asyncio.Lock())
        return self._tenants[name]
