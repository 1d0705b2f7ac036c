"""Temporary folders that are locked while their process lives, so that a later process can remove
stale ones."""

import contextlib
import fcntl
import os
import re
from collections.abc import Callable
from pathlib import Path

_NAME = re.compile(r"toolcell-[0-9a-f]{12}")


class LockedDir:
    """A new private folder in `parent`.

    Its lock marks it as in use, and is released if the process dies.
    """

    def __init__(self, parent: Path, remove: Callable[[Path], None]) -> None:
        self._remove = remove
        for path in parent.glob("toolcell-*"):
            if _NAME.fullmatch(path.name) and (fd := _lock(path)) is not None:
                self._discard(path, fd)
        # Retry, because another process may remove the folder as stale before it is locked.
        while True:
            self.path = parent / f"toolcell-{os.urandom(6).hex()}"
            self.path.mkdir(0o700)
            if (fd := _lock(self.path)) is not None:
                self.fd = fd
                return

    def release(self) -> None:
        self._discard(self.path, self.fd)

    def _discard(self, path: Path, fd: int) -> None:
        with contextlib.suppress(OSError):
            self._remove(path)
        os.close(fd)


def _lock(path: Path) -> int | None:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (FileNotFoundError, PermissionError, NotADirectoryError):
        return None
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.fstat(fd).st_uid == os.geteuid() and path.exists():
            return fd
    os.close(fd)
    return None
