"""The supervisor's end of its stream to the server."""

import os

from . import wire
from .kernel import write_all

_READ_SIZE = 120_000  # Under malloc's threshold for a fresh mapping.
_FLUSH_SIZE = 1 << 16


class CellError(Exception):
    """This cell cannot go on. The server is told why, and replaces it."""


class Link:
    fd = 0

    def __init__(self) -> None:
        self._reader = wire.FrameReader()
        self._outgoing = bytearray()

    def receive(self) -> list[tuple[int, bytes]]:
        """Read once. When the server is gone, so is the supervisor, and that ends the cell."""
        try:
            data = os.read(self.fd, _READ_SIZE)
        except ConnectionError:
            data = b""
        if not data:
            os._exit(0)
        return self._reader.feed(data)

    def send(self, channel: int, data: bytes | bytearray) -> None:
        for piece in wire.frames(channel, data):
            self._outgoing += piece
        if len(self._outgoing) >= _FLUSH_SIZE:
            self.flush()

    def send_control(self, message: bytes) -> None:
        self._outgoing += wire.frame(wire.CONTROL, message)
        self.flush()

    def flush(self) -> None:
        if self._outgoing:
            write_all(1, self._outgoing)
            self._outgoing.clear()
