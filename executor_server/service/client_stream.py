"""A client's stream: logs and calls to its functions go out, and its answers come in."""

import asyncio
import contextlib
import itertools
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterable, Mapping
from typing import Any

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.principal import Principal
from ..execution.live_logs import LiveLogs
from ..model.names import check_tool_name
from .nested_files import NestedFiles

_DISCONNECTED = pb.FunctionResult(error="the caller has closed its side of the stream.")


class ClientStream:
    def __init__(self, functions: Iterable[str], tools: Mapping[str, str] | None = None) -> None:
        """`tools` are registered ones, by the names that the code uses."""
        self.functions, self.tools = frozenset(functions), dict(tools or {})
        for name in self.functions:
            check_tool_name(name.removesuffix(".*"))
        self.nested_files = NestedFiles()
        self._numbers = itertools.count(1)
        self._unsent: deque[pb.FunctionCall] = deque()
        self._unanswered: dict[int, asyncio.Future[pb.FunctionResult]] = {}
        self._has_events = asyncio.Event()
        self._disconnected = False

    @classmethod
    def started_by(cls, principal: Principal, start: pb.Start | pb.StartStep) -> "ClientStream":
        if start.tools:
            principal.check_grants(pb.Grants(tools=start.tools.values()))
        return cls(start.functions, start.tools)

    async def call_function(self, name: str, input_json: str) -> pb.FunctionResult:
        if self._disconnected:
            return _DISCONNECTED
        call = pb.FunctionCall(id=next(self._numbers), name=name, input_json=input_json)
        answer = self._unanswered[call.id] = asyncio.Future[pb.FunctionResult]()
        self._unsent.append(call)
        self._has_events.set()
        try:
            return await answer
        finally:
            del self._unanswered[call.id]
            if call in self._unsent:
                self._unsent.remove(call)

    def answer(self, answer: pb.FunctionResult) -> None:
        """Deliver a function's result. It is dropped if the tool has stopped waiting."""
        waiting = self._unanswered.get(answer.id)
        if waiting and not waiting.done():
            waiting.set_result(answer)

    async def read_answers(
        self, requests: AsyncIterator[pb.StreamRequest | pb.StepRequest]
    ) -> None:
        with contextlib.suppress(InvalidArgumentError):
            async for request in requests:
                self.answer(request.answer)
        self.disconnect()

    def disconnect(self) -> None:
        self._disconnected = True
        for number in self._unanswered:
            self.answer(pb.FunctionResult(id=number, error=_DISCONNECTED.error))

    async def events(
        self, run: Callable[[LiveLogs | None], Coroutine[Any, Any, pb.Result]], wants_logs: bool
    ) -> AsyncGenerator[pb.Event, None]:
        """Run one call and yield its events. A slow reader does not slow the call."""
        logs = LiveLogs(self._has_events.set) if wants_logs else None
        call = asyncio.create_task(run(logs))
        call.add_done_callback(lambda _: self._has_events.set())
        try:
            while not call.done():
                await self._has_events.wait()
                self._has_events.clear()
                for log in logs.take() if logs else ():
                    yield pb.Event(log=log)
                while self._unsent:
                    yield pb.Event(call=self._unsent.popleft())
            for log in logs.rest(call.result()) if logs else ():
                yield pb.Event(log=log)
            yield pb.Event(result=self.nested_files.attach_to(call.result()))
        finally:
            call.cancel()
