"""Lanes share the cell's ports, so each connection has to be given to the call that made it."""

import _socket
import _thread
import contextlib
import os
from collections import deque
from collections.abc import Iterable

from ..forwarder import Listener
from ..wire import PROXY_PORT


class LanePort(Listener):
    """Stands in for all the cell's listening sockets. It is open while its lane runs a call."""

    number = PROXY_PORT  # That of the latest connection.

    def __init__(self) -> None:
        self.fd = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self.is_open = False
        self.waiting = deque[tuple[int, _socket.socket]]()
        self._lock = _thread.allocate_lock()

    def open(self) -> None:
        self.is_open = True

    def offer(self, number: int, socket: _socket.socket) -> None:
        with self._lock:
            if self.is_open:
                self.waiting.append((number, socket))
                os.eventfd_write(self.fd, 1)
            else:
                socket.close()

    def accept(self) -> _socket.socket | None:
        with self._lock:
            if not self.waiting:
                return None
            os.eventfd_read(self.fd)
            self.number, socket = self.waiting.popleft()
            return socket

    def close(self) -> None:
        self.is_open = False
        while socket := self.accept():
            socket.close()


def find_peer(socket: _socket.socket, processes: Iterable[int]) -> int | None:
    """Which of these processes has the other end of this connection."""
    try:
        ports = (b":%04X" % socket.getpeername()[1], b":%04X" % socket.getsockname()[1])
    except OSError:  # It has been reset.
        return None
    if not (inode := _inode("tcp", ports) or _inode("tcp6", ports)):
        return None
    for pid in processes:
        with contextlib.suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                with contextlib.suppress(OSError):
                    if os.readlink(f"/proc/{pid}/fd/{fd}") == f"socket:[{inode}]":
                        return pid
    return None


def _inode(table: str, ports: tuple[bytes, bytes]) -> int:
    with contextlib.suppress(OSError), open(f"/proc/self/net/{table}", "rb") as rows:
        for row in map(bytes.split, rows):
            if (row[1][-5:], row[2][-5:]) == ports and row[9] != b"0":
                return int(row[9])
    return 0
