"""A session with no name: one stream, which the session ends with."""

import asyncio
import os
import threading
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import grpc

from .._shared.errors import FailedPreconditionError
from .._shared.result import Result, result_from_proto
from .._shared.rpc import Rpc
from ..v1 import toolcell_pb2 as pb
from .callbacks import Callbacks
from .forks import fork_error
from .streams import AsyncStream, Connector, Stream

S = TypeVar("S", Stream, AsyncStream)

_NO_CALLBACKS = Callbacks({}, None)


class _State(Generic[S]):
    def __init__(self, client: Connector[object], opening: Rpc[Result]) -> None:
        self._failure, self._opening = client.to_error, opening
        self._stream: S | None = None
        self._cancel: Callable[[], object] = lambda: None
        self._ended = self._closed = False
        self._opened_by: int | None = None  # A process id.

    def interrupt(self) -> None:
        self._check_process()
        if self._stream:
            self._stream.interrupt()

    @property
    def _is_inherited(self) -> bool:
        return self._opened_by not in (None, os.getpid())

    def _check_process(self) -> None:
        if self._is_inherited:
            raise fork_error("this session was open")

    def _kill(self) -> None:
        self._ended = True
        self._cancel()

    @contextmanager
    def _exchange(self, is_step: bool) -> Iterator[None]:
        """If the caller stops waiting for a step, it is interrupted, and the session goes on."""
        if self._ended or (self._stream and self._stream.has_ended):
            self._kill()
            raise FailedPreconditionError("this session has ended, and its state is gone.")
        self._opened_by = os.getpid()
        try:
            yield
        except BaseException as error:
            if is_step and self._stream and not (self._closed or self._stream.has_ended):
                self._stream.interrupt()
                raise
            self._kill()
            if self._closed and isinstance(error, grpc.RpcError | asyncio.CancelledError):
                raise FailedPreconditionError("this session was closed during a step.") from None
            if isinstance(error, grpc.RpcError):
                raise self._failure(error) from None
            raise


class UnnamedSession(_State[Stream]):
    def __init__(self, client: Connector[Stream], opening: Rpc[Result]) -> None:
        super().__init__(client, opening)
        self._client = client
        self._step_lock = threading.Lock()

    def open(self) -> None:
        with self._step_lock, self._exchange(is_step=False):
            self._open()

    def run(self, step: pb.Step, callbacks: Callbacks) -> Result:
        self._check_process()
        with self._step_lock:
            if self._stream:
                self._stream.settle()
            with self._exchange(is_step=True):
                reply = self._open().step(pb.SessionRequest(step=step), callbacks)
            if reply.session_ended:
                self._end()
        return result_from_proto(reply)

    def close(self) -> None:
        if not self._step_lock.acquire(blocking=False):  # A step is running: this kills it.
            self._closed = True
            self._kill()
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
            self._stream.step(self._opening.request, _NO_CALLBACKS)
        return self._stream


class AsyncUnnamedSession(_State[AsyncStream]):
    def __init__(self, client: Connector[Awaitable[AsyncStream]], opening: Rpc[Result]) -> None:
        super().__init__(client, opening)
        self._client = client
        self._step_lock = asyncio.Lock()

    async def open(self) -> None:
        async with self._step_lock:
            with self._exchange(is_step=False):
                await self._open()

    async def run(self, step: pb.Step, callbacks: Callbacks) -> Result:
        self._check_process()
        async with self._step_lock:
            if self._stream:
                await self._stream.settle()
            with self._exchange(is_step=True):
                reply = await (await self._open()).step(pb.SessionRequest(step=step), callbacks)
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
            await self._stream.step(self._opening.request, _NO_CALLBACKS)
        return self._stream
