"""Sessions: one child, in a cell of its own, that runs step after step."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from toolcell import (
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from toolcell.v1 import toolcell_pb2 as pb

from ..access.authenticator import Authenticator
from ..access.counters import SharedSemaphore
from ..access.principal import Principal
from ..cells.cell import Cell
from ..config.settings import Settings
from ..execution.live_logs import LiveLogs
from ..execution.outcome import failed, printed_value
from ..execution.request import ExecutionRequest
from ..execution.stack import ExecutionStack
from ..model.limits import CallLimits, check_size, resolve_limits
from ..model.program import Program
from ..model.secrets import read_secrets
from ..model.source import clean_source
from ..telemetry.observer import CallObserver
from .client_stream import ClientStream
from .dispatcher import CallOrigin, Dispatcher

_GONE = "The session has ended, and its state is gone."

# None follows the last step, and an error stands for a message that could not be read.
_Steps = asyncio.Queue[pb.Step | InvalidArgumentError | None]


@dataclasses.dataclass
class _Session:
    principal: Principal
    program: Program
    secrets: dict[str, str]
    pending_files: dict[str, bytes]  # They came with `open`, and go to the cell with a step.
    opening: pb.OpenSession
    client: ClientStream
    cell: Cell
    limits: CallLimits  # Those that its cell was given.
    steps: int = 0


class Sessions:
    def __init__(
        self,
        settings: Settings,
        dispatcher: Dispatcher,
        execution: ExecutionStack,
        authenticator: Authenticator,
    ) -> None:
        self._settings, self._dispatcher = settings, dispatcher
        self._execution, self._authenticator = execution, authenticator
        self._slots: dict[str, SharedSemaphore] = {}
        self._stopping = asyncio.Event()

    def drain(self) -> None:
        """End each session as soon as it is between steps."""
        self._stopping.set()

    async def serve(
        self, principal: Principal, requests: AsyncIterator[pb.SessionRequest]
    ) -> AsyncGenerator[pb.Event, None]:
        first = await anext(requests, None)
        if not (first and first.HasField("open")):
            raise InvalidArgumentError("a session's first message must be `open`.")
        steps = _Steps(1)
        async with self._opened(principal, first.open) as session:
            reader = asyncio.create_task(_read(requests, session.client, steps))
            try:
                backend = session.cell.spec.backend.name
                yield pb.Event(result=pb.Result(status=pb.STATUS_OK, backend=backend))
                while step := await self._next_step(principal, steps):
                    run = partial(self._run_step, session, step)
                    async with contextlib.aclosing(session.client.events(run, step.logs)) as events:
                        async for event in events:
                            yield event
                    if event.result.session_ended:
                        return
            finally:
                reader.cancel()

    @contextlib.asynccontextmanager
    async def _opened(
        self, principal: Principal, request: pb.OpenSession
    ) -> AsyncIterator[_Session]:
        client = ClientStream(request.functions)
        program = self._dispatcher.program(principal, request)
        limits, files = self._dispatcher.limits(request), self._dispatcher.files(request)
        secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        if not (runtime := program.runtime).has_sessions:
            raise FailedPreconditionError(f"the runtime {runtime.name} has no sessions.")
        if principal.quota:
            await principal.quota.throttle()
        with contextlib.ExitStack() as held:
            limit = self._settings.sessions
            if not self._take_slot(held, "sessions", limit):
                raise ResourceExhaustedError(
                    f"all {limit} sessions are in use. Close one, or raise `sessions`."
                )
            limit = principal.quota.sessions if principal.quota else limit
            if not self._take_slot(held, f"sessions-{principal.tenant}", limit):
                raise ResourceExhaustedError(
                    f'the tenant "{principal.tenant}" may have {limit} sessions. Close one, or '
                    "have the operator raise its `sessions`."
                )
            request.ClearField("files")  # `files` has a copy.
            calls_tools = bool(client.functions)
            spec = await self._execution.specs.for_tool(
                principal.tenant, program, limits, calls_tools, main_engine=True
            )
            limits = self._execution.specs.with_room_for_logs(limits)
            warm = self._execution.imports.choose(spec, None)
            cell = await self._execution.pool.take(spec, limits, warm)
            session = _Session(principal, program, secrets, files, request, client, cell, limits)
            held.callback(lambda: self._execution.pool.give_back(session.cell))
            yield session

    def _take_slot(self, held: contextlib.ExitStack, name: str, limit: int) -> bool:
        if name not in self._slots:
            self._slots[name] = SharedSemaphore(self._settings.shared_file(name))
        if taken := self._slots[name].try_acquire(limit):
            held.callback(self._slots[name].release)
        return taken

    async def _next_step(self, principal: Principal, steps: _Steps) -> pb.Step | None:
        for hold in principal.holds or ():  # An idle session must not keep others waiting.
            hold.release()
        step, stop = asyncio.create_task(steps.get()), asyncio.create_task(self._stopping.wait())
        idle = self._settings.session_idle
        try:
            done, _ = await asyncio.wait([step, stop], timeout=idle, return_when="FIRST_COMPLETED")
        finally:
            step.cancel()
            stop.cancel()
        if self._stopping.is_set():
            raise UnavailableError(f"the server is stopping. {_GONE}")
        if not done:
            raise FailedPreconditionError(f"no step came for {idle:g} s (session_idle). {_GONE}")
        if isinstance(message := step.result(), InvalidArgumentError):
            raise InvalidArgumentError(f"{message} {_GONE}")
        return message

    async def _run_step(self, session: _Session, step: pb.Step, logs: LiveLogs | None) -> pb.Result:
        with CallObserver(self._dispatcher.sinks, session.principal, "step") as observer:
            principal = self._authenticator.refresh(session.principal)
            principal.require("run")
            principal.check_grants(session.opening.grants)
            if session.principal.quota:
                await session.principal.quota.throttle()
            return observer.ended(await self._step_result(session, step, logs, observer))

    async def _step_result(
        self, session: _Session, step: pb.Step, logs: LiveLogs | None, observer: CallObserver
    ) -> pb.Result:
        try:
            request = self._request(session, step, logs, observer)
            if session.cell.spec.imports and not session.cell.in_session:
                await self._check_warm_imports(session, step.source)
            result = await self._execution.runner.run(request, session.cell)
        except InvalidArgumentError as error:
            return failed(pb.Result(), pb.STATUS_INVALID_INPUT, "InvalidArgument", str(error))
        if session.cell.in_session:
            session.pending_files.clear()
        if result.status == pb.STATUS_MEMORY_LIMIT:  # A harness may report this and keep running.
            session.cell.destroy()
        if session.cell.destruction:
            result.session_ended = True
            if result.status == pb.STATUS_OK:
                failed(result, pb.STATUS_ERROR, "ExitError", "the session's process exited.")
            result.error.message += f"\n{_GONE}"
        elif result.status == pb.STATUS_OK and not session.program.runtime.harness:
            result.value_json = printed_value(result.stdout, self._settings.max_nesting)
        return result

    async def _check_warm_imports(self, session: _Session, first_step: str) -> None:
        """Move to a plain cell if this step might change how libraries load."""
        warm, rules = session.cell, session.program.runtime.imports
        if rules and rules.rules_out(first_step):
            plain = dataclasses.replace(warm.spec, imports=())
            session.cell = await self._execution.pool.take(plain, session.limits)
            self._execution.pool.give_back(warm)

    def _request(
        self, session: _Session, step: pb.Step, logs: LiveLogs | None, observer: CallObserver
    ) -> ExecutionRequest:
        """Each step is a call of its own, so it has its own count of nested calls."""
        check_size("the source", len(step.source.encode()), "max_source", self._settings.max_source)
        session.steps += 1
        runtime = session.program.runtime
        source = clean_source(step.source, runtime, step=True)
        name = f"step_{session.steps}{runtime.extensions[0]}"
        return self._dispatcher.build_request(
            observer,
            CallOrigin(session.client, logs),
            dataclasses.replace(
                session.program,
                source_name=name,
                source=source,
            ),
            self._limits(session, step),
            mode="session",
            data=b"",
            files=session.pending_files | self._dispatcher.files(step),
            secrets=session.secrets,
            functions=session.client.functions,
        )

    def _limits(self, session: _Session, step: pb.Step) -> CallLimits:
        limits = resolve_limits(self._settings, session.opening.limits, step.limits)
        own = session.limits
        fixed = [
            n for n in ("memory", "processes", "scratch") if getattr(limits, n) != getattr(own, n)
        ]
        if fixed or limits.logs > own.logs:
            name = fixed[0] if fixed else "logs"
            raise InvalidArgumentError(f"set the limit {name} for the session, not for a step.")
        return limits


async def _read(
    requests: AsyncIterator[pb.SessionRequest],
    client: ClientStream,
    steps: _Steps,
) -> None:
    last = None
    try:
        async for request in requests:
            if request.HasField("answer"):
                client.answer(request.answer)
            elif request.HasField("step"):
                await steps.put(request.step)
    except InvalidArgumentError as error:
        last = error
    client.disconnect()
    await steps.put(last)
