"""Splits one stream into records of unknown length, so that a reader can skip a bad one.

A record is a series of chunks, each after its length, and ends with an empty chunk.
"""

from __future__ import annotations

import io
from pickle import PickleBuffer
from typing import Any

_LENGTH_BYTES = 8


class RecordWriter:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: Any) -> None:
        if view := PickleBuffer(data).raw():  # An array's memory is not copied.
            self._stream.write(len(view).to_bytes(_LENGTH_BYTES))
            self._stream.write(view)

    def end(self, data: bytes = b"") -> None:
        self.write(data)
        self._stream.write(bytes(_LENGTH_BYTES))


class RecordReader(io.RawIOBase):
    """The stream's next record, as a file."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._left = 0
        self._has_ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (self._left or self._has_ended):
            self._fill(length := bytearray(_LENGTH_BYTES))
            self._left = int.from_bytes(length)
            self._has_ended = not self._left
        self._fill(view := memoryview(buffer)[: self._left])
        self._left -= len(view)
        return len(view)

    def skip(self) -> None:
        while self.read(1 << 16):
            pass

    def _fill(self, buffer: bytearray | memoryview) -> None:
        if self._stream.readinto(buffer) < len(buffer):
            raise EOFError("the saved variables end too soon")
