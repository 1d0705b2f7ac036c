"""Finds the folders that a program's mounts stand for at this moment."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from toolcell import FailedPreconditionError, PermissionDeniedError

from ..model.mounts import KERNEL_FOLDERS, Mount, is_allowed, overlap

# Looking through a larger tree would hold up each cell's start for seconds.
_MAX_ENTRIES_SEARCHED = 100_000


class Bind(NamedTuple):
    """It is part of a cell's spec, so a folder that was replaced gets new cells."""

    target: str
    path: str  # It has no links.
    # The device and inode. The supervisor compares them with what its cell was really given.
    identity: tuple[int, int]
    is_submount: bool = False  # Another file system, inside a folder that was asked for.


def find_binds(mounts: Iterable[Mount], allowed: Iterable[str] | None) -> tuple[Bind, ...]:
    """`allowed` lists the folders that they must be in. The operator's own tools have no list."""
    binds = []
    for mount in mounts:
        path = os.path.realpath(mount.source)
        if allowed is not None and not is_allowed(path, allowed):
            raise PermissionDeniedError(f'mounts: the operator does not allow "{mount.source}".')
        if kernel := overlap(path, KERNEL_FOLDERS):
            raise _refusal(mount.source, f"overlaps {kernel}. Mount a folder of ordinary files")
        try:
            binds.append(Bind(mount.target, path, _identity(f"{path}/.")))
            for point in _mount_points():
                if point.startswith(f"{path}/") and os.path.lexists(point):
                    target = mount.target + point.removeprefix(path)
                    binds.append(Bind(target, point, _identity(point), is_submount=True))
        except FileNotFoundError:
            raise _refusal(mount.source, "does not exist on the server") from None
        except NotADirectoryError:
            raise _refusal(mount.source, "is not a folder. Mount the one that holds it") from None
        except OSError as error:
            raise _refusal(mount.source, f"cannot be opened: {error.strerror}") from None
    return tuple(binds)


def refuse_special_files(binds: Iterable[Bind]) -> None:
    """A socket or FIFO leads to a process outside, even on a read-only mount. This call blocks."""
    for bind in (each for each in binds if not each.is_submount):
        for _, entry in zip(range(_MAX_ENTRIES_SEARCHED), _entries(bind.path), strict=False):
            is_plain = entry.is_symlink() or entry.is_file() or entry.is_dir()
            if not is_plain and os.path.lexists(entry.path):
                raise _refusal(
                    bind.path,
                    f"holds a socket, FIFO or device, {entry.path!a}, which would be a way out of "
                    "the sandbox. Move that, or mount a folder without it",
                )


def for_supervisor(binds: Iterable[Bind], same_kernel: bool = True) -> list[tuple[object, ...]]:
    """The argument of `cellkit.mounts.check`."""
    return [(b.target, b.path, b.identity if same_kernel else None, b.is_submount) for b in binds]


def _identity(path: str) -> tuple[int, int]:
    """Follows no link, so that one put in since `path` was judged cannot lead elsewhere."""
    *folders, name = path.split("/")[1:]
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    with contextlib.ExitStack() as opened:
        fd = None
        for folder in ("/", *folders):
            fd = os.open(folder, flags, dir_fd=fd)
            opened.callback(os.close, fd)
        status = os.stat(name, dir_fd=fd, follow_symlinks=False)
    return status.st_dev, status.st_ino


def _mount_points() -> list[str]:
    try:
        with open("/proc/self/mountinfo", "rb") as table:
            escaped = {line.split(b" ")[4] for line in table}
    except FileNotFoundError:  # Not Linux.
        return []
    points = (re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), each) for each in escaped)
    return sorted(map(os.fsdecode, points))


def _entries(top: str) -> Iterator[os.DirEntry[str]]:
    """Those nearest the top come first."""
    folders = deque([top])
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                yield entry
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)


def _refusal(source: str, problem: str) -> FailedPreconditionError:
    return FailedPreconditionError(f'mounts: "{source}" {problem}.')
