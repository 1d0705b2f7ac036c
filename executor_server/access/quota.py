"""A tenant's limits on concurrency and rate. Calls over the limit wait here, not in the pool."""

import asyncio
from collections import deque

from toolcell import ResourceExhaustedError

from ..config.settings import Settings
from .counters import SharedSemaphore, TokenBucket
from .token_file import Tenant

_POLL_SECONDS = 0.004


class Quota:
    def __init__(self, tenant: str, settings: Settings) -> None:
        self._tenant, self._settings = tenant, settings
        self._concurrency, self._rate, self.sessions = 1, 0.0, 0
        self._across_workers = False
        self._running = self._slots_held = 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._slots = SharedSemaphore(settings.shared_file(f"calls-{tenant}"))
        self._turnstile = SharedSemaphore(settings.shared_file(f"turnstile-{tenant}"))
        self._bucket = TokenBucket(settings.shared_file(f"rate-{tenant}"))

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def set_limits(self, given: Tenant, tenants: int) -> None:
        """By default, when there are several tenants, each may use at most half of the server."""
        settings, parts = self._settings, min(2, tenants)
        self._concurrency = given.concurrency or max(1, settings.cells // parts)
        # The default is a fraction of each worker's own cells, so it needs no shared counter.
        self._across_workers = bool(given.concurrency and settings.worker_group)
        self._rate = given.rate or 0
        usual_sessions = max(1, settings.sessions // parts)
        self.sessions = usual_sessions if given.sessions is None else given.sessions
        self._wake_waiters()

    async def __aenter__(self) -> None:
        full = self._running >= self._concurrency
        if full and len(self._waiters) >= self._settings.queue:
            raise ResourceExhaustedError(
                f'the tenant "{self._tenant}" has {self._running} calls running and its queue is '
                "full. Try again, or have the operator raise its `concurrency`."
            )
        if self._rate and (delay := self._bucket.spend(self._rate)):
            raise ResourceExhaustedError(
                f'the tenant "{self._tenant}" may make {self._rate:g} calls a second. Try again in '
                f"{delay:.2f} s, or have the operator raise its `rate`."
            )
        if full:
            await self._wait()
        else:
            self._running += 1
        if self._across_workers:
            await self._wait_for_other_workers()

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def try_acquire(self) -> bool:
        """Take a concurrency slot if one is free now, without waiting."""
        if self._running >= self._concurrency or (
            self._across_workers and not self._acquire_slot()
        ):
            return False
        self._running += 1
        return True

    def release(self) -> None:
        if self._slots_held:
            self._slots_held -= 1
            self._slots.release()
        self._release_local()

    async def throttle(self) -> None:
        """Wait for the rate limit. Sessions use this, since an error would lose their state."""
        while self._rate and (delay := self._bucket.spend(self._rate)):
            await asyncio.sleep(delay)

    async def _wait(self) -> None:
        waiter = asyncio.Future[None]()
        self._waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self._release_local()
            elif waiter in self._waiters:
                self._waiters.remove(waiter)
            raise

    async def _wait_for_other_workers(self) -> None:
        try:
            # Workers queue at the turnstile. Otherwise a busy worker would retake each slot as soon
            # as it freed it, and starve the others.
            while not self._turnstile.try_acquire(1):
                await asyncio.sleep(_POLL_SECONDS)
            try:
                while not self._acquire_slot():
                    await asyncio.sleep(_POLL_SECONDS)
            finally:
                self._turnstile.release()
        except asyncio.CancelledError:
            self._release_local()
            raise

    def _acquire_slot(self) -> bool:
        taken = self._slots.try_acquire(self._concurrency)
        self._slots_held += taken
        return taken

    def _release_local(self) -> None:
        self._running -= 1
        self._wake_waiters()

    def _wake_waiters(self) -> None:
        while self._waiters and self._running < self._concurrency:
            if not (waiter := self._waiters.popleft()).done():
                self._running += 1
                waiter.set_result(None)
