"""Sessions: code that keeps its variables and files from one step to the next."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, NamedTuple, Self, TypeVar

import grpc

from .._shared.errors import FailedPreconditionError, ToolcellError
from .._shared.limits import Limits
from .._shared.result import Result, result_from_proto
from .._shared.rpc import Rpc
from .callbacks import Callbacks, OnLog
from .calls import step
from .forks import fork_error
from .requests import Files, build
from .streams import AsyncStream, Stream

S = TypeVar("S")

_STEPPING = ContextVar[tuple["_State", ...]]("sessions within a step", default=())


class Connector(NamedTuple, Generic[S]):
    """What a session needs from its client."""

    open_stream: Callable[[Rpc[Result], float | None], S]
    to_error: Callable[[grpc.RpcError], ToolcellError]


class _State:
    def __init__(self, client: Connector[Any], opening: Rpc[Result]) -> None:
        self._failure, self._opening = client.to_error, opening
        self._functions = opening.callbacks.functions if opening.callbacks else {}
        self._cancel: Callable[[], object] = lambda: None
        self._ended = self._closed = False
        self._opened_by: int | None = None  # A process id.

    @property
    def _is_inherited(self) -> bool:
        return self._opened_by not in (None, os.getpid())

    def _check_can_step(self) -> None:
        if self._is_inherited:
            raise fork_error("this session was open")
        if self in _STEPPING.get():
            raise FailedPreconditionError(
                "a function that a step calls cannot run a step in the same session. "
                "Open another session."
            )

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """A step that is interrupted leaves the state unknown, so that ends the session."""
        if self._ended:
            raise FailedPreconditionError("this session has ended, and its state is gone.")
        self._opened_by = os.getpid()
        outside = _STEPPING.set((*_STEPPING.get(), self))
        try:
            yield
        except BaseException as error:
            self._ended = True
            self._cancel()
            if self._closed and isinstance(error, grpc.RpcError | asyncio.CancelledError):
                raise FailedPreconditionError("this session was closed during a step.") from None
            if isinstance(error, grpc.RpcError):
                raise self._failure(error) from None
            raise
        finally:
            _STEPPING.reset(outside)


class Session(_State):
    """From `Client.session`. It starts with its `with` block or its first step."""

    def __init__(self, client: Connector[Stream], opening: Rpc[Result]) -> None:
        super().__init__(client, opening)
        self._client = client
        self._stream: Stream | None = None
        self._step_lock = threading.Lock()

    def run(
        self,
        source: str,
        *,
        files: Files | None = None,
        limits: Limits | None = None,
        on_log: OnLog | None = None,
    ) -> Result:
        """Run a step. Its last expression is the value. A failed step does not raise."""
        self._check_can_step()
        message = build(step, source, files, limits, on_log is not None)
        with self._step_lock, self._exchange():
            reply = self._open().exchange(message, Callbacks(self._functions, on_log))
            if reply.session_ended:
                self._end()
        return result_from_proto(reply)

    def close(self) -> None:
        if not self._step_lock.acquire(blocking=False):  # A step is running: this kills it.
            self._closed = True
            self._cancel()
            return
        try:
            self._end()
        finally:
            self._step_lock.release()

    def _end(self) -> None:
        was_open, self._ended = not self._ended, True
        if self._stream and was_open:
            self._stream.finish()

    def _open(self) -> Stream:
        if not self._stream:
            self._stream = self._client.open_stream(self._opening, None)
            self._cancel = weakref.finalize(self, self._stream.cancel)
            self._stream.exchange(self._opening.request, Callbacks({}, None))
        return self._stream

    def __enter__(self) -> Self:
        with self._step_lock, self._exchange():
            self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSession(_State):
    """`Session` for asyncio. Cancelling a step ends the session."""

    def __init__(self, client: Connector[Awaitable[AsyncStream]], opening: Rpc[Result]) -> None:
        super().__init__(client, opening)
        self._client = client
        self._stream: AsyncStream | None = None
        self._step_lock = asyncio.Lock()

    async def run(
        self,
        source: str,
        *,
        files: Files | None = None,
        limits: Limits | None = None,
        on_log: OnLog | None = None,
    ) -> Result:
        """Run a step. Its last expression is the value. A failed step does not raise."""
        self._check_can_step()
        message = build(step, source, files, limits, on_log is not None)
        async with self._step_lock:
            with self._exchange():
                stream = await self._open()
                reply = await stream.exchange(message, Callbacks(self._functions, on_log))
                if reply.session_ended:
                    await self._end()
        return result_from_proto(reply)

    async def close(self) -> None:
        if self._is_inherited:
            return
        if self._step_lock.locked():  # A step is running: this kills it.
            self._closed = True
            self._cancel()
        await self._end()

    async def _end(self) -> None:
        was_open, self._ended = not self._ended, True
        if self._stream and was_open:
            await self._stream.finish()

    async def _open(self) -> AsyncStream:
        if not self._stream:
            self._stream = await self._client.open_stream(self._opening, None)
            self._cancel = self._stream.cancel
            await self._stream.exchange(self._opening.request, Callbacks({}, None))
        return self._stream

    async def __aenter__(self) -> Self:
        async with self._step_lock:
            with self._exchange():
                await self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
