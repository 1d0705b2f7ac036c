"""One named session, as the server that holds it sees it. Its methods run one at a time."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from toolcell import FailedPreconditionError, ToolcellError, UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...cells.cell import CellLostError
from ...execution.live_logs import LiveLogs
from ..client_stream import ClientStream
from . import snapshots
from .host import SessionHost
from .live import LiveSession
from .manifest import Manifest, decode, encode
from .unnamed import report_end

if TYPE_CHECKING:
    from .storage import Storage

log = logging.getLogger("toolcell")

Key = tuple[str, str]  # A tenant and a name.

_POLL_SECONDS = 0.05
_ENDED = (
    "The session's process has ended, so what steps did to its variables since its last save is "
    "lost. Its files and packages {}."
)
_FILES_LOST = "The session's cell was lost, so its files are as last saved."
_TAKEN_OVER = "another replica has taken the session over. Try again."


class HeldSession:
    manifest: Manifest

    def __init__(self, host: SessionHost, storage: "Storage", key: Key) -> None:
        self._host, self._storage, self.key = host, storage, key
        self.id = ""  # Set while this server has the lease.
        self.live: LiveSession | None = None
        self.turn = asyncio.Lock()
        self.users = 0  # Those who have the turn, or wait for it.
        self.last_used = time.monotonic()
        self.retry_at = 0.0  # After a save has failed.
        self.has_unsaved_files = False
        self.interrupted: asyncio.Future[None] | None = None  # The running step's.
        self._notes: list[str] = []
        self._written: set[str] = set()  # Blobs of commits that may or may not have happened.

    @property
    def is_running(self) -> bool:
        return bool(self.live and not (self.live.has_ended or self.live.cell.has_ended))

    async def acquire(self) -> None:
        """Wait until the server that holds the session has saved it, or its lease has run out."""
        self.drop()
        table, settings = self._storage.table, self._host.settings
        deadline = time.monotonic() + 2 * settings.max_timeout + settings.package_timeout
        while not (stored := await self._storage.call(table.acquire, self.key)):
            if time.monotonic() > deadline:
                raise UnavailableError(
                    "another replica has not handed the session over. Try again."
                )
            await asyncio.sleep(_POLL_SECONDS)
        manifest = decode(stored.manifest)
        if stored.live:  # Its holder ended without saving it.
            manifest = manifest.changed(is_behind=True, steps=max(1, manifest.steps))
        self.id, self.manifest = stored.id, manifest

    async def commit(self, manifest: Manifest, live: bool = True, release: bool = False) -> None:
        """Make this the saved session, and remove the blobs that only the previous one needed."""
        storage, previous = self._storage, self.manifest
        try:
            is_held = await storage.call(
                storage.table.update,
                self.id,
                release,
                live=live and bool(self.live),
                manifest=encode(manifest),
                summary=manifest.summary(self.key[1]).SerializeToString(),
            )
        except UnavailableError:
            self._written.update(manifest.blobs)
            self.has_unsaved_files = True  # The cell may have the change already.
            raise
        if not is_held:
            self.drop()
            await storage.blobs.remove(manifest.blobs.keys() - previous.blobs.keys())
            raise UnavailableError(_TAKEN_OVER)
        self.manifest, written, self._written = manifest, self._written, set()
        if release:
            self.drop()
        await storage.blobs.remove(written.union(previous.blobs).difference(manifest.blobs))

    async def step(
        self,
        principal: Principal,
        step: pb.Step,
        client: ClientStream,
        logs: LiveLogs | None,
        interrupted: asyncio.Future[None],
    ) -> pb.Result:
        self.interrupted = interrupted
        try:
            live = await self._wake(principal, step.source)
            result = await live.step(principal, step, client, logs, interrupted)
        finally:
            self.interrupted = None
        self.has_unsaved_files = True
        result.notes[:] = [*self._notes, *result.notes]
        if not interrupted.done():  # Otherwise its caller may have gone, and would not see them.
            self._notes = []
        if result.session_ended:
            is_whole = not live.cell.destruction
            try:
                await self.save(release=False)
            except ToolcellError as error:  # The next step tries again.
                log.warning('cannot save the session "%s": %s', self.key[1], error)
            is_whole = is_whole and not self.manifest.notes  # The next step gives them.
            report_end(result, _ENDED.format("remain" if is_whole else "are as last saved"))
        return result

    async def install(self, principal: Principal, dependencies: Iterable[str]) -> None:
        host, tenant = self._host, self.key[0]
        await self._save_if_ended()
        if self.live:
            await self.live.install(dependencies)
            program = self.live.program
        else:
            before = host.program(principal, self.manifest.options)
            if (program := host.with_dependencies(before, dependencies)) is before:
                return
            await host.execution.installer.install(tenant, program)
        await self.commit(host.with_packages(tenant, self.manifest, program))

    def interrupt(self) -> None:
        if self.interrupted and not self.interrupted.done():
            self.interrupted.set_result(None)

    async def save_files(self) -> None:
        if self.live and self.has_unsaved_files:
            manifest = await self._snapshot(self.live, variables=False)
            if manifest != self.manifest:
                await self.commit(manifest)
        self.has_unsaved_files = False

    async def save(self, release: bool) -> None:
        """Save everything, and give up the cell."""
        if self.id:
            live = self.live
            manifest = await self._snapshot(live, variables=True) if live else self.manifest
            await self.commit(manifest, live=False, release=release)
        self._close_cell()

    def drop(self) -> None:
        """Forget the session, which this server no longer holds."""
        self.id = ""
        self._close_cell()

    def lose(self) -> None:
        """Another server has taken it. A transfer may be under way, so its cell is not reused."""
        if self.live:
            self.live.cell.destroy()
        self.drop()

    async def _save_if_ended(self) -> None:
        """A cell whose process has ended is of use only for its files."""
        if self.live and not self.is_running:
            await self.save(release=False)

    def _close_cell(self) -> None:
        live, self.live, self.has_unsaved_files = self.live, None, False
        if live:
            live.close()

    async def _snapshot(self, live: LiveSession, variables: bool) -> Manifest:
        """If the cell is lost, the files of the last save stand."""
        manifest = self._host.with_packages(self.key[0], self.manifest, live.program)
        manifest = manifest.changed(steps=live.steps, is_behind=True)
        blobs, max_size = self._storage.blobs, self._host.settings.max_session_size
        snapshot = snapshots.Snapshot(blobs, self.id, live, manifest, max_size)
        try:
            await snapshot.add_files()
            if variables:
                await snapshot.add_variables()
            manifest = snapshot.manifest
        except CellLostError:
            live.cell.destroy()
            if self.has_unsaved_files:
                manifest = manifest.changed(notes=[_FILES_LOST])
        except OSError as error:
            raise UnavailableError(f"cannot read the session's files: {error.strerror}.") from None
        finally:
            await blobs.remove(snapshot.written.keys() - manifest.blobs.keys())
        return manifest

    async def _wake(self, principal: Principal, first_step: str) -> LiveSession:
        await self._save_if_ended()
        if self.live:
            return self.live
        live = await self._start(principal, first_step)
        try:
            notes = await snapshots.restore_variables(self._storage.blobs, live, self.manifest)
        except BaseException:
            live.close()
            raise
        if live.has_ended:  # They no longer fit, or loading one ends the process.
            live.close()
            live = await self._start(principal, first_step)
        if not self.id:
            live.close()
            raise UnavailableError(_TAKEN_OVER)
        self.live, self._notes = live, [*self.manifest.notes, *notes]
        # The step need not wait for this. It only lets a later holder say that steps were lost.
        self._storage.send(self._storage.table.update, self.id, live=True)
        return live

    async def _start(self, principal: Principal, first_step: str) -> LiveSession:
        live, saved = LiveSession(self._host, principal, self.manifest.options), self.manifest
        live.steps = saved.steps
        try:
            if saved.lock:
                await self._host.execution.installer.seed_lock(
                    self.key[0], live.program, saved.lock
                )
            await live.start(principal, named=True)
            await live.suit_cell(first_step)
            await snapshots.restore_files(self._storage.blobs, live, saved.files)
        except BaseException as error:
            live.close()
            if isinstance(error, OSError | CellLostError):
                raise FailedPreconditionError(
                    f"cannot restore the session's files: {error}. Delete some, or attach with "
                    "higher limits on `scratch` and `memory`."
                ) from None
            raise
        return live
