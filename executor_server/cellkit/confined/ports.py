"""A cell's ports, with no loopback of its own.

Landlock could allow a port, but then at every address. So no `connect` of a tool's ever reaches
the kernel. For one of the cell's ports, the supervisor makes a connected pair of sockets and puts
one in the place of the tool's. Nothing stays listening, for another cell or process to find.
"""

import _socket
import _thread
import errno
import os
import struct

from ..forwarder import Listener
from ..notification import Notification, as_int
from ..tcp.sockets import connected_pair

_LOOPBACK = "127.0.0.1"
_BACKLOG = 256
_IPV6_LOOPBACK = bytes(15) + b"\1"


class Port(Listener):
    """Stands in for a listening socket."""

    def __init__(self, number: int, busy: _thread.LockType) -> None:
        self.number = number
        self.fd = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self._busy = busy
        self._waiting: list[_socket.socket] = []

    def accept(self) -> _socket.socket | None:
        with self._busy:
            if not self._waiting:
                return None
            os.eventfd_read(self.fd)
            return self._waiting.pop(0)

    def connect(self, call: Notification, fd: int) -> None:
        if len(self._waiting) >= _BACKLOG:
            raise OSError(errno.EAGAIN, "too many connections are waiting")
        flags = int(call.proc_field(f"fdinfo/{fd}", b"flags"), 8)
        ours, theirs = connected_pair()
        try:
            theirs.setblocking(not flags & os.O_NONBLOCK)
            call.replace_descriptor(fd, theirs.fileno(), flags & os.O_CLOEXEC)
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
        self._waiting.append(ours)
        os.eventfd_write(self.fd, 1)


def connect(call: Notification, ports: dict[int, Port]) -> None:
    fd, address, size = call.arguments[:3]
    if as_int(size) < 16:
        raise OSError(errno.EINVAL, "a short address")
    target = call.read(address, min(as_int(size), 24))
    family, number = struct.unpack_from("H", target)[0], int.from_bytes(target[2:4], "big")
    if family == _socket.AF_INET and target[4:8] == _socket.inet_aton(_LOOPBACK):
        if number in ports:
            return ports[number].connect(call, as_int(fd))
        raise OSError(errno.ECONNREFUSED, "not one of the cell's ports")
    is_local = target[4] == 127 if family == _socket.AF_INET else target[8:] == _IPV6_LOOPBACK
    raise OSError(errno.ECONNREFUSED if is_local else errno.ENETUNREACH, "no route")
