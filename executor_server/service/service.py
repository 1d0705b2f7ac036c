"""The service behind every transport. It takes and returns the proto's messages."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from functools import partial

from msgspec.structs import replace

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.authenticator import Authenticator
from ..access.byte_budget import Holds
from ..access.principal import Principal
from ..cells.clock import CallClock
from ..cells.readiness import Readiness
from ..config.settings import Settings
from ..execution.live_logs import LiveLogs
from ..execution.stack import ExecutionStack
from ..model.grading import Grading
from ..model.runtime import Runtime
from ..registry.catalog import Catalog
from ..registry.inspection import Inspector
from ..telemetry.traces import is_traceparent
from .background import BackgroundTasks
from .batches import Batch
from .client_stream import ClientStream
from .dispatcher import CallOrigin, Dispatcher
from .history import History
from .intake import Intake
from .provisioner import Provisioner
from .sessions.files import NamedFiles
from .sessions.host import SessionHost
from .sessions.keeper import Keeper
from .sessions.named import NamedSessions
from .sessions.slots import SessionSlots
from .sessions.unnamed import UnnamedSessions
from .sessions.workers import WorkerRouter
from .submitted.calls import BackgroundCalls
from .tools import Tools
from .upgrades import start_upgrades
from .waiting_room import WaitingRoom


class Service:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        execution: ExecutionStack,
        inspector: Inspector,
        authenticator: Authenticator,
        is_private: bool,
    ) -> None:
        self._settings, self._catalog, self._execution = settings, catalog, execution
        self._authenticator = authenticator
        self._tasks = BackgroundTasks()
        self._provisioner = Provisioner(catalog, execution, self._tasks, settings.prewarm)
        self._dispatcher = Dispatcher(settings, catalog, execution, authenticator)
        slots = SessionSlots(settings)
        host = SessionHost(settings, self._dispatcher, execution, authenticator, slots)
        self._sessions = UnnamedSessions(host)
        self.intake = Intake(settings)
        self._waiting_room = WaitingRoom(settings)
        self.readiness = Readiness(execution.backends, execution.pool)
        self.sinks = self._dispatcher.sinks
        background = self._background = BackgroundCalls(
            settings, self._dispatcher, execution.pool, self.intake, authenticator, is_private
        )
        self._history = History(settings, is_private, background)
        if settings.history:
            self.sinks.append(self._history.add)
        if settings.http:
            from ..telemetry.metrics import Metrics

            self._metrics = Metrics(
                settings, execution.pool, authenticator, self.readiness, self._history.dropped
            )
            self.sinks.append(self._metrics.count)
        self.execute, self.run, self.call = (
            self._dispatcher.execute,
            self._dispatcher.run,
            self._dispatcher.call,
        )
        self.session = self._sessions.serve
        self._keeper, self._router = Keeper(host, is_private), WorkerRouter(settings)
        named, files = NamedSessions(host, self._keeper), NamedFiles(host, self._keeper)
        answering, streaming = self._router.answering, self._router.streaming
        self.attach_session = answering("AttachSession", named.attach)
        self.get_session, self.list_sessions = answering("GetSession", named.get), named.list_all
        self.delete_session = answering("DeleteSession", named.delete)
        self.interrupt_session = answering("InterruptSession", named.interrupt)
        self.install_packages = answering("InstallPackages", named.install)
        self.run_step = streaming("RunStep", named.run_step)
        self.upload_file = answering("UploadFile", files.upload)
        self.download_file = streaming("DownloadFile", files.download)
        self.list_files = answering("ListFiles", files.list_all)
        self.delete_file = answering("DeleteFile", files.delete)
        self.save_sessions = self._keeper.finish
        self.submit, self.wait, self.cancel = background.submit, background.wait, background.cancel
        self.background_drained = background.drained

        self.get_call, self.list_calls = self._history.get, self._history.list_all

        tools = Tools(settings, catalog, execution.installer, inspector, self._provisioner)
        self.register_tool, self.delete_tool = tools.register, tools.delete
        self.register_tool_with_progress = tools.register_with_progress
        self.get_tool, self.list_tools = tools.get, tools.list_all
        self.list_tool_versions, self.rollback_tool = tools.list_versions, tools.rollback

    def authenticate(self, authorization: str | None, traceparent: object = None) -> Principal:
        """The principal of a request with these headers. Every other method takes it."""
        principal = self._authenticator.authenticate(authorization)
        parent = str(traceparent) if traceparent and is_traceparent(traceparent) else ""
        holds = self.intake.holds(principal.tenant)
        return replace(
            principal, traceparent=parent, authorization=authorization or "", holds=holds
        )

    def metrics(self, principal: Principal) -> bytes:
        """In Prometheus's text format. They are kept only if the server has `http`."""
        principal.require("metrics")
        return self._metrics.page()

    async def run_when_free(
        self, principal: Principal, message: pb.RunRequest, grading: Grading | None = None
    ) -> pb.Result:
        """Like `run`, but it waits while the server is full or the tenant is over its rate."""
        principal.require("run")
        origin = CallOrigin(wait_for_capacity=True, grading=grading)
        arrived = time.perf_counter()
        async with self._waiting_room.turn(principal.tenant):
            waited = time.perf_counter() - arrived
            latest = self._authenticator.refresh(principal)  # It may have been revoked meanwhile.
            call = self._dispatcher.run(latest, message, origin)
            del message  # The call frees its files once they are in its cell.
            result = await call
        result.usage.queue_time += waited
        return result

    async def stream(
        self, principal: Principal, requests: AsyncIterator[pb.StreamRequest]
    ) -> AsyncGenerator[pb.Event, None]:
        first = await anext(requests, None)
        if not (first and first.HasField("start")):
            raise InvalidArgumentError("a stream's first message must be `start`.")
        if first.start.tools and first.start.request.HasField("call"):
            raise InvalidArgumentError("`tools` is for ad-hoc code. A tool has its own grants.")
        client, wants_logs = ClientStream.started_by(principal, first.start), first.start.logs
        unsent = [first.start.request]
        del first  # The call frees its files once they are in its cell.

        async def run(logs: LiveLogs | None) -> pb.Result:
            return await self._dispatcher.perform(principal, unsent.pop(), CallOrigin(client, logs))

        reader = asyncio.create_task(client.read_answers(requests))
        try:
            async with contextlib.aclosing(client.events(run, wants_logs)) as events:
                async for event in events:
                    yield event
        finally:
            reader.cancel()

    def batch(
        self, principal: Principal, request: pb.BatchRequest
    ) -> AsyncIterator[pb.BatchResult]:
        async def whole() -> AsyncIterator[pb.BatchRequest]:
            yield request

        return self.batch_stream(principal, whole())

    def batch_stream(
        self, principal: Principal, parts: AsyncIterator[pb.BatchRequest]
    ) -> AsyncGenerator[pb.BatchResult, None]:
        def perform(item: pb.Request, holds: Holds, clock: CallClock) -> Awaitable[pb.Result]:
            current = replace(self._authenticator.refresh(principal), holds=holds)
            # Wait if the server is full: failing the batch would waste the items that have run.
            origin = CallOrigin(wait_for_capacity=True, clock=clock)
            return self._dispatcher.perform(current, item, origin)

        new_holds = partial(self.intake.item_holds, principal.tenant)
        return Batch(perform, new_holds, self._settings.cells).results(parts)

    async def definition(self, principal: Principal, name: str) -> pb.Tool:
        """A tool's definition, for a client that will call it.

        It is shared, so do not change it.
        """
        principal.require("call")
        return (await self._catalog.find(principal.tenant, name)).definition

    def tool_names(self, principal: Principal) -> list[str]:
        """Those that it may grant to code. Unlike a listing, this waits for no inspection."""
        return [
            name for name in self._catalog.entries(principal.tenant) if principal.may_grant(name)
        ]

    def language_name(self, principal: Principal, spelling: str) -> str:
        return self._catalog.languages(principal.tenant).find(spelling).name

    def snapshot(self, principal: Principal) -> object:
        """A cheap value that compares equal until the tenant's tools or languages change."""
        return self._catalog.entries(principal.tenant), list(
            self._catalog.languages(principal.tenant)
        )

    async def list_runtimes(
        self, principal: Principal, request: pb.ListRuntimesRequest
    ) -> pb.ListRuntimesResponse:
        runtimes = [
            await self._describe(each) for each in self._catalog.languages(principal.tenant)
        ]
        return pb.ListRuntimesResponse(runtimes=runtimes)

    async def register_runtime(
        self, principal: Principal, request: pb.RegisterRuntimeRequest
    ) -> pb.Runtime:
        principal.require("runtimes")
        await self._catalog.catch_up()
        runtime = self._catalog.validate_runtime(principal.tenant, request.folder, request.replace)
        await self._execution.backends.provide_image(runtime)
        # Start it now, so that a broken runtime fails the registration and not a later call.
        async with principal.quota or contextlib.nullcontext():
            await self._execution.warmer.warm_runtime(principal.tenant, runtime, required=True)
        await self._catalog.register_runtime(principal.tenant, runtime, request.folder)
        return await self._describe(runtime)

    async def delete_runtime(
        self, principal: Principal, request: pb.DeleteRuntimeRequest
    ) -> pb.DeleteRuntimeResponse:
        principal.require("runtimes")
        await self._catalog.delete_runtime(principal.tenant, request.name)
        return pb.DeleteRuntimeResponse()

    async def start(self) -> None:
        self._keeper.start()
        self._history.start()
        await self._execution.backends.start()
        start_upgrades(self._catalog, self._execution.installer, self._tasks)
        tenant = self._authenticator.first_tenant
        await self._provisioner.provision_all(tenant)
        await self.readiness.check()
        self._tasks.start(self.readiness.watch())
        self._tasks.start(self._authenticator.watch())
        self._tasks.start(self.intake.return_free_memory())
        self._tasks.start(self._background.sweep())
        if self._settings.http:
            self._tasks.start(self._metrics.publish())
        self._catalog.watch(self._provisioner.provision_later)
        if self._settings.reload:
            on_change = partial(self._provisioner.provision_later, tenant)
            self._tasks.start(self._catalog.folder.watch(on_change))

    def drain(self) -> None:
        self._sessions.drain()
        self._keeper.drain()
        self._background.drain()

    def cancel_calls(self) -> None:
        self._tasks.cancel()
        self._background.stop_calls()
        self._execution.pool.cancel_calls()

    async def close(self) -> None:
        self.cancel_calls()
        await self._background.close()
        await self._keeper.close()
        await self._router.close()
        await self._execution.close()
        await self._history.close()
        self._catalog.close()

    async def _describe(self, runtime: Runtime) -> pb.Runtime:
        backend, problem = await self._execution.backends.describe(runtime)
        return pb.Runtime(
            name=runtime.name,
            aliases=runtime.aliases,
            extensions=runtime.extensions,
            mime_types=runtime.mime_types,
            available=problem is None,
            problem=problem,
            backend=backend,
        )
