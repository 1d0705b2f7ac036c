"""Carries a cell's granted connections. It lasts as long as the cell, so a session's do too."""

import _socket
import errno
import os
import select
import struct

from .. import kernel, wire
from ..forwarder import Listener, reset
from ..link import Link
from .connects import Connects, Dial, Target, can_intercept
from .sockets import new_socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_READ_SIZE = 1 << 16
_CLOCK_MONOTONIC = 1
# A `connect` is held this long for the server's answer. After that, a refusal takes a second.
_HOLD = struct.pack("4q", 0, 0, 0, 50_000_000)
_MAX_OUTCOMES = 4096


class _Connection:
    def __init__(self, number: int, socket: _socket.socket | None, dial: Dial | None) -> None:
        self.number, self.socket, self.dial = number, socket, dial
        self.watched = -1  # Its timer while it dials, and then its socket.
        self.credit = wire.TUNNEL_WINDOW
        self.unsent = bytearray()
        self.tool_ended = self.server_ended = self.is_shut = self.server_closed = False


class _Address(Listener):
    def __init__(self, target: Target) -> None:
        self._socket = new_socket(_socket.AF_INET6 if ":" in target[0] else _socket.AF_INET)
        self._socket.bind(target)
        self._socket.listen(256)
        self._socket.setblocking(False)
        self.target, self.fd = target, self._socket.fileno()


class TcpForwarder(Listener):
    """To a call's Forwarder it is one more listener, whose descriptor stands for all of its own."""

    number = wire.TCP_PORT

    def __init__(self, link: Link, settings: "dict[str, Any]", is_confined: bool) -> None:
        self._link, self._lasts = link, settings["session"]
        targets: dict[Target, str] = settings["tcp"]
        intercepts = is_confined or (not settings.get("gvisor") and can_intercept())
        self._epoll = select.epoll()
        self.fd = self._epoll.fileno()
        own = {("127.0.0.1", port) for port in settings["ports"].values()}
        self._own = own.intersection(targets)
        self._routed = set(targets) - own
        self._addresses: dict[int, _Address] = {}
        self.connects = Connects(self._routed, own) if intercepts else None
        self._may_continue = not is_confined  # The kernel may be left to do a `connect`.
        if self.connects:
            self._epoll.register(self.connects.fd, select.EPOLLIN)
        else:
            self._listen()
        self._unrouted = set(targets) - own - self._routed
        # A runtime that takes sockets through the proxy leaves these alone.
        direct = {f"{host}:{at[1]}" for at in self._routed for host in (at[0], targets[at])}
        direct |= {f"localhost:{port}" for host, port in self._routed if host == "127.0.0.1"}
        settings["env"]["TOOLCELL_TCP"] = ",".join(sorted(direct))
        self._by_fd: dict[int, _Connection] = {}
        self._by_number: dict[int, _Connection] = {}
        self._outcomes: dict[int, int] = {}
        self._reserved: list[_socket.socket] = []
        self._count = 0
        self._was_full = False

    def _listen(self) -> None:
        for target in self._routed:
            if target[0] == "::1" or target[0].startswith("127."):
                try:
                    address = _Address(target)
                except OSError:  # There is no IPv6, or the port is a privileged one.
                    continue
                self._addresses[address.fd] = address
                self._epoll.register(address.fd, select.EPOLLIN)
        self._routed = {address.target for address in self._addresses.values()}

    def begin(self) -> None:
        if self.connects:
            with self.connects.busy:
                self.connects.not_granted.clear()

    def on_event(self) -> None:
        for fd, _ in self._epoll.poll(0):
            if connection := self._by_fd.get(fd):
                self._pump(connection) if connection.socket else self._release(connection)
            elif address := self._addresses.get(fd):
                self._accept(address)
            elif self.connects and fd == self.connects.fd:
                self._take_calls(self.connects)
        self._link.flush()

    def on_frame(self, number: int, kind: int, data: bytes) -> None:
        if not (connection := self._by_number.get(number)):
            return
        if kind == wire.TUNNEL_DATA:
            connection.unsent += data
            connection.server_ended = not data
        elif kind == wire.TUNNEL_CREDIT:
            connection.credit += int(data)
        else:
            connection.server_closed = True
        if connection.dial and not connection.server_closed:
            try:
                connection.socket, connection.dial = connection.dial.complete(), None
                connection.socket.setblocking(False)
                self._unwatch(connection, close=True)
            except OSError:  # The caller has gone.
                pass
        self._pump(connection) if connection.socket else self._close(connection)
        self._link.flush()

    def end(self, goes_on: bool) -> None:
        """The call or step is over. Only a session that goes on keeps its connections."""
        for address in self._addresses.values():
            # Bounded, because a paused session may have found a way to keep connecting.
            for _ in range(1024):
                if not self._accept(address):
                    break
        if goes_on and self._lasts:
            for connection in [each for each in self._by_number.values() if each.socket]:
                self._pump(connection)
        else:
            for connection in list(self._by_number.values()):
                self._close(connection)
            self._outcomes.clear()
            while self._reserved:
                self._reserved.pop().close()
        notes = {
            wire.NOT_GRANTED: list(self.connects.not_granted) if self.connects else [],
            wire.NO_ROUTE: sorted(self._unrouted),
            wire.OWN_PORT: sorted(self._own),
            wire.TOO_MANY: [("", 0)] * self._was_full,
        }
        self._was_full = False
        for reason, targets in notes.items():
            for target in targets:
                self._send(0, wire.TUNNEL_MISSED, reason + b" " + _encode(target))

    def _accept(self, address: _Address) -> bool:
        if socket := address.accept():
            socket.setblocking(False)
            if connection := self._open(address.target, socket, None):
                self._pump(connection)
            else:
                reset(socket)
        return bool(socket)

    def _take_calls(self, connects: Connects) -> None:
        os.eventfd_read(connects.fd)
        while connects.waiting:
            call, target = connects.waiting.pop(0)
            try:
                # This fails if the caller has gone, as an earlier call's has.
                dial = Dial(call, self._outcomes, self._may_continue)
                if outcome := self._outcomes.get(dial.inode):
                    if outcome == errno.ECONNREFUSED:  # The socket may try again.
                        del self._outcomes[dial.inode]
                    call.answer(0, outcome)
                elif connection := self._open(target, None, dial):
                    timer = kernel.libc_call("timerfd_create", _CLOCK_MONOTONIC, os.O_CLOEXEC)
                    kernel.libc_call("timerfd_settime", timer, 0, _HOLD, None)
                    self._watch(connection, timer, select.EPOLLIN)
                else:
                    dial.refuse(self._reserved)
            except (OSError, IndexError) as error:
                call.try_to_answer(0, getattr(error, "errno", None) or errno.ESRCH)
        while len(self._outcomes) > _MAX_OUTCOMES:
            del self._outcomes[next(iter(self._outcomes))]

    def _open(
        self, target: Target, socket: _socket.socket | None, dial: Dial | None
    ) -> _Connection | None:
        if len(self._by_number) == wire.MAX_TCP:
            self._was_full = True
            return None
        self._count += 1
        number = wire.FIRST_TCP + self._count % wire.FIRST_TCP
        connection = self._by_number[number] = _Connection(number, socket, dial)
        self._send(number, wire.TUNNEL_OPEN, b"%d %s" % (self.number, _encode(target)))
        return connection

    def _release(self, connection: _Connection) -> None:
        assert connection.dial
        self._unwatch(connection, close=True)
        try:
            connection.dial.release_caller()
        except OSError:
            self._close(connection)

    def _pump(self, connection: _Connection) -> None:
        socket = connection.socket
        assert socket
        try:
            self._write(connection, socket)
            if connection.credit > 0:
                self._read(connection, socket, min(connection.credit, _READ_SIZE))
            if connection.tool_ended and socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR):
                return self._close(connection)  # The tool has closed it.
        except OSError:
            return self._close(connection)
        is_over = connection.server_closed or (connection.is_shut and connection.tool_ended)
        if is_over and not connection.unsent:
            return self._close(connection)
        reads = connection.credit > 0 and not connection.tool_ended
        events = select.EPOLLIN * reads | select.EPOLLOUT * bool(connection.unsent)
        if events or connection.tool_ended:  # With no events, an error still wakes us.
            return self._watch(connection, socket.fileno(), events)
        return self._unwatch(connection)

    def _write(self, connection: _Connection, socket: _socket.socket) -> None:
        if connection.unsent:
            try:
                sent = socket.send(connection.unsent)
            except BlockingIOError:
                return
            del connection.unsent[:sent]
            self._send(connection.number, wire.TUNNEL_CREDIT, b"%d" % sent)
        if connection.server_ended and not (connection.unsent or connection.is_shut):
            connection.is_shut = True
            socket.shutdown(_socket.SHUT_WR)

    def _read(self, connection: _Connection, socket: _socket.socket, size: int) -> int:
        if connection.tool_ended:
            return 0
        try:
            data = socket.recv(size)
        except BlockingIOError:
            return 0
        connection.credit -= len(data)
        connection.tool_ended = not data
        self._send(connection.number, wire.TUNNEL_DATA, data)
        return len(data)

    def _close(self, connection: _Connection) -> None:
        del self._by_number[connection.number]
        self._unwatch(connection, close=not connection.socket)
        if connection.dial:
            connection.dial.refuse(self._reserved)
        elif socket := connection.socket:
            try:  # What the tool has sent is delivered, though it does not wait for that.
                while (room := connection.credit + wire.TCP_TAIL) > 0:
                    if not self._read(connection, socket, min(room, _READ_SIZE)):
                        break
            except OSError:
                pass
            socket.close() if connection.is_shut else reset(socket)
        self._send(connection.number, wire.TUNNEL_CLOSE, b"")

    def _watch(self, connection: _Connection, fd: int, events: int) -> None:
        (self._epoll.modify if connection.watched == fd else self._epoll.register)(fd, events)
        connection.watched, self._by_fd[fd] = fd, connection

    def _unwatch(self, connection: _Connection, close: bool = False) -> None:
        if (fd := connection.watched) >= 0:
            self._epoll.unregister(fd)
            del self._by_fd[fd]
            connection.watched = -1
            if close:
                os.close(fd)

    def _send(self, number: int, kind: int, data: bytes) -> None:
        self._link.send(wire.TUNNELS, wire.TUNNEL.pack(number, kind) + data)


def _encode(target: Target) -> bytes:
    return b"%s %d" % (target[0].encode(), target[1])
