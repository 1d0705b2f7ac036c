"""Checks a call, builds its execution request, has it run, and checks its result."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec

from toolcell import (
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnavailableError,
)
from toolcell.v1 import toolcell_pb2 as pb

from ..access.authenticator import Authenticator
from ..access.principal import Principal
from ..access.quota import ServerFullError
from ..cells.clock import CallClock
from ..config.settings import Settings
from ..execution.live_logs import LiveLogs
from ..execution.outcome import failed
from ..execution.request import ExecutionRequest, Mode
from ..execution.stack import ExecutionStack
from ..model.files import free_names, read_files
from ..model.grading import Grading
from ..model.grants import NOTHING
from ..model.json_text import checked_input
from ..model.limits import CallLimits, background_hint, check_size, resolve_limits
from ..model.names import check_tool_name
from ..model.program import Program
from ..model.secrets import Mask, read_secrets
from ..registry.catalog import Catalog
from ..registry.tool import AdHoc, Tool, build_program
from ..telemetry.observer import CallObserver, Sink
from .client_stream import ClientStream
from .nested_calls import CallChain, NestedCalls

_Run = Callable[[ExecutionRequest], Awaitable[pb.Result]]

_RETRY_SECONDS = 0.05


class UncheckedResultError(UnavailableError):
    """The check of one call's result found no verdict. Other calls are not affected."""


@dataclass(frozen=True, slots=True)
class Background:
    """How a background call goes on once it has passed its checks."""

    keep: Callable[[CallObserver, Callable[[], Awaitable[pb.Result]]], Awaitable[pb.Result]]
    turn: Callable[[], contextlib.AbstractAsyncContextManager[None]]


@dataclass(frozen=True, slots=True)
class CallOrigin:
    """Where a call came from. The default is a plain request from a client."""

    client: ClientStream | None = None  # Set for a call on a stream.
    logs: LiveLogs | None = None
    chain: CallChain | None = None  # Set for a call from a running tool.
    wait_for_capacity: bool = False  # Retry, and do not fail, while the server is full.
    clock: CallClock | None = None  # Set if the caller follows the call's progress.
    background: Background | None = None
    grading: Grading | None = None


_DIRECT = CallOrigin()


class Dispatcher:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        execution: ExecutionStack,
        authenticator: Authenticator,
    ) -> None:
        self._settings, self._catalog, self._authenticator = settings, catalog, authenticator
        self._runner, self._pool = execution.runner, execution.pool
        self._default_limits = execution.specs.default_limits
        self._schema_checks = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(2))
        self.sinks: list[Sink] = []

    def perform(
        self, principal: Principal, message: pb.Request, origin: CallOrigin
    ) -> Awaitable[pb.Result]:
        """These methods let go of `message`, so that its files can be freed during the call."""
        match message.WhichOneof("kind"):
            case "execute":
                return self.execute(principal, message.execute, origin)
            case "run":
                return self.run(principal, message.run, origin)
            case "call":
                return self.call(principal, message.call, origin)
        raise InvalidArgumentError("the request must hold one of `execute`, `run` and `call`.")

    async def execute(
        self, principal: Principal, message: pb.ExecuteRequest, origin: CallOrigin = _DIRECT
    ) -> pb.Result:
        with CallObserver(self.sinks, principal, "execute") as observer:
            if message.name:
                check_tool_name(message.name)
            request = self._ad_hoc_request(observer, origin, message)
            del message
            return observer.ended(await self._start(observer, request, origin))

    async def run(
        self, principal: Principal, message: pb.RunRequest, origin: CallOrigin = _DIRECT
    ) -> pb.Result:
        with CallObserver(self.sinks, principal, "run") as observer:
            request = self._ad_hoc_request(observer, origin, message)
            del message
            return observer.ended(await self._start(observer, request, origin))

    async def call(
        self, principal: Principal, message: pb.CallRequest, origin: CallOrigin = _DIRECT
    ) -> pb.Result:
        chain = origin.chain
        with CallObserver(self.sinks, principal, "call", chain.parent if chain else "") as observer:
            observer.content.asked_for = message.name
            if not chain:  # A nested call was checked against the calling tool's grants instead.
                principal.require("call")
            tool = await self._catalog.find(principal.tenant, message.name, message.version)
            observer.record.tool, observer.record.version = tool.name, tool.version
            request = self._tool_request(observer, origin, tool, message)
            del message
            result = await self._start(observer, request, origin, tool)
            if result.status in (pb.STATUS_TIMEOUT, pb.STATUS_CPU_LIMIT) and not origin.background:
                result.error.message += background_hint(
                    self._settings, tool.definition.limits, request.limits
                )
            result.version = tool.version
            return observer.ended(result)

    def build_request(
        self,
        observer: CallObserver,
        origin: CallOrigin,
        program: Program,
        limits: CallLimits,
        mode: Mode,
        data: bytes,
        files: dict[str, bytes],
        secrets: Mapping[str, str],
        functions: frozenset[str],
    ) -> ExecutionRequest:
        """The parts must have been checked. `functions` are the client's that it may call."""
        principal, tool_calls = observer.principal, None
        clock = origin.clock or CallClock()
        observer.record.language = program.runtime.name
        observer.began(data, [*secrets.values(), *(origin.chain.secrets if origin.chain else ())])
        if functions or program.grants.tools or (origin.client and origin.client.tools):
            tool_calls = NestedCalls(
                self._settings,
                self._pool,
                principal.quota,
                clock,
                lambda message, chain, clock: self.call(
                    principal, message, CallOrigin(chain=chain, clock=clock)
                ),
                program.grants.tools,
                functions,
                origin.client,
                Mask(secrets.values()),
                (origin.chain or CallChain()).below(observer.record.id, secrets.values()),
            ).serve
        return ExecutionRequest(
            principal.tenant,
            program,
            limits,
            mode,
            data,
            files,
            secrets,
            principal.traceparent,
            origin.logs,
            tool_calls,
            # A session holds its cell while a step waits for the compiler.
            nested=origin.chain is not None or mode == "session",
            grading=origin.grading,
            clock=clock,
            # Its caller may hold the room that a nested call would wait for.
            holds=None if origin.chain else principal.holds,
        )

    def _start(
        self,
        observer: CallObserver,
        request: ExecutionRequest,
        origin: CallOrigin,
        tool: Tool | None = None,
    ) -> Awaitable[pb.Result]:
        run = partial(self._run_checked, tool) if tool else self._runner.run
        if not (background := origin.background):
            return _within_quota(observer.principal, request, origin, run)

        async def in_turn() -> pb.Result:
            arrived = time.perf_counter()
            if tool and (invalid := await self._check_input(tool, request)):
                return invalid
            async with background.turn():
                waited = time.perf_counter() - arrived
                if tool:  # The operator may have taken a grant back meanwhile.
                    self._check_grants(request.tenant, tool)
                result = await _within_quota(observer.principal, request, origin, run)
            result.usage.queue_time += waited
            return result

        return background.keep(observer, in_turn)

    def _check_grants(self, tenant: str, tool: Tool) -> None:
        if tool.program.grants is not NOTHING and not tool.definition.read_only:
            self._authenticator.check_stored_grants(tenant, tool.definition)

    def _ad_hoc_request(
        self, observer: CallObserver, origin: CallOrigin, message: pb.ExecuteRequest | pb.RunRequest
    ) -> ExecutionRequest:
        program = self.program(observer.principal, message)
        limits, files = self.limits(message, bool(origin.background)), self.files(message)
        secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        mode: Mode
        if isinstance(message, pb.RunRequest):
            mode, data = "script", message.stdin
            check_size("stdin", len(data), "max_input", self._settings.max_input)
        else:
            mode, data = "tool", checked_input(message.input_json, self._settings)
        if origin.grading and files:
            program, files = program.beside(files), {}
        functions = origin.client.functions if origin.client else frozenset()
        request = self.build_request(
            observer, origin, program, limits, mode, data, files, secrets, functions
        )
        if isinstance(message, pb.RunRequest) and message.last_value:
            return msgspec.structs.replace(request, last_value=True)
        return request

    def _tool_request(
        self, observer: CallObserver, origin: CallOrigin, tool: Tool, message: pb.CallRequest
    ) -> ExecutionRequest:
        tenant, program, limits = observer.principal.tenant, tool.program, tool.limits
        if (background := bool(origin.background)) or message.HasField("limits"):
            own = tool.definition.limits
            limits = resolve_limits(self._settings, message.limits, tool=own, background=background)
        text = message.input_json or tool.missing_input
        data, files = checked_input(text, self._settings), self.files(message)
        secrets: dict[str, str] = {}
        if program.grants is not NOTHING:
            self._check_grants(tenant, tool)
            # Otherwise a caller's file could replace the tool's code, and run with its grants.
            if clashes := program.files.keys() - free_names(program.files, files):
                raise InvalidArgumentError(
                    f'the tool "{tool.name}" has its own file {min(clashes)!r}. Rename yours.'
                )
            secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        functions: frozenset[str] = frozenset()
        if origin.client:
            # A client's function may stand in for a missing tool, but never replace a real one.
            offered = program.grants.tools & origin.client.functions
            functions = frozenset(name for name in offered if not self._catalog.has(tenant, name))
        return self.build_request(
            observer, origin, program, limits, "tool", data, files, secrets, functions
        )

    async def _check_input(self, tool: Tool, request: ExecutionRequest) -> pb.Result | None:
        if mismatch := await tool.input_mismatch(request.data, self._schema_checks[request.tenant]):
            message = f'input does not match the schema of "{tool.name}": {mismatch}.'
            return failed(pb.Result(), pb.STATUS_INVALID_INPUT, "SchemaError", message)
        return None

    async def _run_checked(self, tool: Tool, request: ExecutionRequest) -> pb.Result:
        if invalid := await self._check_input(tool, request):
            return invalid
        result = await self._runner.run(request)
        if not (schema := tool.output_schema) or result.status != pb.STATUS_OK:
            return result
        processes = self._schema_checks[request.tenant]
        try:
            mismatch = await schema.mismatch(result.value_json.encode(), processes)
        except ResourceExhaustedError as error:  # That code would say that nothing ran.
            raise UncheckedResultError(f"the tool ran, but {error}") from None
        if mismatch:
            message = f'the result does not match the output schema of "{tool.name}": {mismatch}.'
            return failed(result, pb.STATUS_ERROR, "OutputSchemaError", message)
        return result

    def files(self, message: AdHoc | pb.CallRequest | pb.Step) -> dict[str, bytes]:
        return read_files(message.files, self._settings.max_files_in) if message.files else {}

    def program(self, principal: Principal, message: AdHoc) -> Program:
        """Checks that the principal may run code of its own, with these packages and grants."""
        principal.require("run")
        program = build_program(message, self._catalog.languages(principal.tenant), self._settings)
        if program.dependencies and not self._settings.allow_packages:
            raise PermissionDeniedError(
                "dependencies: this server does not let ad-hoc code ask for packages. Register it "
                "as a tool, or have the operator set allow_packages."
            )
        if program.grants is not NOTHING:
            principal.check_grants(message.grants)
            for name in program.grants.tools:
                self._catalog.check_exists(principal.tenant, name)
        return program

    def limits(self, message: AdHoc, background: bool = False) -> CallLimits:
        if message.HasField("limits"):
            return resolve_limits(self._settings, message.limits, background=background)
        return self._default_limits


async def _within_quota(
    principal: Principal, request: ExecutionRequest, origin: CallOrigin, run: _Run
) -> pb.Result:
    """Run a request within its tenant's quota. A nested call uses the slot of its caller."""
    quota = None if request.nested else principal.quota
    if not (quota or origin.wait_for_capacity):
        return await run(request)
    arrived = time.perf_counter()
    while True:
        try:
            async with quota or contextlib.nullcontext():
                waited = time.perf_counter() - arrived
                result = await run(request)
        except ServerFullError:
            if not origin.wait_for_capacity:
                raise
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            result.usage.queue_time += waited
            return result
