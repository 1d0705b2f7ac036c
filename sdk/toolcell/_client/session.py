"""Sessions: code that keeps its variables and files from one step to the next."""

import io
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self, TypeVar, overload

from .._shared.errors import FailedPreconditionError
from .._shared.limits import Limits
from .._shared.listings import FileInfo, SessionInfo
from .._shared.result import Result
from .._shared.rpc import Rpc
from ..v1 import toolcell_pb2 as pb
from .callbacks import Callbacks, OnLog
from .calls import step
from .named_session import NamedSession
from .operations import Operation, perform, perform_async
from .requests import Files, build
from .streams import AsyncStream, Connector, Stream
from .transfers import Source, Target
from .unnamed_session import AsyncUnnamedSession, UnnamedSession

T = TypeVar("T")

_STEPPING = ContextVar[tuple[object, ...]]("sessions within a step", default=())


class _Base:
    def __init__(self, client: Connector[Any], opening: Rpc[Result]) -> None:
        self._send: Callable[[Rpc[Any]], Any] = client.send
        self._functions = opening.callbacks.functions
        self._named: NamedSession | None = None
        if isinstance(opening.request, pb.AttachSessionRequest):
            self._named = NamedSession(opening.request)

    @property
    def name(self) -> str | None:
        return self._named.name if self._named else None

    def _needing_name(self, method: str) -> NamedSession:
        if not self._named:
            instead = "dependencies=" if method == "install" else "files= and Result.files"
            instead = "close()" if method == "delete" else instead
            raise FailedPreconditionError(
                f"{method}() needs a named session. Open it with client.session(language, "
                f"name=...), or use {instead}."
            )
        return self._named

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """A step within a step would wait for the outer one, which waits for it."""
        identity = (self._send, self.name) if self._named else self
        if identity in _STEPPING.get():
            raise FailedPreconditionError(
                "a function that a step calls cannot run a step in the same session. "
                "Open another session."
            )
        outside = _STEPPING.set((*_STEPPING.get(), identity))
        try:
            yield
        finally:
            _STEPPING.reset(outside)


class Session(_Base):
    """From `Client.session`. It starts with its `with` block or its first use.

    Threads may share one. KeyboardInterrupt in a step interrupts it, and keeps the session.
    """

    def __init__(self, client: Connector[Stream], opening: Rpc[Result]) -> None:
        super().__init__(client, opening)
        self._unnamed = UnnamedSession(client, opening)

    def run(
        self,
        source: str,
        *,
        files: Files | None = None,
        limits: Limits | None = None,
        on_log: OnLog | None = None,
    ) -> Result:
        """Run a step. Its last expression is the value. A failed step does not raise."""
        message = build(step, source, files, limits, on_log is not None)
        callbacks = Callbacks(self._functions, on_log)
        with self._stepping():
            if self._named:
                return self._do(self._named.run(message, callbacks))
            return self._unnamed.run(message, callbacks)

    def interrupt(self) -> None:
        """Stop the step that is running, if there is one, and keep the variables."""
        if self._named:
            return self._do(self._named.interrupt())
        return self._unnamed.interrupt()

    def upload(self, path: str, source: Source) -> FileInfo:
        """Store bytes, a local file or the rest of a file object, as `path` in the session."""
        return self._do(self._needing_name("upload").upload(path, source))

    @overload
    def download(self, path: str) -> bytes: ...
    @overload
    def download(self, path: str, to: Target) -> None: ...
    def download(self, path: str, to: Target | None = None) -> bytes | None:
        """Return a file's content, or stream it `to` a local path or a file object."""
        buffer = io.BytesIO()
        self._do(self._needing_name("download").download(path, buffer if to is None else to))
        return buffer.getvalue() if to is None else None

    def list_files(self) -> list[FileInfo]:
        """The files in and below the working directory, in order of path."""
        return self._do(self._needing_name("list_files").list_files())

    def delete_file(self, path: str) -> None:
        self._do(self._needing_name("delete_file").delete_file(path))

    def install(self, *dependencies: str) -> SessionInfo:
        """Add packages, if the server has `allow_packages`."""
        return self._do(self._needing_name("install").install(dependencies))

    def delete(self) -> None:
        """Remove the session from the server, with its variables and files."""
        self._do(self._needing_name("delete").delete())

    def close(self) -> None:
        """End a session that has no name. A named one stays on the server."""
        if self._named:
            return self._named.detach()
        return self._unnamed.close()

    def _do(self, operation: Operation[T]) -> T:
        return perform(operation, self._send)

    def __enter__(self) -> Self:
        if self._named:
            self._do(self._named.attach())
        else:
            self._unnamed.open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSession(_Base):
    """`Session` for asyncio. Cancelling a step interrupts it, and keeps the session."""

    def __init__(self, client: Connector[Awaitable[AsyncStream]], opening: Rpc[Result]) -> None:
        super().__init__(client, opening)
        self._unnamed = AsyncUnnamedSession(client, opening)

    async def run(
        self,
        source: str,
        *,
        files: Files | None = None,
        limits: Limits | None = None,
        on_log: OnLog | None = None,
    ) -> Result:
        """Run a step. Its last expression is the value. A failed step does not raise."""
        message = build(step, source, files, limits, on_log is not None)
        callbacks = Callbacks(self._functions, on_log)
        with self._stepping():
            if self._named:
                return await self._do(self._named.run(message, callbacks))
            return await self._unnamed.run(message, callbacks)

    async def interrupt(self) -> None:
        """Stop the step that is running, if there is one, and keep the variables."""
        if self._named:
            return await self._do(self._named.interrupt())
        return self._unnamed.interrupt()

    async def upload(self, path: str, source: Source) -> FileInfo:
        """Store bytes, a local file or the rest of a file object, as `path` in the session."""
        return await self._do(self._needing_name("upload").upload(path, source))

    @overload
    async def download(self, path: str) -> bytes: ...
    @overload
    async def download(self, path: str, to: Target) -> None: ...
    async def download(self, path: str, to: Target | None = None) -> bytes | None:
        """Return a file's content, or stream it `to` a local path or a file object."""
        buffer = io.BytesIO()
        await self._do(self._needing_name("download").download(path, buffer if to is None else to))
        return buffer.getvalue() if to is None else None

    async def list_files(self) -> list[FileInfo]:
        """The files in and below the working directory, in order of path."""
        return await self._do(self._needing_name("list_files").list_files())

    async def delete_file(self, path: str) -> None:
        await self._do(self._needing_name("delete_file").delete_file(path))

    async def install(self, *dependencies: str) -> SessionInfo:
        """Add packages, if the server has `allow_packages`."""
        return await self._do(self._needing_name("install").install(dependencies))

    async def delete(self) -> None:
        """Remove the session from the server, with its variables and files."""
        await self._do(self._needing_name("delete").delete())

    async def close(self) -> None:
        """End a session that has no name. A named one stays on the server."""
        if self._named:
            return self._named.detach()
        return await self._unnamed.close()

    async def _do(self, operation: Operation[T]) -> T:
        return await perform_async(operation, self._send)

    async def __aenter__(self) -> Self:
        if self._named:
            await self._do(self._named.attach())
        else:
            await self._unnamed.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
