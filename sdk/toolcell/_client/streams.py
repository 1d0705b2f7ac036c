"""A two-way stream: send a message, then follow the events until a result comes."""

import asyncio
import contextlib
import inspect
import os
import queue
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Generic, NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from .._shared.errors import ToolcellError, UnavailableError
from .._shared.rpc import Rpc
from ..v1 import toolcell_pb2 as pb
from .callbacks import Callbacks

_ENDED_EARLY = "the server ended the stream with no result."
_ADMISSION_SECONDS = 1

S_co = TypeVar("S_co", covariant=True)
# What a session's reader hands on: an event, None at the end of the stream, or the stream's error.
_Read = pb.Event | BaseException | None


class Connector(NamedTuple, Generic[S_co]):
    """What a session needs from its client."""

    open_stream: Callable[[Rpc[Any], float | None], S_co]
    send: Callable[[Rpc[Any]], Any]
    to_error: Callable[[grpc.RpcError], ToolcellError]


class Stream:
    def __init__(self, start: Callable[[Any], Any]) -> None:
        self._outbox = queue.SimpleQueue[Message | None]()
        self._call = start(iter(self._outbox.get, None))
        self._pid, self.is_open = os.getpid(), True
        self.has_ended = False  # A step has found that the session is over.
        self._settled: threading.Event | None = None

    def exchange(self, message: Message, callbacks: Callbacks) -> pb.Result:
        self._outbox.put(message)
        return self._follow(lambda: next(self._call, None), message, callbacks)

    def step(self, message: Message, callbacks: Callbacks) -> pb.Result:
        """An exchange that the caller may walk away from. A read that KeyboardInterrupt cuts off
        cannot be resumed, so another thread reads."""
        inbox, settled = queue.SimpleQueue[_Read](), threading.Event()

        def read() -> None:
            try:
                while _has_more(event := next(self._call, None)):
                    inbox.put(event)
            except grpc.RpcError as error:
                event = error
            self.has_ended = _ends_session(event)
            settled.set()
            inbox.put(event)

        reader = threading.Thread(target=read, name="toolcell-step", daemon=True)
        self._settled = settled
        self._outbox.put(message)
        reader.start()
        return self._follow(lambda: _raised(inbox.get()), message, callbacks)

    def settle(self) -> None:
        """Wait for the end of a step that the caller walked away from."""
        if self._settled:
            self._settled.wait()

    def interrupt(self) -> None:
        if self._settled and not self._settled.is_set():
            self._outbox.put(pb.SessionRequest(interrupt=True))

    def _follow(
        self, read: Callable[[], pb.Event | None], message: Message, callbacks: Callbacks
    ) -> pb.Result:
        """The app's functions run in this thread, one at a time."""
        while event := read():
            if event.HasField("result"):
                result: pb.Result = event.result
                return result
            if event.HasField("log"):
                callbacks.log(event.log)
            elif event.HasField("call"):
                self._outbox.put(_reply(message, callbacks.answer(event.call)))
            elif not event.ByteSize():  # An error follows, once our side is closed.
                self._outbox.put(None)
        raise UnavailableError(_ENDED_EARLY)

    def finish(self) -> None:
        """Close our side, and wait until the server has released the stream's resources."""
        if self._settled and not self._settled.is_set():
            self.cancel()
        elif self._pid == os.getpid():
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
        self.has_ended = False  # A step has found that the session is over.
        self._reader: asyncio.Task[None] | None = None

    async def exchange(self, message: Message, callbacks: Callbacks) -> pb.Result:
        return await self._follow(self._call.read, message, callbacks)

    async def step(self, message: Message, callbacks: Callbacks) -> pb.Result:
        """An exchange that the caller may walk away from. Cancelling a read would cancel the whole
        stream, so another task reads."""
        inbox = asyncio.Queue[_Read]()

        async def read() -> None:
            try:
                while _has_more(event := await self._call.read() or None):
                    inbox.put_nowait(event)
            except (Exception, asyncio.CancelledError) as error:
                event = error
            self.has_ended = _ends_session(event)
            inbox.put_nowait(event)

        async def take() -> pb.Event | None:
            return _raised(await inbox.get())

        self._reader = asyncio.create_task(read())
        return await self._follow(take, message, callbacks)

    async def settle(self) -> None:
        """Wait for the end of a step that the caller walked away from."""
        if self._reader and not self._reader.done():
            await asyncio.wait([self._reader])

    def interrupt(self) -> None:
        if self._reader and not self._reader.done():
            self._outbox.put_nowait(pb.SessionRequest(interrupt=True))

    async def _follow(
        self, read: Callable[[], Awaitable[pb.Event | None]], message: Message, callbacks: Callbacks
    ) -> pb.Result:
        """The app's functions run side by side, and are cancelled when the result comes."""

        async def answer(call: pb.FunctionCall) -> None:
            self._outbox.put_nowait(_reply(message, await callbacks.answer_async(call)))

        self._outbox.put_nowait(message)
        answers: list[asyncio.Task[None]] = []
        try:
            while event := await read():
                if event.HasField("result"):
                    result: pb.Result = event.result
                    return result
                if event.HasField("call"):
                    answers.append(asyncio.create_task(answer(event.call)))
                elif event.HasField("log") and inspect.isawaitable(
                    done := callbacks.log(event.log)
                ):
                    await done
                elif not event.ByteSize():  # An error follows, once our side is closed.
                    self._outbox.put_nowait(None)
        finally:
            for task in answers:
                task.cancel()
        raise UnavailableError(_ENDED_EARLY)

    async def finish(self) -> None:
        if self._reader and not self._reader.done():
            self._call.cancel()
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


def _reply(like: Any, answer: pb.FunctionResult) -> Message:
    reply: Message = type(like)(answer=answer)
    return reply


def _has_more(event: pb.Event | None) -> bool:
    return event is not None and not event.HasField("result")


def _ends_session(last: _Read) -> bool:
    return not isinstance(last, pb.Event) or last.result.session_ended


def _raised(read: _Read) -> pb.Event | None:
    if isinstance(read, BaseException):
        raise read
    return read
