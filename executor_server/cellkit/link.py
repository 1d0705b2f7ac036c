"""The supervisor's end of its stream to the server."""

import os
import select

from . import wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_READ_SIZE = 120_000  # Under malloc's threshold for a fresh mapping.
_FLUSH_SIZE = 1 << 16
BLOCKED_SECONDS = 0.02


class CellError(Exception):
    """This cell cannot go on. The server is told why, and replaces it."""


class Link:
    fd = 0

    def __init__(self) -> None:
        self._reader = wire.FrameReader()
        self._outgoing = bytearray()
        # Called again and again while the server does not read. It must send nothing.
        self.while_blocked: Callable[[], None] | None = None
        os.set_blocking(1, False)

    def receive(self) -> list[tuple[int, bytes]]:
        """Read once. When the server is gone, so is the supervisor, and that ends the cell."""
        try:
            data = os.read(self.fd, _READ_SIZE)
        except BlockingIOError:  # Both directions may be one socket.
            select.select([self.fd], [], [])
            return self.receive()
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
        while self._outgoing:
            try:
                del self._outgoing[: os.write(1, self._outgoing)]
            except BlockingIOError:
                patience = BLOCKED_SECONDS if self.while_blocked else None
                if not select.select([], [1], [], patience)[1] and self.while_blocked:
                    self.while_blocked()
