"""Reading a file that must lie inside some folders."""

import os
import stat
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from .._shared.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from .._shared.suggestions import unknown


def locate(roots: Sequence[Path], given: str) -> tuple[Path, Path]:
    """The matching root and the resolved path.

    Errors do not reveal what exists outside the roots.
    """
    if not given.strip() or "\0" in given:
        raise InvalidArgumentError(f"{given!r} is not a path.")
    # macOS stores file names in decomposed Unicode (NFD).
    spellings = dict.fromkeys([given, unicodedata.normalize("NFD", given)])
    reals = [Path(os.path.realpath(root / each)) for root in roots for each in spellings]
    inside = [(root, real) for real in reals for root in roots if real.is_relative_to(root)]
    if not inside:
        raise PermissionDeniedError(
            f'"{given}" is outside the folders that may be read, or is a link that leads out of '
            f"them. They are: {', '.join(map(str, roots))}."
        )
    for root, real in inside:
        if os.path.isdir(real):
            listed = ", ".join(_names(real)[:100]) or "nothing"
            raise InvalidArgumentError(f'"{given}" is a folder. It holds: {listed}.')
        if os.path.lexists(real):
            return root, real
    missing = inside[0][1]
    raise NotFoundError(unknown("file", missing.name, _names(missing.parent)))


def _names(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        return []


def read_inside(root: Path, real: Path, maximum: int) -> bytes:
    name = real.relative_to(root)
    try:
        with open(_open(root, name), "rb") as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise InvalidArgumentError(f'cannot read "{name}": it is not a regular file.')
            if status.st_size <= maximum and len(data := file.read(maximum + 1)) <= maximum:
                return data
    except OSError as error:
        raise InvalidArgumentError(f'cannot read "{name}": {error.strerror}.') from None
    raise InvalidArgumentError(
        f'cannot read "{name}": it has {status.st_size:,} bytes, and the limit is {maximum:,}.'
    )


def _open(root: Path, name: Path) -> int:
    """Open one path component at a time, without following symlinks, in case one was swapped in
    after the check."""
    if os.open not in os.supports_dir_fd:
        return os.open(root / name, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    descriptor = os.open(root, os.O_RDONLY)
    for part in name.parts:
        parent = descriptor
        try:
            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor
