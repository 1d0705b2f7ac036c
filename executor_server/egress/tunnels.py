"""The server's ends of the connections that a cell's forwarder carries."""

import asyncio
import re
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from ..cellkit import wire

_CHUNK = 1 << 16
_MAX_MISSES = 10
_LINGER_SECONDS = 10
_MAX_LINGERING = 256

Target = tuple[str, int]  # An address and a port, as a tool sees them.
Miss = tuple[bytes, Target]  # Why a connection did not, or could not, leave its cell.

_lingering: set[asyncio.Task[None]] = set()


class Tunnel:
    """One connection, with flow control: each side may have one window of unread data."""

    def __init__(
        self, send_frame: Callable[[int, bytes], None], target: Target | None = None
    ) -> None:
        """Only a connection that uses a TCP grant has a `target`."""
        self._send_frame, self.target = send_frame, target
        self._max_unread = wire.TUNNEL_WINDOW + (wire.TCP_TAIL if target else 0)
        self.has_sent = self.is_abandoned = False
        self.on_abandoned: Callable[[], object] = lambda: None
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

    def confirm(self) -> None:
        self._send_frame(wire.TUNNEL_CREDIT, b"0")

    def write_eof(self) -> None:
        self._send_frame(wire.TUNNEL_DATA, b"")

    def abandon(self) -> None:
        """One side has gone. What the tool has sent can still be read."""
        self.is_abandoned = self._ended = True
        self._readable.set()
        self.on_abandoned()

    def receive(self, kind: int, data: bytes) -> None:
        if kind == wire.TUNNEL_DATA and len(self._unread) + len(data) <= self._max_unread:
            self.has_sent |= bool(data)
            self._unread += data
            self._ended |= not data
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
    """The connections of one call or session. Each is served by a task."""

    def __init__(self, send: Callable[[bytes], None]) -> None:
        self._handlers: dict[bytes, Handler] = {}
        self._send = send
        self._open: dict[int, tuple[Tunnel, asyncio.Task[None]]] = {}
        self._misses: list[Miss] = []
        self.is_closed = False

    def begin(self, handlers: Mapping[int, Handler], misses: list[Miss]) -> None:
        """There is a handler for each port that the cell listens on. `misses` is added to."""
        self._handlers = {b"%d" % port: handler for port, handler in handlers.items()}
        self._misses = misses

    def receive(self, payload: bytes) -> None:
        number, kind = wire.TUNNEL.unpack_from(payload)
        data = payload[wire.TUNNEL.size :]
        if self.is_closed:
            return
        if kind == wire.TUNNEL_OPEN:
            self._start(number, *data.partition(b" ")[::2])
        elif kind == wire.TUNNEL_MISSED:
            if len(self._misses) < _MAX_MISSES:
                self._misses.append((data[:1], _read_target(data[2:])))
        elif number not in self._open:
            raise wire.ProtocolError("an unknown tunnel")
        elif kind == wire.TUNNEL_CLOSE:
            self._drop(number)
        else:
            self._open[number][0].receive(kind, data)

    def end_step(self) -> None:
        """Only a session's granted TCP connections stay open for its next step."""
        self._handlers = {}
        for number in [each for each, (tunnel, _) in self._open.items() if not tunnel.target]:
            self._drop(number)

    def close(self) -> None:
        self.is_closed = True
        for number in list(self._open):
            self._drop(number)

    def _start(self, number: int, port: bytes, target: bytes) -> None:
        is_tcp = port == b"%d" % wire.TCP_PORT
        alike = sum(bool(tunnel.target) == is_tcp for tunnel, _ in self._open.values())
        is_full = alike == (wire.MAX_TCP if is_tcp else wire.MAX_TUNNELS)
        if port not in self._handlers or number in self._open or is_full:
            raise wire.ProtocolError("a tunnel to an unknown port, or one too many")

        def send_frame(kind: int, data: bytes) -> None:
            if number in self._open and self._open[number][0] is tunnel:
                self._send(wire.frame(wire.TUNNELS, wire.TUNNEL.pack(number, kind) + data))

        tunnel = Tunnel(send_frame, _read_target(target) if is_tcp else None)
        task = asyncio.create_task(self._handlers[port](tunnel))
        task.add_done_callback(lambda _: send_frame(wire.TUNNEL_CLOSE, b""))
        self._open[number] = (tunnel, task)

    def _drop(self, number: int) -> None:
        tunnel, task = self._open.pop(number)
        if not (tunnel.target and tunnel.has_sent) or len(_lingering) >= _MAX_LINGERING:
            task.cancel()
            return
        # As a kernel would, deliver what the tool sent before it closed its socket or ended.
        tunnel.abandon()
        timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, task.cancel)
        _lingering.add(task)
        task.add_done_callback(_lingering.discard)
        task.add_done_callback(lambda _: timer.cancel())


def _read_target(text: bytes) -> Target:
    if not (match := re.fullmatch(rb"([0-9a-f:.]{0,45}) ([0-9]{1,5})", text)):
        raise wire.ProtocolError("a bad address in a tunnel")
    return match[1].decode(), int(match[2])
