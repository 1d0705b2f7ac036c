"""Scratch space that is an ordinary folder, so that its size has to be counted."""

import errno
import os
import resource
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from .paths import SCRATCH
from .scratch import INODE_COST, Scratch

# Measuring is spread over several ticks, so that a large tree never stalls the watchdog.
_SLICE_SECONDS = 0.002


def require_inside(fd: int, roots: Sequence[str] = (SCRATCH,)) -> str:
    """Raises unless the open file is in scratch space. Returns a path that names only it.

    The answer stays true: Landlock lets no file be moved or linked in or out.
    """
    pinned = f"/proc/self/fd/{fd}"
    if not f"{os.readlink(pinned)}/".startswith(tuple(f"{root}/" for root in roots)):
        raise OSError(errno.EPERM, "outside scratch space")
    return pinned


def remove_tree(root: str | os.PathLike[str]) -> None:
    """Remove a folder that nothing writes to any more, whatever its depth and modes."""
    pending = [os.fspath(root)]
    os.chmod(root, 0o700)
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, 0o700)
                pending.append(f"{root}/{os.urandom(12).hex()}")
                os.rename(entry.path, pending[-1])
            else:
                os.unlink(entry.path)
        if folder != os.fspath(root):
            os.rmdir(folder)
    os.rmdir(root)


class Folder(Scratch):
    _is_tmpfs = False

    def __init__(self, roots: list[str], root: str = SCRATCH) -> None:
        self._limit = sys.maxsize
        self._idle_count = (0, 0)
        self._counting: Iterator[tuple[int, int]] | None = None
        self._latest = (0, 0)
        super().__init__(roots, root)
        self._idle_count, self._idle = self._count_all(), 0

    @property
    def is_measuring(self) -> bool:
        return self._counting is not None

    def limit_size(self, child: int, limit: int) -> None:
        self._limit = limit
        resource.prlimit(child, resource.RLIMIT_FSIZE, (limit, limit))

    def used(self) -> int:
        return sum(self._count_all())

    def measure(self, processes: Iterable[int]) -> int:
        self._counting = self._counting or self._count(list(processes))
        deadline = time.thread_time() + _SLICE_SECONDS
        so_far = (0, 0)
        for so_far in self._counting:
            if time.thread_time() > deadline or max(so_far) > self._limit:
                self._latest = max(self._latest, so_far, key=sum)
                break
        else:
            self._counting, self._latest = None, so_far
        return sum(self._latest)

    def is_overfull(self, ended: bool) -> bool:
        return max(self._count_all() if ended else self._latest) > self._limit

    def write_file(self, data: bytes) -> None:
        """A session's earlier steps may have left no room."""
        if self._latest[0] + len(data) > self._limit:
            self._latest = self._count_all()
            if self._latest[0] + len(data) > self._limit:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._latest = (self._latest[0] + len(data), self._latest[1])
        super().write_file(data)

    def wipe(self) -> None:
        self._counting, self._latest = None, (0, 0)
        super().wipe()

    def _change(self, path: str, change: Callable[[str], None]) -> None:
        # A running tool can swap any part of the path for a link to a file of the server's.
        fd = os.open(path, os.O_PATH)
        try:
            change(require_inside(fd, self._roots))
        finally:
            os.close(fd)

    def _count_all(self) -> tuple[int, int]:
        total = (0, 0)
        for total in self._count([]):
            if max(total) > self._limit:
                break
        return total

    def _count(self, processes: list[int]) -> Iterator[tuple[int, int]]:
        """Running totals of the bytes in files, and of the estimated cost of their inodes."""
        data, names = (-idle for idle in self._idle_count)
        seen = set()
        try:
            for status, entries in self._files(processes):
                names += entries * INODE_COST
                if status.st_ino not in seen:
                    seen.add(status.st_ino)
                    data += status.st_blocks * 512
                yield data, names
        except OSError:
            # What cannot be measured, such as a path past PATH_MAX, counts as too large.
            yield data, self._limit + 1

    def _files(self, processes: list[int]) -> Iterator[tuple[os.stat_result, int]]:
        """Each file and folder, with the number of names in it."""
        pending = list(self._roots)
        while pending:
            path, names = pending.pop(), []
            try:
                status = os.lstat(path)
                if status.st_dev not in self._devices:  # A read-only mount.
                    continue
                if stat.S_ISDIR(status.st_mode):
                    self._allow(path, status, 0o500)
                    names = os.listdir(path)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except PermissionError:  # The tool has just removed access to a parent.
                continue
            yield status, len(names)
            pending += [f"{path}/{name}" for name in names]
        for pid in processes:
            yield from ((status, 1) for status in self._deleted_but_open(pid))

    def _deleted_but_open(self, pid: int) -> Iterator[os.stat_result]:
        try:
            descriptors = os.listdir(f"/proc/{pid}/fd")
        except OSError:
            return
        for fd in descriptors:
            try:
                status = os.stat(f"/proc/{pid}/fd/{fd}")
            except OSError:
                continue
            if not status.st_nlink and status.st_dev in self._devices:
                yield status
