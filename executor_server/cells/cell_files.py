"""The working directory of a session's cell, between steps. What the cell says is untrusted."""

import errno
import marshal
import os
import struct
from collections.abc import AsyncIterator
from typing import NamedTuple

from ..cellkit import wire
from ..model.files import is_safe_name
from .cell import Cell, CellLostError

_MAX_LISTING = 16 << 20
_TOO_MANY = (
    f"there are over {wire.MAX_SESSION_FILES:,} files, or a path is over {wire.MAX_PATH:,} bytes"
)


class Entry(NamedTuple):
    """A regular file, a folder or a link."""

    mode: int
    size: int = 0
    modified: float = 0
    checksum: int = 0
    target: bytes = b""  # A link's.


class CellFiles:
    """Its methods raise OSError as the cell's file system does, or CellLostError."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell

    async def list(self, checksums: bool = False) -> dict[bytes, Entry]:
        listing = b""
        while len(listing) < _MAX_LISTING:
            listing += (part := await self._ask("list", len(listing), checksums))
            if len(part) < wire.FILE_PIECE:
                return _parse(listing)
        raise OSError(errno.E2BIG, _TOO_MANY)

    async def read(self, path: bytes, size: int) -> AsyncIterator[bytes]:
        offset = 0
        while offset < size:
            if not (data := (await self._ask("read", path, offset))[: size - offset]):
                raise CellLostError("a file changed while the session was paused")
            offset += len(data)
            yield data

    async def make_room(self, path: bytes, size: int, limit: int) -> None:
        await self._ask("make_room", path, size, limit)

    async def write(self, path: bytes, entry: Entry, content: AsyncIterator[bytes]) -> None:
        """The path changes only once all of the content is there."""
        last = entry.target
        try:
            async for data in content:
                for start in range(0, len(data), wire.FILE_PIECE):
                    if last:
                        await self._ask("write", last)
                    last = data[start : start + wire.FILE_PIECE]
        except Exception:
            await self._ask("discard")
            raise
        await self._ask("place", path, entry.mode, entry.modified, last)

    async def remove(self, path: bytes) -> None:
        await self._ask("remove", path)

    async def _ask(self, *request: bytes | str | float) -> bytes:
        reply = await self._cell.ask_about_files(marshal.dumps(request, wire.MARSHAL_VERSION))
        if number := int.from_bytes(reply[:1]):
            raise OSError(number, _TOO_MANY if number == errno.E2BIG else os.strerror(number))
        return reply[1:]


def _parse(listing: bytes) -> dict[bytes, Entry]:
    entries: dict[bytes, Entry] = {}
    offset = 0
    while offset < len(listing):
        try:
            *numbers, path_size, target_size = wire.FILE_ENTRY.unpack_from(listing, offset)
        except struct.error:
            raise CellLostError("its list of files is garbled") from None
        mode, size, modified, checksum = numbers
        start = offset + wire.FILE_ENTRY.size
        path, offset = listing[start : start + path_size], start + path_size + target_size
        if is_safe_name(os.fsdecode(path)) and len(entries) < wire.MAX_SESSION_FILES:
            modified = modified if 0 <= modified < 1 << 33 else 0
            target = listing[start + path_size : offset].partition(b"\0")[0]
            entries[path] = Entry(mode, size, modified, checksum, target)
    return entries
