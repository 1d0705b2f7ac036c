"""Clear errors for a full disk."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

from toolcell import UnavailableError


def is_full(folder: Path) -> bool:
    """Out of blocks, or of inodes where those are counted."""
    space = os.statvfs(folder)
    return not space.f_bavail or (space.f_files > 0 and not space.f_favail)


@contextlib.contextmanager
def reporting_full_disk(what: str, folder: object) -> Iterator[None]:
    """Report a full disk while writing `what` in `folder`. The OSError has no path of its own."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UnavailableError(
            f"cannot keep {what} in {folder}: the disk is full ({os.strerror(error.errno)}). "
            "Make room there, and try again."
        ) from None
