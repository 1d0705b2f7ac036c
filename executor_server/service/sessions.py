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
from ..execution.runner import Runner
from ..model.limits import CallLimits, check_size, resolve_limits
from ..model.program import clean_source
from ..telemetry.observer import CallObserver
from .client_stream import ClientStream
from .dispatcher import CallOrigin, Dispatcher

_GONE = "The session has ended, and its state is gone."

# None follows the last step, and an error stands for a message that could not be read.
_Steps = asyncio.Queue[pb.Step | InvalidArgumentError | None]


@dataclasses.dataclass
class _Session:
    principal: Principal
    order: ExecutionRequest  # Its files are those that the cell has yet to be given.
    opening: pb.OpenSession
    client: ClientStream
    cell: Cell
    steps: int = 0


class Sessions:
    def __init__(
        self,
        settings: Settings,
        dispatcher: Dispatcher,
        runner: Runner,
        authenticator: Authenticator,
    ) -> None:
        self._settings, self._dispatcher, self._runner, self._authenticator = (
            settings,
            dispatcher,
            runner,
            authenticator,
        )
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
                while step := await self._next_step(steps):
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
        order = self._dispatcher.ad_hoc(principal, request, pb.Tool(), client)
        if not (runtime := order.program.runtime).has_sessions:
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
                    f'the tenant "{principal.tenant}" may have {limit} sessions. Close one, or have the '
                    "operator raise its `sessions`."
                )
            request.ClearField("files")  # The order has them.
            cell = await self._runner.take_cell(order)
            held.callback(cell.destroy)
            yield _Session(principal, order, request, client, cell)

    def _take_slot(self, held: contextlib.ExitStack, name: str, limit: int) -> bool:
        if name not in self._slots:
            self._slots[name] = SharedSemaphore(self._settings.shared_file(name))
        if taken := self._slots[name].try_acquire(limit):
            held.callback(self._slots[name].release)
        return taken

    async def _next_step(self, steps: _Steps) -> pb.Step | None:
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
            order = self._order(session, step)
            # Each step has its own count of calls to tools.
            self._dispatcher.equip(order, observer, CallOrigin(session.client, logs))
            result = await self._runner.run(order, session.cell)
        except InvalidArgumentError as error:
            return failed(pb.Result(), pb.STATUS_INVALID_INPUT, "InvalidArgument", str(error))
        if session.cell.in_session:
            session.order.files = {}
        if result.status == pb.STATUS_MEMORY_LIMIT:  # A harness may say so and live on.
            session.cell.destroy()
        if session.cell.destruction:
            result.session_ended = True
            if result.status == pb.STATUS_OK:
                failed(result, pb.STATUS_ERROR, "ExitError", "the session's process exited.")
            result.error.message += f"\n{_GONE}"
        elif result.status == pb.STATUS_OK and not session.order.program.runtime.harness:
            result.value_json = printed_value(result.stdout, self._settings.max_nesting)
        return result

    def _order(self, session: _Session, step: pb.Step) -> ExecutionRequest:
        check_size("the source", len(step.source.encode()), "max_source", self._settings.max_source)
        session.steps += 1
        program = session.order.program
        name = f"step_{session.steps}{program.runtime.extensions[0]}"
        return dataclasses.replace(
            session.order,
            program=dataclasses.replace(
                program, source_name=name, source=clean_source(step.source)
            ),
            mode="session",
            limits=self._limits(session, step),
            files={**session.order.files, **self._dispatcher.files(step)},
            nested=True,
        )

    def _limits(self, session: _Session, step: pb.Step) -> CallLimits:
        limits, spec = (
            resolve_limits(self._settings, session.opening.limits, step.limits),
            session.cell.spec,
        )
        fixed = [
            n for n in ("memory", "processes", "scratch") if getattr(limits, n) != getattr(spec, n)
        ]
        if fixed or limits.logs > spec.logs:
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
