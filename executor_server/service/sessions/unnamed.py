"""Sessions with no name. Each lasts as long as the stream that opened it."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from toolcell import FailedPreconditionError, InvalidArgumentError, UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ..client_stream import ClientStream
from .host import SessionHost
from .live import LiveSession

_GONE = "The session has ended, and its state is gone."

# A step comes with the future that interrupts it. None follows the last step, and an error stands
# for a message that could not be read.
_Step = tuple[pb.Step, asyncio.Future[None]]
_Steps = asyncio.Queue[_Step | InvalidArgumentError | None]


class UnnamedSessions:
    def __init__(self, host: SessionHost) -> None:
        self._host = host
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
        steps, client = _Steps(1), ClientStream(first.open.functions)
        with contextlib.closing(LiveSession(self._host, principal, first.open)) as session:
            if principal.quota:
                await principal.quota.throttle()
            await session.start(principal)
            reader = asyncio.create_task(_read(requests, client, steps))
            try:
                backend = session.cell.spec.backend.name
                yield pb.Event(result=pb.Result(status=pb.STATUS_OK, backend=backend))
                while not session.has_ended and (sent := await self._next_step(principal, steps)):
                    step, interrupted = sent
                    run = partial(session.step, principal, step, client, interrupted=interrupted)
                    async with contextlib.aclosing(client.events(run, step.logs)) as events:
                        async for event in events:
                            if event.result.session_ended:
                                report_end(event.result, _GONE)
                            yield event
            finally:
                reader.cancel()

    async def _next_step(self, principal: Principal, steps: _Steps) -> _Step | None:
        for hold in principal.holds or ():  # An idle session must not keep others waiting.
            hold.release()
        step, stop = asyncio.create_task(steps.get()), asyncio.create_task(self._stopping.wait())
        idle = self._host.settings.session_idle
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


def report_end(result: pb.Result, consequence: str) -> None:
    if result.status == pb.STATUS_OK:
        result.notes.append(consequence)
    else:
        result.error.message += f"\n{consequence}"


async def _read(
    requests: AsyncIterator[pb.SessionRequest],
    client: ClientStream,
    steps: _Steps,
) -> None:
    last, interrupted = None, asyncio.Future[None]()
    try:
        async for request in requests:
            if request.HasField("answer"):
                client.answer(request.answer)
            elif request.HasField("step"):
                await steps.put((request.step, interrupted := asyncio.Future()))
            elif request.interrupt and not interrupted.done():
                interrupted.set_result(None)
    except InvalidArgumentError as error:
        last = error
    client.disconnect()
    await steps.put(last)
