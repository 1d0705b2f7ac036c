"""A two-way stream: send a message, then follow the events until a result comes."""

import asyncio
import contextlib
import inspect
import os
import queue
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.message import Message

from .._shared.errors import UnavailableError
from ..v1 import toolcell_pb2 as pb
from .callbacks import Callbacks

_ENDED_EARLY = "the server ended the stream with no result."
_ADMISSION_SECONDS = 1


class Stream:
    def __init__(self, start: Callable[[Any], Any]) -> None:
        self._outbox = queue.SimpleQueue[Message | None]()
        self._call = start(iter(self._outbox.get, None))
        self._pid, self.is_open = os.getpid(), True

    def exchange(self, message: Message, callbacks: Callbacks) -> pb.Result:
        """The app's functions run in this thread, one at a time."""
        self._outbox.put(message)
        for event in self._call:
            if event.HasField("result"):
                result: pb.Result = event.result
                return result
            if event.HasField("log"):
                callbacks.log(event.log)
            elif event.HasField("call"):
                self._outbox.put(_reply(message, callbacks.answer(event.call)))
        raise UnavailableError(_ENDED_EARLY)

    def finish(self) -> None:
        """Close our side, and wait until the server has released the stream's resources."""
        if self._pid == os.getpid():
            self._outbox.put(None)
            with contextlib.suppress(grpc.RpcError):
                next(self._call, None)
            self.is_open = False

    def cancel(self) -> None:
        if self._pid == os.getpid():  # A forked child must not end its parent's stream.
            self._call.cancel()
            self._outbox.put(None)
            self.is_open = False


class AsyncStream:
    def __init__(self, start: Callable[[Any], Any]) -> None:
        self._outbox = asyncio.Queue[Message | None]()
        self._call = start(_messages(self._outbox))

    async def exchange(self, message: Message, callbacks: Callbacks) -> pb.Result:
        """The app's functions run side by side, and are cancelled when the result comes."""

        async def answer(call: pb.FunctionCall) -> None:
            self._outbox.put_nowait(_reply(message, await callbacks.answer_async(call)))

        self._outbox.put_nowait(message)
        answers: list[asyncio.Task[None]] = []
        try:
            while event := await self._call.read():
                if event.HasField("result"):
                    result: pb.Result = event.result
                    return result
                if event.HasField("call"):
                    answers.append(asyncio.create_task(answer(event.call)))
                elif event.HasField("log") and inspect.isawaitable(
                    done := callbacks.log(event.log)
                ):
                    await done
        finally:
            for task in answers:
                task.cancel()
        raise UnavailableError(_ENDED_EARLY)

    async def finish(self) -> None:
        self._outbox.put_nowait(None)
        await self._call.code()

    def cancel(self) -> None:
        self._call.cancel()
        self._outbox.put_nowait(None)


async def send_when_admitted(
    messages: AsyncIterator[Any], get_call: Callable[[], Any]
) -> AsyncIterator[Any]:
    """Wait for the server's headers. gRPC reports a refusal that comes during a write as INTERNAL.

    An older server sends no headers until it replies, so the wait is short.
    """
    call = get_call()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(call.initial_metadata(), _ADMISSION_SECONDS)
    async for message in messages:
        yield message


async def _messages(outbox: "asyncio.Queue[Message | None]") -> AsyncIterator[Message]:
    while (message := await outbox.get()) is not None:
        yield message


def _reply(like: Message, answer: pb.FunctionResult) -> Message:
    kind = pb.StreamRequest if isinstance(like, pb.StreamRequest) else pb.SessionRequest
    return kind(answer=answer)
