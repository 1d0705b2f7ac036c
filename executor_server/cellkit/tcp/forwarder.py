"""Carries granted connections. Unlike a Forwarder it outlasts a step, so a session's do too."""

import _socket
import errno
import os
import select
import struct

from .. import kernel, wire
from ..forwarder import Carrier, reset
from ..link import Link
from ..notification import Notification
from .connects import Dial, Target
from .entrance import Address, Entrance, Inbox

_READ_SIZE = 1 << 16
_CLOCK_MONOTONIC = 1
# A `connect` is held this long for the server's answer. After that, a refusal takes a second.
_HOLD = struct.pack("4q", 0, 0, 0, 50_000_000)
_MAX_OUTCOMES = 4096
_MAX_DESCRIPTOR = 700  # All lanes share the 1,024 that `select` knows.


class _Connection:
    def __init__(self, number: int, socket: _socket.socket | None, dial: Dial | None) -> None:
        self.number, self.socket, self.dial = number, socket, dial
        self.watched = -1  # Its timer while it dials, and then its socket.
        self.credit = wire.TUNNEL_WINDOW
        self.unsent = bytearray()
        self.tool_ended = self.server_ended = self.is_shut = self.server_closed = False


class TcpForwarder(Carrier):
    """To a call's Forwarder it is one more listener, whose descriptor stands for all of its own."""

    number = wire.TCP_PORT

    def __init__(
        self, link: Link, entrance: Entrance, lasts: bool = False, lane: Inbox | None = None
    ) -> None:
        """With `lasts`, connections stay open from one step of a session to the next."""
        self._link, self.entrance, self._lasts = link, entrance, lasts
        self._inbox = lane or entrance.inbox
        self._addresses = {} if lane else {each.fd: each for each in entrance.addresses}
        self._epoll = select.epoll()
        self.fd = self._epoll.fileno()
        for fd in (self._inbox.fd, *self._addresses):
            self._epoll.register(fd, select.EPOLLIN)
        self._by_fd: dict[int, _Connection] = {}
        self._by_number: dict[int, _Connection] = {}
        self._outcomes: dict[int, int] = {}
        self._reserved: list[_socket.socket] = []
        self._count = 0
        self._was_full = self._is_closed = False

    def begin(self) -> None:
        """Drop what came after the previous call's end."""
        with self.entrance.busy:
            self._inbox.not_granted = []
            while self._inbox.waiting and not self._lasts:
                late = self._inbox.waiting.pop()[0]
                if isinstance(late, Notification):
                    late.try_to_answer(0, errno.ECONNREFUSED)
                else:
                    reset(late)

    def on_event(self) -> None:
        for fd, _ in self._epoll.poll(0):
            if connection := self._by_fd.get(fd):
                self._pump(connection) if connection.socket else self._release(connection)
            elif address := self._addresses.get(fd):
                self._accept(address)
            elif fd == self._inbox.fd:
                os.eventfd_read(fd)
                self._read_inbox()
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
        self._read_inbox()
        if not (goes_on and self._lasts):
            self._close_all()
        for connection in [each for each in self._by_number.values() if each.socket]:
            self._pump(connection)
        misses = [(wire.TOO_MANY, ("", 0))] * self._was_full
        misses += [(wire.NOT_GRANTED, target) for target in self._inbox.not_granted]
        self._was_full = False
        for reason, target in misses + self.entrance.misses:
            self._send(0, wire.TUNNEL_MISSED, reason + b" " + _encode(target))

    def close(self) -> None:
        """Its lane has been closed, so the server hears no more."""
        self._is_closed = True
        self._close_all()
        self._epoll.close()

    def _close_all(self) -> None:
        for connection in list(self._by_number.values()):
            self._close(connection)
        self._outcomes.clear()
        while self._reserved:
            self._reserved.pop().close()

    def _accept(self, address: Address) -> bool:
        if socket := address.accept():
            self._adopt(socket, address.target)
        return bool(socket)

    def _read_inbox(self) -> None:
        for _ in range(len(self._inbox.waiting)):
            arrival, target = self._inbox.waiting.pop(0)
            if not isinstance(arrival, Notification):
                self._adopt(arrival, target)
                continue
            try:
                self._dial(arrival, target)
            except (OSError, IndexError) as error:  # As when the caller has gone.
                arrival.try_to_answer(0, getattr(error, "errno", None) or errno.ESRCH)

    def _adopt(self, socket: _socket.socket, target: Target) -> None:
        socket.setblocking(False)
        if connection := self._open(target, socket, None):
            self._pump(connection)
        else:
            reset(socket)

    def _dial(self, call: Notification, target: Target) -> None:
        dial = Dial(call, self._outcomes, may_continue=not self.entrance.is_confined)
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
        while len(self._outcomes) > _MAX_OUTCOMES:
            del self._outcomes[next(iter(self._outcomes))]

    def _open(
        self, target: Target, socket: _socket.socket | None, dial: Dial | None
    ) -> _Connection | None:
        os.close(next_descriptor := os.dup(self.fd))
        if len(self._by_number) == wire.MAX_TCP or next_descriptor > _MAX_DESCRIPTOR:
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
        is_done = connection.server_closed or (connection.is_shut and connection.tool_ended)
        if is_done and not connection.unsent:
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
        if not self._is_closed:
            self._link.send(wire.TUNNELS, wire.TUNNEL.pack(number, kind) + data)


def _encode(target: Target) -> bytes:
    return b"%s %d" % (target[0].encode(), target[1])
