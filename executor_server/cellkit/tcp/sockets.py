"""Pairs of loopback sockets: one end for the tool, and one for the supervisor.

They are TCP, and not Unix pairs, because clients set TCP options and ask for the peer's address.
"""

import _socket
import os
import struct

_LOOPBACK = "127.0.0.1"
_TIME_WAIT = "06"
_HANDSHAKE_SECONDS = 0.1
_MAX_RESERVED = 200
# Small, so that what a tool sent just before its end fits in wire.TCP_TAIL.
_BUFFER = 1 << 17


def connected_pair() -> tuple[_socket.socket, _socket.socket]:
    """Ours, and the tool's."""
    listener, theirs = new_socket(), _tools_socket()
    try:
        listener.bind((_LOOPBACK, 0))
        listener.listen(16)
        theirs.settimeout(1)
        theirs.connect(listener.getsockname())
        while True:
            fd, peer = listener._accept()  # type: ignore[attr-defined]
            if peer == theirs.getsockname():
                return _socket.socket(fileno=fd), theirs
            os.close(fd)  # Another process on the host got in first.
    except OSError:
        theirs.close()
        raise
    finally:
        listener.close()


class PendingPair:
    """The tool's socket is connecting, and the kernel later gives it a real success or refusal."""

    def __init__(self) -> None:
        self._gate, self._filler, self.theirs = new_socket(), new_socket(), _tools_socket()
        self._gate.bind((_LOOPBACK, 0))
        # One connection fills its queue, so that it ignores the tool's SYN.
        self._gate.listen(0)
        self._filler.setblocking(False)
        self._filler.connect_ex(self._gate.getsockname())
        self._gate.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEPORT, 1)
        self.theirs.setblocking(False)
        self.theirs.connect_ex(self._gate.getsockname())

    def complete(self) -> _socket.socket:
        """Returns our end. Connecting back is a simultaneous open, so no SYN is waited for."""
        ours = self._beside_the_gate()
        try:
            ours.settimeout(_HANDSHAKE_SECONDS)
            ours.connect(self.theirs.getsockname())
        except OSError:
            ours.close()
            raise
        self._close()
        return ours

    def refuse(self, reserved: list[_socket.socket]) -> None:
        """The socket's next SYN is refused, by a port that joins `reserved`.

        On the host's loopback, another process could otherwise come to listen there.
        """
        if len(reserved) < _MAX_RESERVED:
            reserved.append(self._beside_the_gate())
            reserved[-1].setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 0)
        else:
            try:  # noqa: SIM105
                self.theirs.shutdown(_socket.SHUT_RDWR)
            except OSError:  # It has given up.
                pass
        self._close()

    def _beside_the_gate(self) -> _socket.socket:
        socket = new_socket()
        socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEPORT, 1)
        socket.bind(self._gate.getsockname())
        return socket

    def _close(self) -> None:
        self._gate.close()
        self._filler.close()
        self.theirs.close()


def new_socket(family: int = _socket.AF_INET) -> _socket.socket:
    socket = _socket.socket(family)
    socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEADDR, 1)  # For `end_time_waits`.
    socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_RCVBUF, _BUFFER)
    socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
    return socket


def _tools_socket() -> _socket.socket:
    socket = new_socket()
    socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_SNDBUF, _BUFFER)
    # A reset then follows its FIN when it is closed, which tells that from a half-close.
    socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_LINGER2, -1)
    return socket


def end_time_waits() -> None:
    """Remove the sockets that half-closes left in TIME_WAIT, in a cell with its own loopback.

    The kernel drops one when its pair of addresses is used again, even if that is refused.
    """
    with open("/proc/net/tcp") as table:
        rows = [row[1:3] for row in map(str.split, table) if row[3] == _TIME_WAIT]
    for local, remote in rows:
        socket = new_socket()
        socket.setblocking(False)
        try:
            socket.bind(_address(local))
            socket.connect(_address(remote))
        except OSError:
            pass
        socket.close()


def _address(text: str) -> tuple[str, int]:
    host, port = (int(part, 16) for part in text.split(":"))
    return _socket.inet_ntoa(struct.pack("I", host)), port
