"""Keeps the named sessions that this process holds: gives each its turns, and saves it when due."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from toolcell import ResourceExhaustedError, ToolcellError, UnavailableError
from toolcell._shared.contract import NOT_BEGUN

from ...config.settings import state_folder
from ..background import BackgroundTasks
from .held import HeldSession, Key
from .host import SessionHost
from .manifest import Manifest

if TYPE_CHECKING:
    from .storage import Storage

log = logging.getLogger("toolcell")

_POLL_SECONDS = 0.2
# After this long with no request, a live session's files are saved, and any other is released.
_SETTLE_SECONDS = 2
_RETRY_SECONDS = 5
_NOTICE_SECONDS = 0.03
_SWEEP_SECONDS = 600
_LAST_SAVES_SECONDS = 120
_SAVES_AT_ONCE = 4
_MAX_WAITING = 100

T = TypeVar("T")
Work = Callable[[HeldSession], Coroutine[Any, Any, T]]


class Keeper:
    def __init__(self, host: SessionHost, is_private: bool) -> None:
        self._host, self._is_private = host, is_private
        self._sessions: dict[Key, HeldSession] = {}
        self._tasks = BackgroundTasks()
        self._saves = asyncio.Semaphore(_SAVES_AT_ONCE)
        self._saving: set[HeldSession] = set()
        self._just_freed = Counter[str | None]()  # Slots that their waiters have yet to notice.
        self._has_sessions = asyncio.Event()
        self._lease_ends = 0.0  # As of the last poll, which showed what this server still holds.
        self._is_polling = True  # False while the database does not answer.
        self.is_stopping = self._is_closed = False
        host.slots.on_wanted = self._make_room

    @cached_property
    def storage(self) -> "Storage":
        # SQLAlchemy and fsspec are slow to import, and many servers have no named session.
        from .storage import Storage

        settings = self._host.settings
        folder = state_folder() / ("local-sessions" if self._is_private else "sessions")
        database = folder / "sessions.db" if self._is_private else settings.registry_location
        storage = Storage(settings, str(database), settings.session_store or str(folder))
        self._tasks.start(self._watch())
        self._tasks.start(storage.sweep())  # A private server may not last until the next one.
        if storage.table.is_shared and not settings.session_store:
            log.warning(
                "sessions are saved in %s. Unless replicas share it, set session_store", folder
            )
        return storage

    @property
    def _has_lease(self) -> bool:
        return self._lease_ends > time.time()

    def start(self) -> None:
        if self._host.settings.session_store:  # A mistake in it should stop the server now.
            _ = self.storage
        self._tasks.start(self._sweep())

    def held(self, key: Key) -> HeldSession | None:
        found = self._sessions.get(key)
        return found if found and found.id and self._has_lease else None

    def interrupt(self, key: Key) -> None:
        if key in self._sessions:
            self._sessions[key].interrupt()

    def adopt(self, key: Key, id: str, manifest: Manifest) -> None:
        """Note a session that this process has just made."""
        if key not in self._sessions:
            held = self._entry(key)
            held.id, held.manifest = id, manifest

    async def in_turn(
        self, key: Key, work: Work[T], on_cancel: Callable[[], None] = lambda: None
    ) -> T:
        """Once `work` has begun it runs to its end, so that no save or restore is left halfway."""
        held = self._entry(key)
        if held.users > _MAX_WAITING:
            raise ResourceExhaustedError(
                f"{_MAX_WAITING} requests wait for this session. Try again."
            )
        held.users += 1
        try:
            async with held.turn:
                if self._is_closed:
                    raise UnavailableError(NOT_BEGUN)
                if held.id and not self._has_lease:  # Another server may have taken it.
                    await self._poll()
                if not held.id:
                    await held.acquire()
                task = asyncio.create_task(work(held))
                try:
                    return await asyncio.shield(task)
                finally:
                    while not task.done():
                        on_cancel()
                        with contextlib.suppress(asyncio.CancelledError):
                            await asyncio.wait([task])
        finally:
            held.users -= 1
            held.last_used = time.monotonic()
            self._prune(held)

    def drain(self) -> None:
        """Save each session as soon as it is between steps."""
        self.is_stopping = True
        self._tend()

    async def finish(self) -> None:
        """Interrupt the steps that still run, and wait until every session is saved."""
        self.is_stopping = self._is_closed = True
        for held in list(self._sessions.values()):
            held.interrupt()
            self._save_later(held)
        deadline = time.monotonic() + _LAST_SAVES_SECONDS
        while self._saving and time.monotonic() < deadline:
            await asyncio.sleep(0.01)

    async def close(self) -> None:
        self._tasks.cancel()
        if "storage" in vars(self):
            await self.storage.close()

    def sweep_soon(self) -> None:
        self._tasks.start(self.storage.sweep())

    def _entry(self, key: Key) -> HeldSession:
        if key not in self._sessions:
            self._sessions[key] = HeldSession(self._host, self.storage, key)
            self._has_sessions.set()
        return self._sessions[key]

    def _prune(self, held: HeldSession) -> None:
        if not (held.users or held.id or held in self._saving):
            held.drop()
            self._sessions.pop(held.key, None)

    async def _watch(self) -> None:
        while True:
            if not self._sessions:
                self._has_sessions.clear()
                await self._has_sessions.wait()
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await self._poll()
                self._is_polling = True
            except Exception as error:
                if self._is_polling:
                    log.warning("cannot renew the lease on sessions: %s", error)
                self._is_polling = False
            else:  # With no database, each try at a save would only add blobs to the store.
                self._tend()

    async def _poll(self) -> None:
        storage, table = self.storage, self.storage.table
        before = {held.id for held in self._sessions.values()}
        self._lease_ends, asked = await storage.call(table.poll)
        by_id = {held.id: held for held in self._sessions.values() if held.id}
        for id in (before & by_id.keys()) - asked.keys():  # Another server has taken it over.
            by_id[id].lose()
            self._prune(by_id[id])
        for id, requests in asked.items():
            if not (held := by_id.get(id)):  # The request that acquired it was cancelled.
                if requests.hand_over:
                    storage.send(table.update, id, release=True)
                continue
            if requests.interrupt:
                held.interrupt()
                storage.send(table.update, id, interrupt=False)
            if requests.hand_over and time.monotonic() > held.retry_at:
                self._save_later(held)

    def _tend(self) -> None:
        now, settings = time.monotonic(), self._host.settings
        for held in list(self._sessions.values()):
            idle = 0 if held.users else now - held.last_used
            longest = settings.session_idle if held.is_running else _SETTLE_SECONDS
            if now < held.retry_at:
                continue
            if self.is_stopping or idle > longest:
                self._save_later(held)
            elif held.has_unsaved_files and idle > _SETTLE_SECONDS:
                self._save_later(held, files_only=True)
        self._make_room()

    def _make_room(self) -> None:
        """Save the sessions that have been idle longest, if others need their slots or memory."""
        live = [held for held in self._sessions.values() if held.live]
        freed = Counter[str | None](held.key[0] for held in live if held in self._saving)
        freed[None] = freed.total()
        freed += self._just_freed
        for held in sorted(live, key=lambda held: held.last_used):
            if held.users or held in self._saving or time.monotonic() < held.retry_at:
                continue
            limits = (held.key[0], None)
            is_wanted = any(self._host.slots.wanted(limit) > freed[limit] for limit in limits)
            is_at_risk = held.live and self._host.execution.pool.may_soon_end(held.live.cell)
            if is_wanted or (is_at_risk and not freed[None]):
                freed.update(limits)
                self._save_later(held)

    def _save_later(self, held: HeldSession, files_only: bool = False) -> None:
        """A whole save also gives up the cell and the lease."""

        async def run() -> None:
            had_cell = bool(held.live)
            try:
                async with held.turn, self._saves:
                    if files_only:
                        await held.save_files()
                    if self.is_stopping or not files_only:
                        await held.save(release=True)
            except Exception as error:
                held.retry_at = time.monotonic() + _RETRY_SECONDS
                is_known = isinstance(error, ToolcellError)
                name = held.key[1]
                log.warning('cannot save the session "%s": %s', name, error, exc_info=not is_known)
            finally:
                self._saving.remove(held)
                if had_cell and not held.live:
                    self._just_freed.update(limits := (held.key[0], None))
                    loop = asyncio.get_running_loop()
                    loop.call_later(_NOTICE_SECONDS, self._just_freed.subtract, limits)
                self._prune(held)

        if held not in self._saving:
            self._saving.add(held)
            self._tasks.start(run())

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, self._host.settings.session_expiry))
            await self.storage.sweep()
