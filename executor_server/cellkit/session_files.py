"""Lists, reads and writes a session's working directory, at the server's request, between steps.

The session's processes are only paused, so each path is opened one part at a time, and no link is
followed.
"""

import errno
import marshal
import os
import stat
from binascii import crc32

from . import wire
from .kernel import write_all
from .link import Link
from .paths import SCRATCH
from .scratch import MAX_READ, WORK, Scratch

_INCOMING = f"{SCRATCH}/incoming"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class SessionFiles:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._listing = bytearray()
        self._incoming = -1
        self._count = self._size = self._checksum = 0

    def serve(self, link: Link, request: bytes) -> None:
        operation, *arguments = marshal.loads(request)
        try:
            reply = b"\0" + (getattr(self, f"_{operation}")(*arguments) or b"")
        except OSError as error:
            reply = bytes([error.errno or errno.EIO])
            self._discard()
        link.send_control(wire.FILE_REPLY + reply)

    def _list(self, offset: int, checksums: bool) -> bytes:
        if not offset:
            try:
                self._make_listing(checksums)
            except PermissionError:  # Nothing is collected after a step that ran out of memory.
                self._scratch.files_in_work(in_session=True)
                self._make_listing(checksums)
        part = bytes(self._listing[offset : offset + wire.FILE_PIECE])
        if len(part) < wire.FILE_PIECE:
            self._listing = bytearray()
        return part

    def _make_listing(self, checksums: bool) -> None:
        self._listing, self._count = bytearray(), 0
        try:
            with _Parent(b"") as parent:
                self._add_entries(parent.fd, b"", checksums)
        except FileNotFoundError:  # A step removed the working directory.
            pass

    def _add_entries(self, folder: int, prefix: bytes, checksums: bool) -> None:
        for name in map(os.fsencode, os.listdir(folder)):
            self._count += 1
            if self._count > wire.MAX_SESSION_FILES or len(prefix + name) > wire.MAX_PATH:
                raise OSError(errno.E2BIG, "too many files")
            status = os.lstat(name, dir_fd=folder)
            mode, path, target, checksum = status.st_mode, prefix + name, b"", 0
            if stat.S_ISLNK(mode):
                target = os.readlink(name, dir_fd=folder)
            elif not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
                continue
            elif checksums and stat.S_ISREG(mode):
                checksum = _checksum(name, folder, status.st_size)
            size = status.st_size if stat.S_ISREG(mode) else 0
            numbers = (mode, size, status.st_mtime, checksum, len(path), len(target))
            self._listing += wire.FILE_ENTRY.pack(*numbers) + path + target
            if stat.S_ISDIR(mode):
                below = os.open(name, _FOLDER, dir_fd=folder)
                try:
                    self._add_entries(below, path + b"/", checksums)
                finally:
                    os.close(below)

    def _read(self, path: bytes, offset: int) -> bytes:
        with _Parent(path) as parent:
            fd = os.open(parent.name, _FILE, dir_fd=parent.fd)
        try:
            return os.pread(fd, wire.FILE_PIECE, offset)
        finally:
            os.close(fd)

    def _make_room(self, path: bytes, size: int, limit: int) -> None:
        """A file that is being replaced is removed first only if both do not fit."""
        if (lacking := size + self._scratch.used() - limit) <= 0:
            return None
        try:
            with _Parent(path) as parent:
                if os.lstat(parent.name, dir_fd=parent.fd).st_size >= lacking:
                    return os.unlink(parent.name, dir_fd=parent.fd)
        except FileNotFoundError:
            pass
        raise OSError(errno.ENOSPC, "no room")

    def _write(self, data: bytes) -> None:
        if self._incoming < 0:
            self._discard()
            self._incoming = os.open(_INCOMING, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            self._size = self._checksum = 0
        write_all(self._incoming, data)
        self._size += len(data)
        self._checksum = crc32(data, self._checksum)

    def _place(self, path: bytes, mode: int, modified: float, rest: bytes) -> None:
        """Make a folder, a link to `rest`, or a file of what was written and `rest`."""
        with _Parent(path, create=True) as parent:
            if stat.S_ISDIR(mode):
                _make_folder(parent.name, parent.fd)
            elif stat.S_ISLNK(mode):
                os.symlink(rest, parent.name, dir_fd=parent.fd)
            else:
                self._write(rest)
                os.fchmod(self._incoming, mode & 0o777 | 0o400)
                os.utime(self._incoming, (modified, modified))
                os.rename(_INCOMING, parent.name, dst_dir_fd=parent.fd)
                self._discard()
                self._scratch.note_file(f"{WORK}/{os.fsdecode(path)}", self._size, self._checksum)

    def _remove(self, path: bytes) -> None:
        with _Parent(path) as parent:
            os.unlink(parent.name, dir_fd=parent.fd)
        self._scratch.forget_file(f"{WORK}/{os.fsdecode(path)}")

    def _discard(self) -> None:
        if self._incoming >= 0:
            os.close(self._incoming)
            self._incoming = -1
        try:  # noqa: SIM105
            os.unlink(_INCOMING)
        except OSError:
            pass


class _Parent:
    """The open folder that holds a path of the working directory, and the path's last part."""

    def __init__(self, path: bytes, create: bool = False) -> None:
        *folders, self.name = path.split(b"/")
        self.fd = os.open(SCRATCH, _FOLDER)
        for folder in (b"work", *folders):
            above = self.fd
            try:
                if create:
                    _make_folder(folder, above)
                self.fd = os.open(folder, _FOLDER, dir_fd=above)
            finally:
                os.close(above)

    def __enter__(self) -> "_Parent":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)


def _make_folder(name: bytes, above: int) -> None:
    try:  # noqa: SIM105
        os.mkdir(name, dir_fd=above)
    except FileExistsError:
        pass


def _checksum(name: bytes, folder: int, size: int) -> int:
    checksum, fd = 0, os.open(name, _FILE, dir_fd=folder)
    try:
        while 0 < size < MAX_READ and (data := os.read(fd, min(size, wire.FILE_PIECE))):
            checksum, size = crc32(data, checksum), size - len(data)
    finally:
        os.close(fd)
    return checksum
