"""Turns a request into an order: checks it, gives it what it was granted, and checks its result."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from toolcell import InvalidArgumentError, PermissionDeniedError, ResourceExhaustedError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.authenticator import Authenticator
from ..access.principal import Principal
from ..config.settings import Settings
from ..execution.live_logs import LiveLogs
from ..execution.outcome import failed
from ..execution.request import ExecutionRequest
from ..execution.runner import Runner
from ..model.files import free_names, read_files
from ..model.grants import NOTHING
from ..model.json_text import checked_input
from ..model.limits import CallLimits, check_size, resolve_limits
from ..model.names import check_tool_name
from ..model.program import Program
from ..model.secrets import Mask, read_secrets
from ..registry.catalog import Catalog
from ..registry.tool import Tool, build_program
from ..telemetry.observer import CallObserver, Sink
from .client_stream import ClientStream
from .nested_calls import CallChain, NestedCalls

AdHoc = pb.ExecuteRequest | pb.RunRequest | pb.OpenSession
_Run = Callable[[ExecutionRequest], Awaitable[pb.Result]]

_RETRY_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class CallOrigin:
    """How a request came."""

    client: ClientStream | None = None  # On a stream.
    logs: LiveLogs | None = None
    chain: CallChain | None = None  # From a running tool.
    wait_for_capacity: bool = False  # It waits for room where another would be refused.


_DIRECT = CallOrigin()


class Dispatcher:
    def __init__(
        self, settings: Settings, catalog: Catalog, runner: Runner, authenticator: Authenticator
    ) -> None:
        self._settings, self._catalog, self._runner, self._authenticator = (
            settings,
            catalog,
            runner,
            authenticator,
        )
        self.sinks: list[Sink] = []

    async def perform(
        self, principal: Principal, request: pb.Request, origin: CallOrigin
    ) -> pb.Result:
        match request.WhichOneof("kind"):
            case "execute":
                return await self.execute(principal, request.execute, origin)
            case "run":
                return await self.run(principal, request.run, origin)
            case "call":
                return await self.call(principal, request.call, origin)
        raise InvalidArgumentError("the request must hold one of `execute`, `run` and `call`.")

    async def execute(
        self, principal: Principal, request: pb.ExecuteRequest, origin: CallOrigin = _DIRECT
    ) -> pb.Result:
        with CallObserver(self.sinks, principal, "execute") as observer:
            definition = pb.Tool(
                name=request.name and check_tool_name(request.name),
                source=request.source,
                entry=request.entry,
                input_as=request.input_as,
            )
            order = self.ad_hoc(principal, request, definition, origin.client)
            order.data = checked_input(request.input_json, self._settings)
            self.equip(order, observer, origin)
            return observer.ended(await _in_turn(principal, order, origin, self._runner.run))

    async def run(
        self, principal: Principal, request: pb.RunRequest, origin: CallOrigin = _DIRECT
    ) -> pb.Result:
        with CallObserver(self.sinks, principal, "run") as observer:
            order = self.ad_hoc(principal, request, pb.Tool(source=request.source), origin.client)
            order.mode, order.data = "script", request.stdin
            check_size("stdin", len(order.data), "max_input", self._settings.max_input)
            self.equip(order, observer, origin)
            return observer.ended(await _in_turn(principal, order, origin, self._runner.run))

    async def call(
        self, principal: Principal, request: pb.CallRequest, origin: CallOrigin = _DIRECT
    ) -> pb.Result:
        chain = origin.chain
        with CallObserver(self.sinks, principal, "call", chain.parent if chain else "") as observer:
            if not chain:  # A tool's calls are checked against its grants.
                principal.require("call")
            tool = await self._catalog.find(principal.tenant, request.name)
            observer.record.tool = tool.name
            order = self._registered(principal, tool, request)
            order.nested = chain is not None
            if origin.client:
                # A caller may fill a gap, but not stand in for a tool that this one relies on.
                offered = tool.program.grants.tools & origin.client.functions
                order.functions = frozenset(
                    name for name in offered if not self._catalog.has(principal.tenant, name)
                )
            self.equip(order, observer, origin)
            return observer.ended(
                await _in_turn(principal, order, origin, partial(self._run_checked, tool))
            )

    def ad_hoc(
        self, principal: Principal, request: AdHoc, definition: pb.Tool, client: ClientStream | None
    ) -> ExecutionRequest:
        """`definition` has the part of the request that only its kind has."""
        principal.require("run")
        program = self._program(principal, request, definition)
        order = ExecutionRequest(
            principal.tenant, program, self._limits(request), files=self.files(request)
        )
        order.secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        if client:
            order.functions = client.functions
        return order

    def equip(self, order: ExecutionRequest, observer: CallObserver, origin: CallOrigin) -> None:
        """Tie an order to its call."""
        observer.record.language, order.traceparent = (
            order.program.runtime.name,
            observer.principal.traceparent,
        )
        order.logs = origin.logs
        if order.calls_tools:
            order.tool_calls = NestedCalls(
                self._settings,
                self._runner.pool,
                observer.principal.quota,
                lambda request, chain: self.call(
                    observer.principal, request, CallOrigin(chain=chain)
                ),
                order.program.grants.tools,
                order.functions,
                origin.client,
                Mask(order.secrets.values()),
                (origin.chain or CallChain()).below(observer.record.id),
            ).serve

    def _registered(
        self, principal: Principal, tool: Tool, request: pb.CallRequest
    ) -> ExecutionRequest:
        limits = tool.limits
        if request.HasField("limits"):
            limits = resolve_limits(self._settings, tool.definition.limits, request.limits)
        schema = tool.input_schema
        text = request.input_json or ("{}" if schema and schema.wants_object else "")
        data = checked_input(text, self._settings)
        order = ExecutionRequest(
            principal.tenant, tool.program, limits, data=data, files=self.files(request)
        )
        if (grants := tool.program.grants) is not NOTHING:
            if not tool.definition.read_only:
                self._authenticator.check_stored(principal.tenant, tool.definition)
            # Otherwise a caller's code could take the place of the tool's, and have its grants.
            own = tool.program.files
            if clashes := own.keys() - free_names(own, order.files):
                raise InvalidArgumentError(
                    f'the tool "{tool.name}" has its own file {min(clashes)!r}. Rename yours.'
                )
            order.secrets = read_secrets(grants.secrets, self._settings.secrets)
        return order

    async def _run_checked(self, tool: Tool, order: ExecutionRequest) -> pb.Result:
        schema = tool.input_schema
        if schema and (mismatch := await schema.mismatch(order.data)):
            message = f'input does not match the schema of "{tool.name}": {mismatch}.'
            return failed(pb.Result(), pb.STATUS_INVALID_INPUT, "SchemaError", message)
        result = await self._runner.run(order)
        schema = tool.output_schema if result.status == pb.STATUS_OK else None
        if schema and (mismatch := await schema.mismatch(result.value_json.encode())):
            message = f'the result does not match the output schema of "{tool.name}": {mismatch}.'
            return failed(result, pb.STATUS_ERROR, "OutputSchemaError", message)
        return result

    def files(self, request: AdHoc | pb.CallRequest | pb.Step) -> dict[str, bytes]:
        return read_files(request.files, self._settings.max_files_in) if request.files else {}

    def _program(self, principal: Principal, request: AdHoc, definition: pb.Tool) -> Program:
        definition.language = request.language
        definition.preload.extend(request.preload)
        definition.dependencies.extend(request.dependencies)
        if request.HasField("grants"):
            definition.grants.CopyFrom(request.grants)
        program = build_program(
            definition, self._catalog.languages(principal.tenant), self._settings
        )
        if program.dependencies and not self._settings.allow_packages:
            raise PermissionDeniedError(
                "dependencies: this server does not let ad-hoc code ask for packages. Register it "
                "as a tool, or have the operator set allow_packages."
            )
        if program.grants is not NOTHING:
            principal.check_grants(request.grants)
            for name in program.grants.tools:
                self._catalog.check_exists(principal.tenant, name)
        return program

    def _limits(self, request: AdHoc) -> CallLimits:
        if request.HasField("limits"):
            return resolve_limits(self._settings, request.limits)
        return self._runner.default_limits


async def _in_turn(
    principal: Principal, order: ExecutionRequest, origin: CallOrigin, run: _Run
) -> pb.Result:
    """Run an order in its tenant's turn. A tool's own calls ride on the turn that it has."""
    quota = None if order.nested else principal.quota
    if not (quota or origin.wait_for_capacity):
        return await run(order)
    arrived = time.perf_counter()
    while True:
        try:
            async with quota or contextlib.nullcontext():
                waited = time.perf_counter() - arrived
                result = await run(order)
        except ResourceExhaustedError:
            if not origin.wait_for_capacity:
                raise
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            result.usage.queue_time += waited
            return result
