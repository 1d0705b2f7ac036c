"""A tenant's limits on concurrency and rate. Calls over the limit wait here, not in the pool."""

import asyncio
from collections import deque
from typing import Any

from toolcell import ResourceExhaustedError

from ..config.settings import Settings
from .counters import SharedCounter, SharedSemaphore, TokenBucket
from .token_file import Tenant

_POLL_SECONDS = 0.004


class ServerFullError(ResourceExhaustedError):
    """There is no room for a call now, but there will be."""


class AllTenants:
    """The running calls of every tenant, and the quotas at which calls wait."""

    def __init__(self, settings: Settings) -> None:
        self.running = SharedCounter(settings.shared_file("calls"))
        self.backlogged: set[Quota] = set()


class Quota:
    def __init__(self, tenant: str, settings: Settings, everyone: AllTenants) -> None:
        self._tenant, self._settings, self._everyone = tenant, settings, everyone
        self._concurrency: int | None = 1
        self._rate, self.sessions = 0.0, 0
        self._waiters: deque[asyncio.Future[None]] = deque()
        self._running = SharedCounter(settings.shared_file(f"calls-{tenant}"))
        self._turnstile = SharedSemaphore(settings.shared_file(f"turnstile-{tenant}"))
        self._at_turnstile = False
        self._poll: asyncio.TimerHandle | None = None
        self._bucket = TokenBucket(settings.shared_file(f"rate-{tenant}"))

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @property
    def share(self) -> int:
        """How many calls it may run at once while other tenants run none."""
        return self._concurrency or self._settings.cells // 2

    def set_limits(self, given: Tenant, tenants: int) -> None:
        settings = self._settings
        self._concurrency = given.concurrency or (settings.cells if tenants == 1 else None)
        self._rate = given.rate or 0
        usual_sessions = max(1, settings.sessions // min(2, tenants))
        self.sessions = usual_sessions if given.sessions is None else given.sessions
        self._wake_waiters()

    async def __aenter__(self) -> None:
        running = self._running.total
        if running >= self._limit() and len(self._waiters) >= self._settings.queue:
            raise ServerFullError(
                f'the tenant "{self._tenant}" has {running} calls running and its queue is '
                "full. Try again, or have the operator raise its `concurrency`."
            )
        if self._rate and (delay := self._bucket.spend(self._rate)):
            raise ServerFullError(
                f'the tenant "{self._tenant}" may make {self._rate:g} calls a second. Try again in '
                f"{delay:.2f} s, or have the operator raise its `rate`."
            )
        if self._waiters or not self._take_turn():
            await self._wait()

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def try_acquire(self) -> bool:
        """Take a concurrency slot if one is free now, without waiting."""
        taken = self._running.try_add(self._limit())
        self._everyone.running.add(taken)
        return taken

    def charge(self, work: asyncio.Future[Any]) -> None:
        """Count work that goes on after its caller has left, even if that passes the limit."""
        self._running.add(1)
        self._everyone.running.add(1)
        work.add_done_callback(lambda _: self.release())

    def release(self) -> None:
        self._running.add(-1)
        self._everyone.running.add(-1)
        for quota in sorted(self._everyone.backlogged, key=lambda each: each._running.own):
            quota._wake_waiters()

    async def throttle(self) -> None:
        """Wait for the rate limit. Sessions use this, since an error would lose their state."""
        while self._rate and (delay := self._bucket.spend(self._rate)):
            await asyncio.sleep(delay)

    def _limit(self) -> int:
        """By default a tenant may hold as many cells as remain free, so some always do."""
        return self._concurrency or max(1, self._settings.cells - self._everyone.running.total)

    def _take_turn(self) -> bool:
        # Workers queue at the turnstile. Otherwise a busy worker would retake each slot as soon as
        # it freed it, and starve the others.
        self._at_turnstile = self._at_turnstile or self._turnstile.try_acquire(1)
        if taken := self._at_turnstile and self.try_acquire():
            self._leave_turnstile()
        return taken

    def _leave_turnstile(self) -> None:
        if self._at_turnstile:
            self._at_turnstile = False
            self._turnstile.release()

    async def _wait(self) -> None:
        waiter = asyncio.Future[None]()
        self._waiters.append(waiter)
        self._everyone.backlogged.add(self)
        self._poll_later()
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():
                self.release()
            elif waiter in self._waiters:
                self._waiters.remove(waiter)
                self._wake_waiters()
            raise

    def _wake_waiters(self) -> None:
        while self._waiters and (self._waiters[0].done() or self._take_turn()):
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                if self._settings.worker_group and self._running.total >= self._limit():
                    break  # Leave the turnstile to the other workers until the next poll.
        if self._waiters:
            self._poll_later()
        else:
            self._leave_turnstile()
            self._everyone.backlogged.discard(self)

    def _poll_later(self) -> None:
        """Another worker's calls cannot wake this one's."""
        if self._settings.worker_group and not self._poll:
            self._poll = asyncio.get_running_loop().call_later(_POLL_SECONDS, self._on_poll)

    def _on_poll(self) -> None:
        self._poll = None
        self._wake_waiters()
