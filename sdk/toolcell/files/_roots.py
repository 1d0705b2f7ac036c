"""Reading a file that must lie inside some folders."""

import os
import stat
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from .._shared.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError
from .._shared.suggestions import unknown


def locate(roots: Sequence[Path], given: str) -> tuple[Path, Path]:
    """The root, and the real path below it. Nothing is said of what exists outside the roots."""
    if not given.strip() or "\0" in given:
        raise InvalidArgumentError(f"{given!r} is not a path.")
    # macOS stores accents apart from their letters.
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


def read_inside(root: Path, real: Path, most: int) -> bytes:
    name = real.relative_to(root)
    try:
        with open(_open(root, name), "rb") as file:
            facts = os.fstat(file.fileno())
            if not stat.S_ISREG(facts.st_mode):
                raise InvalidArgumentError(f'cannot read "{name}": it is not a regular file.')
            if facts.st_size <= most and len(data := file.read(most + 1)) <= most:
                return data
    except OSError as error:
        raise InvalidArgumentError(f'cannot read "{name}": {error.strerror}.') from None
    raise InvalidArgumentError(
        f'cannot read "{name}": it has {facts.st_size:,} bytes, and the limit is {most:,}.'
    )


def _open(root: Path, name: Path) -> int:
    """Part by part, following no link: one that is there now was put in since the check."""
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
