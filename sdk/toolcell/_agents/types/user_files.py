"""The files that the app gives to a run."""

import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._shared.errors import InvalidArgumentError

LocalPath = str | os.PathLike[str]
UserFiles = LocalPath | Iterable[LocalPath] | Mapping[str, bytes | LocalPath]


@dataclass(frozen=True)
class UserFile:
    source: bytes | Path
    size: int

    def read(self, limit: int | None = None) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[:limit]
        with self.source.open("rb") as file:
            return file.read(limit)


def as_user_files(given: Any) -> dict[str, UserFile]:
    """Check the files without reading them, so that a mistake costs no tokens."""
    if isinstance(given, Mapping):
        return {_checked_name(name): _file(source) for name, source in given.items()}
    files: dict[str, UserFile] = {}
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    is_list = is_list and not hasattr(given, "read")  # An open file would give its lines.
    for path in given if is_list else [given]:
        if not isinstance(path, str | os.PathLike):
            raise InvalidArgumentError(
                f"files must list paths, not {type(path).__name__}. "
                'Give content with a name, as in {"a.csv": b"1,2"}.'
            )
        file, name = _file(path), _checked_name(Path(path).name)
        if files.setdefault(name, file) != file:
            raise InvalidArgumentError(
                f'two files are named "{name}". Give a mapping of different names to their paths.'
            )
    return files


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or {"", ".", ".."} & {*name.split("/")} or not _is_one_line(name):
        raise InvalidArgumentError(
            f'{name!r} cannot name a file. Use a relative path such as "data/a.csv", with no "..".'
        )
    return name


def _is_one_line(name: str) -> bool:
    return not any(each < " " or "\ud800" <= each <= "\udfff" for each in name)


def _file(source: object) -> UserFile:
    if isinstance(source, bytes | bytearray | memoryview):
        return UserFile(content := bytes(source), len(content))
    if not isinstance(source, str | os.PathLike):
        raise InvalidArgumentError(f"a file must be bytes or a path, not {type(source).__name__}.")
    try:
        found = os.stat(source)
        if stat.S_ISREG(found.st_mode) and os.access(source, os.R_OK):
            return UserFile(Path(source).absolute(), found.st_size)
        why = "it is not a regular file that you may read"
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or str(error)
    hint = " To give text, pass text.encode()." if isinstance(source, str) else ""
    raise InvalidArgumentError(f"cannot read the file {os.fspath(source)[:200]!r}: {why}.{hint}")
