"""What a caller or an operator is told when a disk is full."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from toolcell import UnavailableError


def is_full(folder: Path) -> bool:
    """Out of blocks, or of inodes where those are counted."""
    room = os.statvfs(folder)
    return not room.f_bavail or (room.f_files > 0 and not room.f_favail)


@contextlib.contextmanager
def needing_room(what: str, folder: object) -> Iterator[None]:
    """Around writes of `what` below `folder`. A failed write does not know its own path."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UnavailableError(
            f"cannot keep {what} in {folder}: the disk is full ({os.strerror(error.errno)}). "
            "Make room there, and try again."
        ) from None
