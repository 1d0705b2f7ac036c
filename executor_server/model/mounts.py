"""Read-only folders of the server's, as a program asks for them."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

import msgspec

from toolcell import InvalidArgumentError

from .names import INVISIBLE

MAX_MOUNTS = 32
MAX_PATH = 1024
PATH = re.compile(rf"/[^\x00-\x1f{INVISIBLE}]*")
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
# What every cell has, of its own or of the system's.
_RESERVED = (
    *("/cell", "/scratch", "/tmp", "/mnt/data", *KERNEL_FOLDERS, "/etc", "/run", "/var/run"),
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libexec", "/var/cache/fontconfig"),
)


class Mount(msgspec.Struct, frozen=True):
    target: str  # In the cell.
    source: str  # On the server. Its links are followed anew for each call.


def read_mounts(asked: Mapping[str, str]) -> tuple[Mount, ...]:
    if len(asked) > MAX_MOUNTS:
        raise InvalidArgumentError(f"`mounts` has more than {MAX_MOUNTS} entries.")
    mounts: list[Mount] = []
    for given, source in sorted(asked.items()):
        check_path(source, "mounts: the folder on the server")
        check_path(given, "mounts: the path in the sandbox")
        target = os.path.normpath("/" + given.lstrip("/"))
        check_target(target, _RESERVED, "which the sandbox needs")
        check_target(target, (each.target for each in mounts), "which is another mount")
        mounts.append(Mount(target, source))
    return tuple(mounts)


def check_path(path: str, what: str) -> None:
    if len(path) > MAX_PATH or not PATH.fullmatch(path) or _NOT_UTF8.search(path):
        raise InvalidArgumentError(
            f'{what} must be an absolute path, such as "/srv/models", not {path[:200]!r}.'
        )


def check_target(target: str, taken: Iterable[str], why: str) -> None:
    if clash := overlap(target, taken):
        raise InvalidArgumentError(
            f'mounts: "{target}" overlaps {clash}, {why}. Mount it at another path, such as '
            '"/data" or "/models".'
        )


def overlap(path: str, others: Iterable[str]) -> str | None:
    """The first of `others` that is `path`, is inside it or holds it."""
    return next((each for each in others if _is_in(path, each) or _is_in(each, path)), None)


def is_allowed(real_path: str, folders: Iterable[str]) -> bool:
    return any(_is_in(real_path, os.path.realpath(folder)) for folder in folders)


def _is_in(path: str, folder: str) -> bool:
    return PurePosixPath(path).is_relative_to(folder)
