"""The service behind every transport. It speaks in the contract's messages, and knows no wire."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator
from functools import partial

from toolcell import InvalidArgumentError, PermissionDeniedError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.authenticator import Gate
from ..access.principal import Principal
from ..config.settings import Settings
from ..execution.installer import Progress
from ..execution.live_logs import LiveLogs
from ..execution.runner import Runner
from ..model.runtime import Runtime
from ..registry.catalog import Catalog
from ..registry.inspection import Inspector
from ..registry.tool import Tool
from ..telemetry.readiness import Readiness
from ..telemetry.traces import is_traceparent
from .batches import run_batch
from .calls import Calls, Route
from .client_stream import Caller
from .sessions import Sessions
from .warmer import Warmer


class Service:
    def __init__(
        self, settings: Settings, catalog: Catalog, runner: Runner, inspector: Inspector, gate: Gate
    ) -> None:
        self._settings, self._catalog, self._runner = settings, catalog, runner
        self._inspector, self._gate = inspector, gate
        self._warmer = Warmer(catalog, runner)
        self._calls = Calls(settings, catalog, runner, gate)
        self._sessions = Sessions(settings, self._calls, runner, gate)
        self.readiness = Readiness(runner)
        self.sinks = self._calls.sinks
        if settings.http:
            from ..telemetry.metrics import Metrics

            self._metrics = Metrics(settings, runner.pool, gate, self.readiness)
            self.sinks.append(self._metrics.count)
        self.execute, self.run, self.call = self._calls.execute, self._calls.run, self._calls.call
        self.session = self._sessions.serve

    def admit(self, authorization: str | None, traceparent: object = None) -> Principal:
        """Whom a request with these headers comes from. Every method takes that."""
        who = self._gate.admit(authorization)
        if traceparent and is_traceparent(traceparent):
            return dataclasses.replace(who, traceparent=str(traceparent))
        return who

    def metrics(self, who: Principal) -> bytes:
        """In Prometheus's text format. They are kept only if the server has `http`."""
        who.require("metrics")
        return self._metrics.page()

    async def stream(
        self, who: Principal, requests: AsyncIterator[pb.StreamRequest]
    ) -> AsyncIterator[pb.Event]:
        first = await anext(requests, None)
        if not (first and first.HasField("start")):
            raise InvalidArgumentError("a stream's first message must be `start`.")
        caller = Caller(first.start.functions)

        async def run(logs: LiveLogs | None) -> pb.Result:
            return await self._calls.perform(who, first.start.request, Route(caller, logs))

        async def read_answers() -> None:
            with contextlib.suppress(InvalidArgumentError):
                async for request in requests:
                    caller.answer(request.answer)
            caller.hang_up()

        reader = asyncio.create_task(read_answers())
        try:
            async with contextlib.aclosing(caller.events(run, first.start.logs)) as events:
                async for event in events:
                    yield event
        finally:
            reader.cancel()

    def batch(self, who: Principal, request: pb.BatchRequest) -> AsyncIterator[pb.BatchResult]:
        async def perform(item: pb.Request) -> pb.Result:
            # A refusal for want of room would waste the items that have run.
            return await self._calls.perform(self._gate.refresh(who), item, Route(patient=True))

        return run_batch(request, perform, self._settings.cells)

    async def register_tool(self, who: Principal, request: pb.RegisterToolRequest) -> pb.Tool:
        return await self._register(who, request, None)

    async def register_tool_with_progress(
        self, who: Principal, request: pb.RegisterToolRequest
    ) -> AsyncIterator[pb.RegisterToolEvent]:
        lines = asyncio.Queue[str | None]()
        task = asyncio.create_task(self._register(who, request, lines.put_nowait))
        task.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            while (line := await lines.get()) is not None:
                yield pb.RegisterToolEvent(progress=line)
            yield pb.RegisterToolEvent(tool=task.result())
        finally:
            task.cancel()

    async def get_tool(self, who: Principal, request: pb.GetToolRequest) -> pb.Tool:
        who.require("call", "tools")
        tool = await self._catalog.find(who.tenant, request.name)
        described = pb.Tool(packages=self._runner.versions(tool.program))
        described.MergeFrom(tool.definition)
        return described

    async def definition(self, who: Principal, name: str) -> pb.Tool:
        """For one who is about to call it. It is not a copy, and must not be changed."""
        who.require("call")
        return (await self._catalog.find(who.tenant, name)).definition

    def snapshot(self, who: Principal) -> object:
        """Cheap to take. Two are equal unless the caller's tools or languages have changed."""
        return self._catalog.entries(who.tenant), list(self._catalog.languages(who.tenant))

    async def list_tools(
        self, who: Principal, request: pb.ListToolsRequest
    ) -> pb.ListToolsResponse:
        who.require("call", "tools")
        await self._catalog.folder.all_inspected()
        entries = self._catalog.entries(who.tenant)
        broken = {name: entry for name, entry in entries.items() if isinstance(entry, str)}
        return pb.ListToolsResponse(
            tools=[self._summary(entry) for entry in entries.values() if isinstance(entry, Tool)],
            broken=broken | self._catalog.folder.broken,
        )

    async def delete_tool(
        self, who: Principal, request: pb.DeleteToolRequest
    ) -> pb.DeleteToolResponse:
        who.require("tools")
        await self._catalog.delete(who.tenant, request.name)
        return pb.DeleteToolResponse()

    async def list_runtimes(
        self, who: Principal, request: pb.ListRuntimesRequest
    ) -> pb.ListRuntimesResponse:
        runtimes = [await self._describe(each) for each in self._catalog.languages(who.tenant)]
        return pb.ListRuntimesResponse(runtimes=runtimes)

    async def register_runtime(
        self, who: Principal, request: pb.RegisterRuntimeRequest
    ) -> pb.Runtime:
        who.require("runtimes")
        await self._catalog.catch_up()
        runtime = self._catalog.draft_runtime(who.tenant, request.folder, request.replace)
        await self._runner.backends.provide_image(runtime)
        # One that cannot start is refused now, while its author is listening.
        await self._warmer.warm_runtime(who.tenant, runtime)
        await self._catalog.register_runtime(who.tenant, runtime, request.folder)
        return await self._describe(runtime)

    async def delete_runtime(
        self, who: Principal, request: pb.DeleteRuntimeRequest
    ) -> pb.DeleteRuntimeResponse:
        who.require("runtimes")
        await self._catalog.delete_runtime(who.tenant, request.name)
        return pb.DeleteRuntimeResponse()

    async def start(self) -> None:
        await self._runner.backends.start()
        tenant = self._gate.first_tenant
        if self._settings.prewarm:
            await self._warmer.warm_all(tenant)
        await self.readiness.check()
        self._warmer.later(self.readiness.follow())
        self._warmer.later(self._gate.follow())
        if self._settings.http:
            self._warmer.later(self._metrics.publish())
        self._catalog.follow(partial(self._warmer.adopt, warm=self._settings.prewarm))
        if self._settings.reload:
            self._warmer.later(self._catalog.folder.follow(partial(self._warm, tenant)))

    def drain(self) -> None:
        self._sessions.drain()

    def cancel_calls(self) -> None:
        self._warmer.stop()
        self._runner.pool.cancel_calls()

    async def close(self) -> None:
        self.cancel_calls()
        await self._runner.close()
        self._catalog.close()

    async def _register(
        self, who: Principal, request: pb.RegisterToolRequest, progress: Progress | None
    ) -> pb.Tool:
        who.require("tools")
        tenant = who.tenant
        if request.tool.backend not in ("", "auto") and not self._settings.allow_backend:
            raise PermissionDeniedError(
                "backend: this server does not let registered tools choose a back end. "
                "The operator can set allow_backend."
            )
        await self._catalog.catch_up()
        tool = self._catalog.draft(tenant, request.tool, request.replace)
        who.check_grants(request.tool.grants)
        async with who.quota or contextlib.nullcontext():
            await self._runner.install(tenant, tool.program, progress)
            inspected = await self._inspector.complete(tenant, tool)
        await self._runner.install(tenant, inspected.program)
        await self._catalog.register(tenant, inspected, request.replace)
        self._warm(tenant, inspected)
        return self._summary(inspected)

    def _warm(self, tenant: str, tool: Tool) -> None:
        if self._settings.prewarm:
            self._warmer.warm_later(tenant, tool)

    def _summary(self, tool: Tool) -> pb.Tool:
        summary = tool.summary()
        summary.packages.update(self._runner.versions(tool.program))
        return summary

    async def _describe(self, runtime: Runtime) -> pb.Runtime:
        backend, problem = await self._runner.describe(runtime)
        return pb.Runtime(
            name=runtime.name,
            aliases=runtime.aliases,
            extensions=runtime.extensions,
            mime_types=runtime.mime_types,
            available=problem is None,
            problem=problem,
            backend=backend,
        )
