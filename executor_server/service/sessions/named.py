"""What a client can do with a named session, other than with its files."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator

from toolcell import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from toolcell._shared.contract import NOT_BEGUN
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...execution.live_logs import LiveLogs
from ...model.names import check_session_name, missing_session
from ...model.secrets import read_secrets
from ..client_stream import ClientStream
from .held import HeldSession, Key
from .host import SessionHost
from .keeper import Keeper
from .manifest import FORMAT_VERSION, Manifest, check_space, decode, encode
from .snapshots import store_files

_INTERRUPT_SECONDS = 5


def session_key(principal: Principal, name: str) -> Key:
    principal.require("run")
    return principal.tenant, check_session_name(name)


def check_access(principal: Principal, manifest: Manifest) -> None:
    """A session's state may hold what its grants gave it, so every user must be allowed them."""
    principal.check_grants(manifest.options.grants)


async def _peek(keeper: Keeper, key: Key) -> tuple[str, Manifest] | None:
    """A session's id and manifest, without waiting for its turn or its lease."""
    if held := keeper.held(key):
        return held.id, held.manifest
    stored = await keeper.storage.call(keeper.storage.table.read, key)
    return stored and (stored.id, decode(stored.manifest))


async def look_up(keeper: Keeper, principal: Principal, key: Key) -> tuple[str, Manifest]:
    """Like `_peek`, for a session that must exist, and that the principal must be allowed."""
    if not (found := await _peek(keeper, key)):
        raise missing_session(key[1])
    check_access(principal, found[1])
    return found


class NamedSessions:
    def __init__(self, host: SessionHost, keeper: Keeper) -> None:
        self._host, self._keeper = host, keeper

    async def attach(
        self, principal: Principal, request: pb.AttachSessionRequest
    ) -> pb.SessionInfo:
        key, given = session_key(principal, request.name), request.open
        while not (found := await _peek(self._keeper, key)):
            if created := await self._create(principal, key, given):
                return created
        manifest = found[1]
        check_access(principal, manifest)
        own = manifest.options
        if given.language:
            asked = self._host.program(principal, pb.OpenSession(language=given.language))
            if asked.runtime.name != own.language:
                raise AlreadyExistsError(
                    f'the session "{request.name}" is in {own.language}, not '
                    f"{asked.runtime.name}. Delete it, or choose another name."
                )
        if _merged(own, given) != own or not set(given.dependencies) <= set(own.dependencies):
            await self._keeper.in_turn(key, lambda held: self._change(principal, held, given))
        return await self.get(principal, pb.SessionName(name=request.name))

    async def get(self, principal: Principal, request: pb.SessionName) -> pb.SessionInfo:
        if not (found := await self._describe(*session_key(principal, request.name))):
            raise missing_session(request.name)
        return found[0]

    async def list_all(
        self, principal: Principal, _: pb.ListSessionsRequest
    ) -> pb.ListSessionsResponse:
        principal.require("run")
        found = await self._describe(principal.tenant, None)
        return pb.ListSessionsResponse(sessions=sorted(found, key=lambda info: info.name))

    async def delete(
        self, principal: Principal, request: pb.SessionName
    ) -> pb.DeleteSessionResponse:
        async def delete(held: HeldSession) -> None:
            check_access(principal, held.manifest)
            storage = self._keeper.storage
            await storage.call(storage.table.delete, held.id)
            held.drop()
            self._keeper.sweep_soon()

        await self.interrupt(principal, request)
        await self._keeper.in_turn(session_key(principal, request.name), delete)
        return pb.DeleteSessionResponse()

    async def interrupt(
        self, principal: Principal, request: pb.SessionName
    ) -> pb.InterruptSessionResponse:
        key, storage = session_key(principal, request.name), self._keeper.storage
        await look_up(self._keeper, principal, key)
        self._keeper.interrupt(key)
        if not self._keeper.held(key) and await storage.call(storage.table.ask_to_interrupt, key):
            # Wait for its holder, or the request could stop the caller's next step instead.
            deadline = time.monotonic() + _INTERRUPT_SECONDS
            while await storage.call(storage.table.awaits_interrupt, key):
                if time.monotonic() > deadline:
                    break
                await asyncio.sleep(0.05)
        return pb.InterruptSessionResponse()

    async def install(
        self, principal: Principal, request: pb.InstallPackagesRequest
    ) -> pb.SessionInfo:
        async def install(held: HeldSession) -> None:
            check_access(principal, held.manifest)
            await held.install(principal, request.dependencies)

        await self._keeper.in_turn(session_key(principal, request.name), install)
        return await self.get(principal, pb.SessionName(name=request.name))

    async def run_step(
        self, principal: Principal, requests: AsyncIterator[pb.StepRequest]
    ) -> AsyncGenerator[pb.Event, None]:
        first = await anext(requests, None)
        if not (first and first.HasField("start")):
            raise InvalidArgumentError("a step's first message must be `start`.")
        key, step = session_key(principal, first.start.name), first.start.step
        client = ClientStream.started_by(principal, first.start)
        interrupted = asyncio.Future[None]()

        async def run(logs: LiveLogs | None) -> pb.Result:
            async def work(held: HeldSession) -> pb.Result:
                if self._keeper.is_stopping:
                    raise UnavailableError(NOT_BEGUN)
                check_access(principal, held.manifest)
                return await held.step(principal, step, client, logs, interrupted)

            return await self._keeper.in_turn(key, work, on_cancel=interrupt)

        def interrupt() -> None:
            if not interrupted.done():
                interrupted.set_result(None)

        reader = asyncio.create_task(client.read_answers(requests))
        try:
            async with contextlib.aclosing(client.events(run, step.logs)) as events:
                async for event in events:
                    yield event
        finally:
            reader.cancel()
            client.disconnect()

    async def _describe(self, tenant: str, name: str | None) -> list[pb.SessionInfo]:
        storage, found = self._keeper.storage, []
        for row in await storage.call(storage.table.summaries, tenant, name):
            info = pb.SessionInfo.FromString(row.summary)
            info.expires, info.live = row.expires, row.live
            found.append(info)
        return found

    async def _create(
        self, principal: Principal, key: Key, given: pb.OpenSession
    ) -> pb.SessionInfo | None:
        """None if another request has just made it."""
        host, storage, id = self._host, self._keeper.storage, secrets.token_hex(16)
        if not given.language:
            raise missing_session(key[1])
        if not host.settings.sessions:
            raise FailedPreconditionError("this server has no sessions. Raise `sessions`.")
        program, files = host.program(principal, given), host.dispatcher.files(given)
        read_secrets(program.grants.secrets, host.settings.secrets)
        if principal.quota:
            await principal.quota.throttle()
        await host.spec(key[0], program, given)
        options = pb.OpenSession(language=program.runtime.name)
        manifest = Manifest(
            FORMAT_VERSION, _merged(options, given).SerializeToString(), time.time()
        )
        manifest = host.with_packages(key[0], manifest, program)
        limits, most = host.dispatcher.limits(given), host.settings.named_sessions
        manifest = await store_files(storage.blobs, id, manifest, files)
        info, created = manifest.summary(key[1]), True
        try:
            check_space(manifest.files, limits, host.settings)
            row = (info.SerializeToString(), encode(manifest))
            created = await storage.call(storage.table.create, key, id, *row, most)
        except (InvalidArgumentError, ResourceExhaustedError):
            created = False  # After any other error, the row may be there and need its files.
            raise
        finally:
            if files and not created:
                await storage.blobs.remove_session(id)
        if not created:
            return None
        self._keeper.adopt(key, id, manifest)
        info.expires = time.time() + host.settings.session_expiry
        return info

    async def _change(self, principal: Principal, held: HeldSession, given: pb.OpenSession) -> None:
        check_access(principal, held.manifest)
        host, options = self._host, _merged(held.manifest.options, given)
        host.program(principal, options)
        await held.save_files()
        check_space(held.manifest.files, host.dispatcher.limits(options), host.settings)
        if held.live and not held.live.try_to_change(options):
            await held.save(release=False)
        options.dependencies[:] = held.manifest.options.dependencies
        await held.commit(held.manifest.changed(opening=options.SerializeToString()))
        await held.install(principal, given.dependencies)


def _merged(own: pb.OpenSession, given: pb.OpenSession) -> pb.OpenSession:
    """The options of a session that is attached to, other than its dependencies."""
    merged = pb.OpenSession()
    merged.CopyFrom(own)
    if given.limits.ListFields():
        merged.limits.MergeFrom(given.limits)
    if given.grants.ListFields():
        merged.grants.CopyFrom(given.grants)
    merged.preload[:] = given.preload or own.preload
    merged.functions[:] = own.functions or given.functions  # Each step names its caller's own.
    return merged
