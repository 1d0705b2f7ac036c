"""The server's ends of the connections that a cell's forwarder carries."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from ..cellkit import wire

_CHUNK = 1 << 16


class Tunnel:
    """One connection, with flow control: each side may have one window of unread data."""

    def __init__(self, send_frame: Callable[[int, bytes], None]) -> None:
        self._send_frame = send_frame
        self._unread = bytearray()
        self._ended = False
        self.on_end: Callable[[], object] = lambda: None
        self._credit = wire.TUNNEL_WINDOW
        self._readable, self._writable = asyncio.Event(), asyncio.Event()

    async def read(self) -> bytes:
        """Some bytes, or none at the end."""
        while not (self._unread or self._ended):
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._unread)
        self._unread.clear()
        if data:
            self._send_frame(wire.TUNNEL_CREDIT, b"%d" % len(data))
        return data

    async def write(self, data: bytes) -> None:
        offset = 0
        while offset < len(data):
            while self._credit <= 0:
                self._writable.clear()
                await self._writable.wait()
            chunk = data[offset : offset + min(self._credit, _CHUNK)]
            self._credit -= len(chunk)
            offset += len(chunk)
            self._send_frame(wire.TUNNEL_DATA, chunk)

    def receive(self, kind: int, data: bytes) -> None:
        if kind == wire.TUNNEL_DATA and len(self._unread) + len(data) <= wire.TUNNEL_WINDOW:
            self._unread += data
            self._ended = not data
            self._readable.set()
            if not data:
                on_end, self.on_end = self.on_end, lambda: None
                on_end()
        elif kind == wire.TUNNEL_CREDIT and data.isdigit() and len(data) < 10:
            self._credit = min(wire.TUNNEL_WINDOW, self._credit + int(data))
            self._writable.set()
        else:
            raise wire.ProtocolError("a bad frame in a tunnel")


Handler = Callable[[Tunnel], Coroutine[Any, Any, None]]


class Tunnels:
    """The connections of one call. Each is served by a task that ends, at the latest, with it."""

    def __init__(self, handlers: Mapping[int, Handler], send: Callable[[bytes], None]) -> None:
        """There is a handler for each port that the cell listens on."""
        self._handlers = {b"%d" % port: handler for port, handler in handlers.items()}
        self._send = send
        self._open: dict[int, tuple[Tunnel, asyncio.Task[None]]] = {}
        self._closed = False

    def receive(self, payload: bytes) -> None:
        number, kind = wire.TUNNEL.unpack_from(payload)
        if kind == wire.TUNNEL_OPEN:
            handler = self._handlers.get(payload[wire.TUNNEL.size :])
            if not handler or number in self._open or len(self._open) == wire.MAX_TUNNELS:
                raise wire.ProtocolError("a tunnel to an unknown port, or one too many")
            tunnel = Tunnel(lambda kind, data: self._send_frame(number, kind, data))
            task = asyncio.create_task(handler(tunnel))
            task.add_done_callback(lambda _: self._send_frame(number, wire.TUNNEL_CLOSE, b""))
            self._open[number] = (tunnel, task)
        elif number not in self._open:
            raise wire.ProtocolError("an unknown tunnel")
        elif kind == wire.TUNNEL_CLOSE:
            self._open.pop(number)[1].cancel()
        else:
            self._open[number][0].receive(kind, payload[wire.TUNNEL.size :])

    def close(self) -> None:
        self._closed = True
        for _, task in self._open.values():
            task.cancel()

    def _send_frame(self, number: int, kind: int, data: bytes) -> None:
        if not self._closed:
            self._send(wire.frame(wire.TUNNELS, wire.TUNNEL.pack(number, kind) + data))
