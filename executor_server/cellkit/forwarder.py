"""A cell's only way out: connections to ports on its loopback are carried to the server."""

import _socket
import fcntl
import select
import struct

from . import wire
from .link import Link

_READ_SIZE = 1 << 16
_SIOCOUTQNSD = 0x894B  # How much a socket has yet to send.
_RESET_ON_CLOSE = struct.pack("2i", 1, 0)


class _Connection:
    def __init__(self, number: int, socket: _socket.socket) -> None:
        self.number, self.socket = number, socket
        self.credit = wire.TUNNEL_WINDOW  # The bytes that may still be sent to the server.
        self.unsent = bytearray()
        self.tool_done = False
        self.server_done = False
        self.watched = False


class Listener:
    """A port on the cell's own loopback. It is `at` another number if a grant has taken its own."""

    def __init__(self, number: int, at: int) -> None:
        self._socket = _socket.socket()
        self._socket.bind(("127.0.0.1", at))
        self._socket.listen(256)
        self._socket.setblocking(False)
        self.number, self.fd = number, self._socket.fileno()

    def accept(self) -> _socket.socket | None:
        try:
            return _socket.socket(fileno=self._socket._accept()[0])  # type: ignore[attr-defined]
        except (BlockingIOError, ConnectionError):
            return None


class Carrier(Listener):
    """What `tcp/` adds as the last listener. It carries its connections itself."""

    def begin(self) -> None: ...

    def on_event(self) -> None: ...

    def on_frame(self, number: int, kind: int, data: bytes) -> None: ...

    def end(self, goes_on: bool) -> None: ...


class Forwarder:
    """The connections of one call."""

    def __init__(self, listeners: list[Listener], link: Link, poll: "select.poll") -> None:
        self._link, self._poll = link, poll
        self._listeners = {each.fd: each for each in listeners if not isinstance(each, Carrier)}
        self._tcp = listeners[-1] if isinstance(listeners[-1], Carrier) else None
        if self._tcp:
            self._tcp.begin()
            poll.register(self._tcp.fd, select.POLLIN)
        self._by_fd: dict[int, _Connection] = {}
        self._by_number: dict[int, _Connection] = {}
        self._count = 0
        self._watch_listeners(select.POLLIN)

    def on_event(self, fd: int) -> None:
        if connection := self._by_fd.get(fd):
            self._pump(connection)
        elif self._tcp and fd == self._tcp.fd:
            self._tcp.on_event()
        elif fd in self._listeners and len(self._by_fd) < wire.MAX_TUNNELS:
            self._accept(self._listeners[fd])

    def on_frame(self, payload: bytes) -> None:
        number, kind = wire.TUNNEL.unpack_from(payload)
        if self._tcp and number >= wire.FIRST_TCP:
            self._tcp.on_frame(number, kind, payload[wire.TUNNEL.size :])
        elif connection := self._by_number.get(number):
            data = payload[wire.TUNNEL.size :]
            if kind == wire.TUNNEL_DATA:
                connection.unsent += data
            elif kind == wire.TUNNEL_CREDIT:
                connection.credit += int(data)
            else:
                connection.server_done = True
            self._pump(connection)

    def close(self, session_goes_on: bool = False) -> None:
        """Also drops connections that were never accepted, which the next call would inherit."""
        if self._tcp:
            self._tcp.end(session_goes_on)
        for connection in self._by_fd.values():
            reset(connection.socket)
        for listener in self._listeners.values():
            # Bounded, because a paused session may have found a way to keep connecting.
            for _ in range(1024):
                if not (socket := listener.accept()):
                    break
                reset(socket)

    def _watch_listeners(self, events: int) -> None:
        for fd in self._listeners:
            self._poll.register(fd, events)

    def _accept(self, listener: Listener) -> None:
        if socket := listener.accept():
            socket.setblocking(False)
            socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            self._count += 1
            connection = _Connection(self._count, socket)
            self._by_fd[socket.fileno()] = self._by_number[self._count] = connection
            if len(self._by_fd) == wire.MAX_TUNNELS:  # Stop accepting until one closes.
                self._watch_listeners(0)
            self._send_frame(connection, wire.TUNNEL_OPEN, b"%d" % listener.number)
            self._pump(connection)

    def _pump(self, connection: _Connection) -> None:
        try:
            self._move_data(connection)
        except OSError:
            connection.unsent.clear()
            connection.server_done = True
        reading = connection.credit > 0 and not connection.tool_done
        events = (select.POLLIN if reading else 0) | (select.POLLOUT if connection.unsent else 0)
        finished = connection.server_done and not connection.unsent
        if events and not finished:
            self._poll.register(connection.socket, events)
        elif connection.watched:
            self._poll.unregister(connection.socket)
        connection.watched = bool(events)
        if finished:
            del self._by_fd[connection.socket.fileno()], self._by_number[connection.number]
            _close(connection)
            self._send_frame(connection, wire.TUNNEL_CLOSE)
            self._watch_listeners(select.POLLIN)
        self._link.flush()

    def _move_data(self, connection: _Connection) -> None:
        try:
            if connection.unsent:
                sent = connection.socket.send(connection.unsent)
                del connection.unsent[:sent]
                self._send_frame(connection, wire.TUNNEL_CREDIT, b"%d" % sent)
        except BlockingIOError:
            pass
        try:
            if connection.credit > 0 and not connection.tool_done:
                data = connection.socket.recv(min(connection.credit, _READ_SIZE))
                connection.credit -= len(data)
                connection.tool_done = not data
                self._send_frame(connection, wire.TUNNEL_DATA, data)
        except BlockingIOError:
            pass

    def _send_frame(self, connection: _Connection, kind: int, data: bytes = b"") -> None:
        self._link.send(wire.TUNNELS, wire.TUNNEL.pack(connection.number, kind) + data)


def _close(connection: _Connection) -> None:
    """Close without leaving a socket in TIME_WAIT.

    The next call could see one, so the cell would have to be destroyed.
    """
    socket = connection.socket
    try:
        if not connection.tool_done:
            socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_LINGER2, -1)
        elif fcntl.ioctl(socket, _SIOCOUTQNSD, bytes(4)) == bytes(4):
            reset(socket)
    except OSError:
        pass
    socket.close()


def reset(socket: _socket.socket) -> None:
    socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, _RESET_ON_CLOSE)
    socket.close()
