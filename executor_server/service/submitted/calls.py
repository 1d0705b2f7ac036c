"""Submit, Wait and Cancel."""

import asyncio
import contextlib
import copy
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolcell import InvalidArgumentError, NotFoundError, UnavailableError
from toolcell._shared.contract import NOT_BEGUN
from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

from ...access.authenticator import Authenticator
from ...access.principal import Principal
from ...access.token_file import Scope
from ...cells.pool import Pool
from ...config.settings import Settings, state_folder
from ...execution.outcome import failed
from ...model.stored_call import is_call_id
from ...telemetry.content import to_message
from ...telemetry.observer import CallObserver
from ..dispatcher import Background, CallOrigin, Dispatcher
from ..intake import Intake
from .call import SubmittedCall, cancelled
from .turns import Turns

if TYPE_CHECKING:
    from ...registry.background_table import Entry
    from .ledger import Ledger

_REFRESH_SECONDS = 1
_CANCEL_SECONDS = 5
_LAST_WRITES_SECONDS = 5
_SWEEP_SECONDS = 60


class BackgroundCalls:
    def __init__(
        self,
        settings: Settings,
        dispatcher: Dispatcher,
        pool: Pool,
        intake: Intake,
        authenticator: Authenticator,
        is_private: bool,
    ) -> None:
        self._settings, self._dispatcher, self._pool = settings, dispatcher, pool
        self._intake, self._authenticator, self._is_private = intake, authenticator, is_private
        self._turns = Turns(settings)
        self._tasks: dict[asyncio.Future[pb.Result], SubmittedCall] = {}
        # By tenant and id. Each is done once the call's result is stored.
        self._accepted: dict[tuple[str, str], asyncio.Future[pb.Result]] = {}
        self._is_stopping = False

    @cached_property
    def _ledger(self) -> "Ledger":
        from .ledger import Ledger  # SQLAlchemy is slow to import for a private server.

        private = str(state_folder() / "local-calls.db")
        return Ledger(
            self._settings, private if self._is_private else self._settings.registry_location
        )

    async def submit(self, principal: Principal, request: pb.Request) -> pb.CallId:
        scope: Scope = "call" if request.HasField("call") else "run"
        principal.require(scope)
        if self._is_stopping:
            raise UnavailableError(NOT_BEGUN)
        accepted = asyncio.Future[pb.Result]()
        grants = copy.copy(
            request.run.grants if request.HasField("run") else request.execute.grants
        )
        call = SubmittedCall(self._pool, self._turn(principal, scope, grants))
        with contextlib.ExitStack() as stack:
            stack.callback(self._turns.join(principal))
            holds = self._intake.background_holds(principal.tenant, request.ByteSize())
            stack.callback(holds.close)
            background = Background(partial(self._keep, call, accepted), call.turn)
            origin = CallOrigin(wait_for_capacity=True, clock=call.clock, background=background)
            work = self._dispatcher.perform(replace(principal, holds=holds), request, origin)
            self._tasks[task := asyncio.ensure_future(work)] = call
            stack.callback(self._tasks.pop, task)
            clean_up = stack.pop_all()
        task.add_done_callback(lambda _: clean_up.close())
        try:
            await asyncio.wait([accepted, task], return_when="FIRST_COMPLETED")
        except asyncio.CancelledError:  # Nobody will learn its id.
            call.stop()
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            raise
        return pb.CallId(call_id=(accepted if accepted.done() else task).result().call_id)

    async def wait(self, principal: Principal, request: pb.WaitRequest) -> pb.Result:
        principal.require("call", "run")
        seconds = request.timeout if request.HasField("timeout") else math.inf
        if not seconds >= 0:
            raise InvalidArgumentError(f"timeout must be 0 or more seconds, not {seconds:g}.")
        id, table = request.call_id, self._ledger.table
        if not (entry := await self._await_end(principal, id, seconds)):
            return pb.Result(status=pb.STATUS_RUNNING, call_id=id)
        if not entry.size:
            return _record(entry).result
        if principal.holds:
            await principal.holds.result.grow(entry.size)
        if not (data := await table.call(table.result, principal.tenant, id)):
            raise _missing(id)
        return pb.Result.FromString(data)

    async def cancel(self, principal: Principal, request: pb.CallId) -> pb.CancelResponse:
        principal.require("call", "run")
        tenant, id, table = principal.tenant, request.call_id, self._ledger.table
        if task := self._accepted.get((tenant, id)):
            self._tasks[task].stop()
        elif not (await self._find(tenant, id)).has_ended:
            await self._ledger.ask(table.ask_to_cancel, tenant, id)
        with contextlib.suppress(UnavailableError):
            await self._await_end(principal, id, _CANCEL_SECONDS)
        return pb.CancelResponse()

    async def without_result(self, tenant: str, id: str = "") -> list[pb.CallRecord]:
        """For the history, which is told of no call that is running or lost."""
        if self._is_private and not self._accepted:
            return []
        ledger = self._ledger
        entries = await ledger.ask(ledger.table.without_result, tenant, id)
        if not all(entry.has_ended for entry in entries):
            ledger.wake()  # Their servers may have died.
        records = [*map(_record, entries)]
        if self._is_private:  # Other programs' servers use the same file.
            return [each for each in records if (tenant, each.result.call_id) in self._accepted]
        return records

    async def sweep(self) -> None:
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, self._settings.background_age))
            if "_ledger" in vars(self) or not self._is_private:
                await self._ledger.sweep()

    def drain(self) -> None:
        """Begin no more calls."""
        self._is_stopping = True
        for call in self._tasks.values():
            if not call.has_begun:
                call.stop("NotStarted")

    async def drained(self) -> None:
        # A private server's program has left, and must not be kept waiting.
        if self._tasks and not self._is_private:
            await asyncio.wait(self._tasks)

    def stop_calls(self) -> None:
        self.drain()
        for call in self._tasks.values():
            call.stop("ServerStopped")

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_LAST_WRITES_SECONDS)
        for task in self._tasks:
            task.cancel()
        if "_ledger" in vars(self):
            self._ledger.close()

    @contextlib.asynccontextmanager
    async def _turn(
        self, principal: Principal, scope: Scope, grants: pb.Grants
    ) -> AsyncIterator[None]:
        """A call may wait for long, so its token is checked again before it begins."""
        async with self._turns.turn(principal):
            current = self._authenticator.refresh(principal)
            current.require(scope)
            current.check_grants(grants)
            yield

    async def _keep(
        self,
        call: SubmittedCall,
        accepted: asyncio.Future[pb.Result],
        observer: CallObserver,
        work: Callable[[], Awaitable[pb.Result]],
    ) -> pb.Result:
        """Accept a call that has passed its checks, run it, and store its result."""
        ledger, record = self._ledger, self._as_running(observer)
        tenant, id = key = observer.record.tenant, observer.record.id
        await ledger.ask(ledger.table.add, tenant, id, record.SerializeToString())
        self._accepted[key] = next(task for task, each in self._tasks.items() if each is call)
        ledger.held[id] = call.stop
        ledger.wake()
        accepted.set_result(record.result)
        try:
            result = await call.result(work)
            result.call_id, result.version = id, record.result.version
            if await ledger.store(tenant, id, self._encode(result)):
                return result
            return cancelled("ServerLost", record.result)
        finally:
            del self._accepted[key], ledger.held[id]

    def _as_running(self, observer: CallObserver) -> pb.CallRecord:
        observer.content.background = True
        content = replace(observer.content, result=pb.Result(status=pb.STATUS_RUNNING))
        with_input = self._settings.history and self._settings.history_values
        return to_message(observer.record, content, with_input)

    def _encode(self, result: pb.Result) -> bytes:
        if len(data := result.SerializeToString()) <= (most := self._settings.background_size):
            return data
        for field in ("files", "stdout", "stderr", "preview", "error"):
            result.ClearField(field)
        message = (
            f"the call ran, but its result, logs and files are over the {format_size(most)} that "
            "this server keeps. The operator can raise background_size."
        )
        return failed(result, pb.STATUS_OUTPUT_LIMIT, "OutputLimit", message).SerializeToString()

    async def _find(self, tenant: str, id: str) -> "Entry":
        table = self._ledger.table
        if not (is_call_id(id) and (entry := await self._ledger.ask(table.find, tenant, id))):
            raise _missing(id)
        return entry

    async def _await_end(self, principal: Principal, id: str, seconds: float) -> "Entry | None":
        """None if it has not ended in time. Only what the database has is ever an answer."""
        deadline = time.monotonic() + seconds
        while True:
            own = self._accepted.get((principal.tenant, id))
            if not own and (entry := await self._find(principal.tenant, id)).has_ended:
                return entry
            ending = asyncio.shield(own) if own else self._ledger.ending(id)
            try:
                while not ending.done():
                    if (left := deadline - time.monotonic()) <= 0:
                        return None
                    if self._is_stopping and not own:
                        raise UnavailableError("the server is stopping. Ask another replica.")
                    await asyncio.wait([ending], timeout=min(left, _REFRESH_SECONDS))
                    self._authenticator.refresh(principal).require("call", "run")
            finally:
                ending.cancel()


def _record(entry: "Entry") -> pb.CallRecord:
    """Of a call that has no result."""
    record = pb.CallRecord.FromString(entry.record)
    if entry.has_ended:
        cancelled("ServerLost", record.result)
    return record


def _missing(id: str) -> NotFoundError:
    return NotFoundError(
        f"there is no background call {id[:64]!r}. Use the id that submit gave. A result is "
        "removed once it is older than background_age, or newer ones fill background_size."
    )
