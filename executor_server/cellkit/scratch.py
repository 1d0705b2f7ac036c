"""A cell's writable space: files in, files out, and the wipe between calls.

A session's process is only paused while its files are written and collected, and what a tool's
setup left is alive during a wipe. So those operations check the descriptor that they opened, and
never trust an earlier look at the path.
"""

import os
import stat
import time
from binascii import crc32

from . import wire
from .kernel import write_all
from .link import CellError, Link
from .paths import SCRATCH as ROOT

TYPE_CHECKING = False  # Importing `collections` would make every cell slower to start.
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

WORK = f"{ROOT}/work"
_FOLDERS = ("work", "tool", "home", "tmp", "shm")
INODE_COST = 1024  # About what the kernel spends on each file, beyond its content.
_MAX_WIPE = 2 * wire.MAX_FILES  # With more files than this, starting a new cell is quicker.
# A file of this size is not read again after each step, unless its inode shows a change.
_LARGE_FILE = 1 << 20
_CLOCK_GRAIN_NS = 50_000_000
MAX_READ = 16 << 30
_MAX_SOURCES = 100  # A traceback may quote the source of an earlier step.


class Scratch:
    _is_tmpfs = True  # There, a folder's size counts its entries.

    def __init__(self, roots: list[str], root: str = ROOT) -> None:
        self.root, self._work_path, self._imports = root, f"{root}/work", f"{root}/imports"
        for name in _FOLDERS:
            os.makedirs(f"{self.root}/{name}", exist_ok=True)
        self._roots, self._user = roots, os.getuid()
        if os.stat(f"{self.root}/tmp").st_uid == self._user:
            self._chmod(f"{self.root}/tmp", 0o1777)
        os.chdir(self._work_path)
        self._work = os.lstat(self._work_path)
        self._devices = {os.stat(each).st_dev for each in roots}
        # The wipe keeps what exists now: our folders, the parents of read-only mounts, and what a
        # tool's setup left.
        self._baseline: dict[str, os.stat_result] = {}
        for each in roots:
            self._record_baseline(each)
        self._empty_size = os.lstat(f"{self.root}/tool").st_size if self._is_tmpfs else -1
        self._idle = 0
        self._idle = self.used()
        self._staging = -1
        self._staged_name = ""
        self._sources: list[str] = []
        self._known_files: dict[str, tuple[int, int]] = {}
        self._checked_at: dict[str, tuple[int, int]] = {}  # A large file's inode and its ctime.

    @property
    def is_measuring(self) -> bool:
        """Whether the last `measure` left some of its work to the next."""
        return False

    def limit_size(self, child: int, limit: int) -> None:
        """Nothing to do here: the file system was made with that size."""

    def used(self) -> int:
        total = 0
        for root in self._roots:
            space = os.statvfs(root)
            total += (space.f_blocks - space.f_bfree) * space.f_frsize
            total += (space.f_files - space.f_ffree) * INODE_COST
        return total - self._idle

    def measure(self, processes: "Iterable[int]") -> int:
        """The bytes in use while these processes run.

        It must be quick, and may be a little stale.
        """
        return self.used()

    def is_overfull(self, ended: bool) -> bool:
        """Always false here: the file system's size is the limit, so writes fail instead."""
        return False

    def begin_file(self, path: str, link: str | None, executable: bool, returned: bool) -> None:
        """Start a file at `path`, with a second name at `link`; both are below the root."""
        self.end_file()
        for name in (path, link):
            if name and name.rpartition("/")[0] not in ("", *_FOLDERS):
                os.makedirs(f"{self.root}/{name}".rpartition("/")[0], exist_ok=True)
        flags, mode = os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if executable else 0o644
        try:
            self._staging = os.open(f"{self.root}/{path}", flags, mode)
        except FileExistsError:  # From an earlier step.
            os.unlink(f"{self.root}/{path}")
            self._staging = os.open(f"{self.root}/{path}", flags, mode)
        if link:
            os.link(f"{self.root}/{path}", f"{self.root}/{link}")
        self._staged_name = f"{self.root}/{link or path}"
        # A checksum with another seed never matches, so the file goes out even if it is unchanged.
        self._known_files[self._staged_name] = (0, int(returned))
        if path.startswith("tool/"):
            self._sources.append(self._staged_name)

    def write_file(self, data: bytes) -> None:
        write_all(self._staging, data)
        size, checksum = self._known_files[self._staged_name]
        self._known_files[self._staged_name] = (size + len(data), crc32(data, checksum))

    def end_file(self) -> None:
        if self._staging >= 0:
            os.close(self._staging)
            self._staging = -1

    def remove_old_sources(self, keep: int = _MAX_SOURCES) -> None:
        """Between a session's steps, so that they do not use up its space."""
        old, self._sources = self._sources[:-keep], self._sources[-keep:]
        for path in set(old).difference(self._sources):
            try:  # noqa: SIM105
                os.unlink(path)
            except OSError:
                pass

    def write_step_file(self, data: bytes) -> None:
        """If the space is full, that of earlier sources lets a step run that can clean up."""
        try:
            self.write_file(data)
        except OSError:
            self.remove_old_sources(keep=1)
            os.lseek(self._staging, self._known_files[self._staged_name][0], os.SEEK_SET)
            self.write_file(data)

    def abandon_file(self) -> None:
        """Remove the file that could not be written whole."""
        if self._staging >= 0:
            self.end_file()
            os.unlink(self._staged_name)

    def note_file(self, path: str, size: int, checksum: int) -> None:
        """The server has this file, so it is not among the files out."""
        self._known_files[path] = (size, checksum)

    def forget_file(self, path: str) -> None:
        self._known_files.pop(path, None)

    def renew_work(self) -> bool:
        """True if a step removed the working directory, and is in the old one."""
        try:
            if os.path.samestat(os.lstat(self._work_path), self._work):
                return False
        except OSError:
            pass
        try:
            os.makedirs(self._work_path, exist_ok=True)
            self._work = os.lstat(self._work_path)
        except OSError:  # Something else has its name.
            pass
        return True

    def collect(self, link: Link, limit: int, in_session: bool) -> bool:
        """Send the regular files that the tool made or changed. False if they pass a limit.

        A session keeps those that do not fit, which are the largest, and they are only named.
        """
        try:
            if (files := self.files_in_work(in_session)) is None:
                return False
            found = [(now.st_size, path) for path, now in files if not self._is_same(path, now)]
            if in_session:  # A file that is deleted and made again is new.
                known = self._known_files
                self._known_files = {path: known[path] for path, _ in files if path in known}
            elif sum(size for size, _ in found) > limit:
                return False
            # Too many to name are still noted, so that later steps return their own files.
            are_few = len(found) <= wire.MAX_FILES or not in_session
            for size, path in sorted(found):
                limit -= size
                name = os.fsencode(path.removeprefix(f"{self._work_path}/"))
                if are_few:
                    link.send(wire.CONTROL, (wire.FILE if limit >= 0 else wire.LEFT) + name)
                checksum = 0
                for data in self._content(path, size):
                    if are_few and limit >= 0:
                        link.send(wire.FILES, data)
                    checksum = crc32(data, checksum)
                self._known_files[path] = (size, checksum)
        except OSError:  # Folders nested past the longest path.
            return False
        return are_few

    def collect_imports(self, link: Link) -> None:
        """Send the child's report of the libraries that it loaded, if it left one."""
        if os.access(self._imports, os.F_OK, follow_symlinks=False):
            try:
                link.send(wire.IMPORTS, b"".join(self._content(self._imports, wire.MAX_IMPORTS)))
                os.unlink(self._imports)
            except OSError:  # The tool put something else there.
                pass

    def wipe(self) -> None:
        self._known_files.clear()
        self._checked_at.clear()
        self._sources.clear()
        self._budget = _MAX_WIPE
        for path, was in self._baseline.items():
            now = os.lstat(path)
            # The type is compared because a new file, perhaps a link, can reuse an inode number.
            same_type = stat.S_IFMT(now.st_mode) == stat.S_IFMT(was.st_mode)
            if not (same_type and now.st_ino == was.st_ino and now.st_dev == was.st_dev):
                raise CellError(f"the tool replaced {path}")
            if was.st_dev not in self._devices:
                continue
            if stat.S_ISDIR(was.st_mode):
                self._restore(path, was, now)
            elif not _is_unchanged(was, now):
                raise CellError(f"the tool changed {path}")
        if self.used() > 0:
            raise CellError("scratch space was not empty after it was wiped")

    def _record_baseline(self, path: str) -> None:
        self._baseline[path] = status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode) and status.st_dev in self._devices:
            for name in os.listdir(path):
                self._record_baseline(f"{path}/{name}")

    def files_in_work(self, in_session: bool) -> list[tuple[str, os.stat_result]] | None:
        """Makes each one readable. None if they are too many."""
        try:
            work = os.lstat(self._work_path)
        except FileNotFoundError:
            return []
        if not stat.S_ISDIR(work.st_mode) or work.st_size == self._empty_size:
            return []
        found: list[tuple[str, os.stat_result]] = []
        pending = [(self._work_path, work)]
        maximum = 1 + wire.MAX_SESSION_FILES
        if not in_session:
            maximum = wire.MAX_FILES + len(self._known_paths_in_work())
        for path, status in pending:
            if stat.S_ISDIR(status.st_mode) and status.st_dev == work.st_dev:
                self._allow(path, status, 0o500)
                for name in os.listdir(path):
                    pending.append((f"{path}/{name}", os.lstat(f"{path}/{name}")))
                    if len(pending) > maximum:
                        return None
            elif stat.S_ISREG(status.st_mode) and status.st_dev == work.st_dev:
                self._allow(path, status, 0o400)
                found.append((path, status))
        return found

    def _known_paths_in_work(self) -> set[str]:
        """The working folder, and the files and folders that the tool did not make in it."""
        paths = {path for path in self._baseline if path.startswith(self._work_path)}
        for path in self._known_files:
            while path.startswith(self._work_path) and path not in paths:
                paths.add(path)
                path = path.rpartition("/")[0]
        return paths

    def _is_same(self, path: str, status: os.stat_result) -> bool:
        if (was := self._baseline.get(path)) and _is_unchanged(was, status):
            return True
        size, known_checksum = self._known_files.get(path, (-1, 0))
        if size != status.st_size:
            return False
        version = (status.st_ino, status.st_ctime_ns)
        if self._checked_at.get(path) == version:
            return True
        # A write within the same tick of the file system's clock would not show.
        if size >= _LARGE_FILE and time.time_ns() - status.st_ctime_ns > _CLOCK_GRAIN_NS:
            self._checked_at[path] = version
        checksum = 0
        for data in self._content(path, size):
            checksum = crc32(data, checksum)
        return checksum == known_checksum

    def _content(self, path: str, size: int) -> "Iterator[bytes]":
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(fd)
            # A sparse file can claim any size, and reading it would never end.
            is_plain = stat.S_ISREG(status.st_mode) and size < MAX_READ
            if is_plain and status.st_dev in self._devices:
                while size and (data := os.read(fd, min(size, wire.MAX_PAYLOAD))):
                    size -= len(data)
                    yield data
        finally:
            os.close(fd)

    def _restore(self, path: str, was: os.stat_result, now: os.stat_result) -> None:
        if now.st_mode != was.st_mode:
            self._chmod(path, stat.S_IMODE(was.st_mode))
        if attributes := os.listxattr(path):
            self._change(path, lambda folder: _remove_attributes(folder, attributes))
        if now.st_size != was.st_size or not self._is_tmpfs:
            for name in os.listdir(path):
                if f"{path}/{name}" not in self._baseline:
                    self._remove(f"{path}/{name}")
        # Timestamps could carry data to the next call. Only a file's owner can set them.
        if was.st_uid == self._user:
            times = (was.st_atime_ns, was.st_mtime_ns)
            self._change(path, lambda folder: os.utime(folder, ns=times))

    def _remove(self, path: str) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise CellError("too many files to wipe")
        try:
            os.unlink(path)
        except IsADirectoryError:
            self._chmod(path, 0o700)
            for name in os.listdir(path):
                self._remove(f"{path}/{name}")
            os.rmdir(path)

    def _allow(self, path: str, status: os.stat_result, bits: int) -> None:
        if status.st_mode & bits != bits:
            self._chmod(path, stat.S_IMODE(status.st_mode) | bits)

    def _chmod(self, path: str, mode: int) -> None:
        self._change(path, lambda file: os.chmod(file, mode))

    def _change(self, path: str, change: "Callable[[str], None]") -> None:
        """Every change to a file's metadata comes through here."""
        change(path)


def _is_unchanged(was: os.stat_result, now: os.stat_result) -> bool:
    return (was.st_ino, was.st_ctime_ns, was.st_size) == (now.st_ino, now.st_ctime_ns, now.st_size)


def _remove_attributes(path: str, attributes: list[str]) -> None:
    for attribute in attributes:
        if not attribute.startswith("security."):
            os.removexattr(path, attribute)
