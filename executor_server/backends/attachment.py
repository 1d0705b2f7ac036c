"""A container's attached stream, as a plain socket and a plain protocol."""

import asyncio
import contextlib
import select
import socket
import ssl
import struct
import threading
from typing import Any

_HEADER = struct.Struct(">BxxxI")
_STDOUT = 1
_MAX_STDERR = 4000


class Demultiplexer(asyncio.Protocol):
    """The engine sends stdout and stderr on one stream. Stdout is the supervisor's frames."""

    def __init__(self, cell: asyncio.Protocol) -> None:
        self._cell = cell
        self._header = b""
        self._stream = self._left = 0
        self.errors = b""
        self.ended_by_engine = False

    def data_received(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            piece = data[offset : offset + (self._left or _HEADER.size - len(self._header))]
            offset += len(piece)
            if not self._left:
                self._header += piece
                if len(self._header) == _HEADER.size:
                    self._stream, self._left = _HEADER.unpack(self._header)
                    self._header = b""
                continue
            self._left -= len(piece)
            if self._stream == _STDOUT:
                self._cell.data_received(piece)
            else:
                self.errors = (self.errors + piece)[-_MAX_STDERR:]

    def eof_received(self) -> None:
        self.ended_by_engine = True

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended_by_engine |= exc is not None
        self._cell.connection_lost(exc)


def plain_socket(attached: Any) -> socket.socket:
    """What `attach_socket` returned, as a socket that an event loop can own."""
    if isinstance(attached, socket.SocketIO):
        ours = socket.socket(fileno=socket.dup(attached.fileno()))
        if ours.family != socket.AF_UNIX:
            ours.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        attached._response.close()  # type: ignore[attr-defined]
        return ours
    ours, theirs = socket.socketpair()
    threading.Thread(target=_pump, args=(attached, theirs), daemon=True).start()
    return ours


def _pump(remote: Any, local: socket.socket) -> None:
    """Relay a TLS or SSH stream. One thread does both directions: TLS is not thread-safe."""
    with contextlib.suppress(OSError), local, contextlib.closing(remote._response):
        remote.settimeout(0)
        unsent = b""
        while True:
            readable = select.poll()
            readable.register(remote, select.POLLIN | (select.POLLOUT if unsent else 0))
            readable.register(local, 0 if unsent else select.POLLIN)
            if local.fileno() in dict(readable.poll()) and not (unsent := local.recv(1 << 16)):
                return
            with _ignoring_would_block():
                unsent = unsent[remote.send(unsent) :] if unsent else b""
            with _ignoring_would_block():
                while data := remote.recv(1 << 16):
                    local.sendall(data)
                return


def _ignoring_would_block() -> contextlib.suppress:
    return contextlib.suppress(
        ssl.SSLWantReadError, ssl.SSLWantWriteError, BlockingIOError, TimeoutError
    )
