"""A session that has a cell: its steps, its installs, and saving and restoring its variables."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial

import msgspec

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...cellkit import wire
from ...cells.cell import Cell
from ...cells.clock import CallClock
from ...cells.raw_result import INTERRUPTED
from ...egress.tunnels import Handler, Tunnel
from ...execution.live_logs import LiveLogs
from ...execution.outcome import failed, printed_value
from ...execution.previews import preview
from ...execution.request import ExecutionRequest
from ...model.limits import CallLimits, check_size, resolve_limits
from ...model.secrets import read_secrets
from ...model.source import clean_source
from ...telemetry.observer import CallObserver
from ..client_stream import ClientStream
from ..dispatcher import CallOrigin
from .host import SessionHost
from .port import read_dependencies, send_variables, serve_port

_TRANSFER_SECONDS = 120
_FIXED = ("memory", "processes", "scratch")  # The limits that belong to the whole session.


class LiveSession:
    cell: Cell

    def __init__(self, host: SessionHost, principal: Principal, opening: pb.OpenSession) -> None:
        self._host, self._tenant, self._opening = host, principal.tenant, opening
        self.program = host.program(principal, opening)
        self.limits = host.execution.specs.with_room_for_logs(host.dispatcher.limits(opening))
        self._secrets = read_secrets(self.program.grants.secrets, host.settings.secrets)
        self.pending_files = host.dispatcher.files(opening)  # They go to the cell with a step.
        opening.ClearField("files")
        self.steps = 0
        self.has_ended = False  # Its process is gone, or cannot be trusted to go on.
        self._may_move = True
        self._held = contextlib.ExitStack()
        self._installing = asyncio.Lock()

    async def start(self, principal: Principal, named: bool = False) -> None:
        """Call `close` afterwards, even if this fails."""
        host, execution = self._host, self._host.execution
        await host.slots.take(self._held, principal, named)
        spec = await host.spec(self._tenant, self.program, self._opening)
        warm = execution.imports.choose(spec, None)
        self.cell = await execution.pool.take(spec, self.limits, warm)
        self._held.callback(lambda: execution.pool.give_back(self.cell))

    def close(self) -> None:
        self._held.close()

    def try_to_change(self, options: pb.OpenSession) -> bool:
        """False if these options need another cell."""
        limits = self._host.execution.specs.with_room_for_logs(
            self._host.dispatcher.limits(options)
        )
        own = self._opening
        if any(getattr(limits, name) != getattr(self.limits, name) for name in (*_FIXED, "logs")):
            return False
        if any(getattr(options, n) != getattr(own, n) for n in ("grants", "preload", "functions")):
            return False
        self._opening = options
        return True

    async def suit_cell(self, first_step: str) -> None:
        """Move to a plain cell if this step might change how libraries load.

        Only the first call can, since the cell may have files and packages after that.
        """
        warm, rules, pool = self.cell, self.program.runtime.imports, self._host.execution.pool
        may_move, self._may_move = self._may_move, False
        if may_move and warm.spec.imports and rules and rules.rules_out(first_step):
            self.cell = await pool.take(dataclasses.replace(warm.spec, imports=()), self.limits)
            pool.give_back(warm)

    async def step(
        self,
        principal: Principal,
        step: pb.Step,
        client: ClientStream,
        logs: LiveLogs | None,
        interrupted: asyncio.Future[None],
    ) -> pb.Result:
        with CallObserver(self._host.dispatcher.sinks, principal, "step") as observer:
            current = self._host.authenticator.refresh(principal)
            current.require("run")
            current.check_grants(self._opening.grants)
            if principal.quota:
                await principal.quota.throttle()
            try:
                await self.suit_cell(step.source)
                request = self._request(step, CallOrigin(client, logs), observer)
                result = await self._run(request, interrupted)
            except InvalidArgumentError as error:
                result = failed(pb.Result(), pb.STATUS_INVALID_INPUT, "InvalidArgument", str(error))
            if self.cell.in_session:
                self.pending_files.clear()
            result.session_ended = self.has_ended
            if result.status == pb.STATUS_OK:
                self._complete(result)
            return observer.ended(result)

    async def install(self, dependencies: Iterable[str]) -> dict[str, str]:
        """Returns the version of each package that the session now has."""
        installer = self._host.execution.installer
        async with self._installing:
            program = self._host.with_dependencies(self.program, dependencies)
            if program is not self.program and (
                added := await installer.install(self._tenant, program)
            ):
                # A step that ends meanwhile must not leave the cell with half of the files.
                await asyncio.shield(self.cell.add_packages(added))
                self.program = program
        return installer.versions(self.program)

    async def save_variables(
        self, write: Callable[[AsyncIterator[bytes]], Awaitable[None]]
    ) -> pb.Result:
        return await self._transfer("save", partial(serve_port, "save", write))

    async def restore_variables(self, content: AsyncIterator[bytes]) -> pb.Result:
        return await self._transfer("restore", partial(send_variables, content))

    async def _transfer(self, action: str, handler: Handler) -> pb.Result:
        served: list[asyncio.Task[None]] = []

        async def serve_once(tunnel: Tunnel) -> None:
            if not served:
                served.append(asyncio.current_task())  # type: ignore[arg-type]
                await handler(tunnel)

        name = f"{action}{self.program.runtime.extensions[0]}"
        request = ExecutionRequest(
            self._tenant,
            dataclasses.replace(self.program, source_name=name),
            dataclasses.replace(
                self.limits,
                timeout=_TRANSFER_SECONDS,
                cpu=_TRANSFER_SECONDS,
                files_out=0,
                result=self._host.execution.specs.default_limits.result,
            ),
            "session",
            secrets=self._secrets,
            tool_calls=_refuse,
            session_port=serve_once,
            action=action,
            nested=True,
        )
        result = await self._run(request, asyncio.Future())
        for outcome in await asyncio.gather(*served, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome
        return result

    async def _run(self, request: ExecutionRequest, interrupted: asyncio.Future[None]) -> pb.Result:
        def interrupt(_: object = None) -> None:
            # The job may not be in the cell yet, while its source is compiled.
            if not ended.done():
                self.cell.interrupt(INTERRUPTED)
                ended.get_loop().call_later(0.05, interrupt)

        if interrupted.done():
            message = "the step was interrupted before it began."
            return failed(pb.Result(), pb.STATUS_CANCELLED, "Interrupted", message)
        ended = asyncio.Future[None]()
        interrupted.add_done_callback(interrupt)
        try:
            result = await self._host.execution.runner.run(request, self.cell)
        finally:
            ended.set_result(None)
            self.has_ended = self.cell.has_ended
        # A harness may report this and keep running.
        self.has_ended |= result.status == pb.STATUS_MEMORY_LIMIT
        return result

    def _complete(self, result: pb.Result) -> None:
        if not self.program.runtime.harness:  # What it printed is its value.
            result.value_json = printed_value(result.stdout, self._host.settings.max_nesting)
            if "stdout" in result.truncated:
                result.truncated.append("value")
        result.preview = result.preview or preview(result.value_json)

    def _request(
        self, step: pb.Step, origin: CallOrigin, observer: CallObserver
    ) -> ExecutionRequest:
        """Each step is a call of its own, so it has its own count of nested calls."""
        settings, dispatcher = self._host.settings, self._host.dispatcher
        check_size("the source", len(step.source.encode()), "max_source", settings.max_source)
        self.steps += 1
        runtime = self.program.runtime
        source = clean_source(step.source, runtime, step=True)
        name = f"step_{self.steps}{runtime.extensions[0]}"
        assert origin.client
        calls_tools = origin.client.functions or origin.client.tools
        if calls_tools and wire.TOOLS_PORT not in self.cell.spec.ports:
            raise InvalidArgumentError("give `functions` when you attach to the session, too.")
        request = dispatcher.build_request(
            observer,
            origin,
            dataclasses.replace(self.program, source_name=name, source=source),
            self._limits(step),
            mode="session",
            data=b"",
            files=self.pending_files | dispatcher.files(step),
            secrets=self._secrets,
            functions=origin.client.functions,
        )
        install = partial(self._install_for_step, request.clock)
        port = partial(serve_port, "install", install)
        return msgspec.structs.replace(
            request, session_port=port, tool_calls=request.tool_calls or _refuse
        )

    async def _install_for_step(self, clock: CallClock, body: AsyncIterator[bytes]) -> object:
        dependencies = await read_dependencies(body)
        with clock.queueing():
            return await self.install(dependencies)

    def _limits(self, step: pb.Step) -> CallLimits:
        limits = resolve_limits(self._host.settings, self._opening.limits, step.limits)
        own = self.limits
        fixed = [name for name in _FIXED if getattr(limits, name) != getattr(own, name)]
        if fixed or limits.logs > own.logs:
            name = fixed[0] if fixed else "logs"
            raise InvalidArgumentError(f"set the limit {name} for the session, not for a step.")
        return limits


async def _refuse(tunnel: Tunnel) -> None:
    """A named session's cell may listen for functions that only some of its callers offer."""
    await tunnel.write(wire.tool_reply("permission_denied", b"no tools can be called now."))
