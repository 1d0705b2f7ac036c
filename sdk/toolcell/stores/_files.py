"""A folder for each namespace, and in it a file of JSON lines for each record.

The lines are the head, the file's committed size, a label with the key and its search terms, and
the parts. A whole record is written to a temporary file and renamed into place. An append writes
past the committed size, and then commits by overwriting the first two lines, which have a fixed
width. So bytes past the size are left over from a killed writer, and a shorter file is damaged.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from ._record import DamagedRecordError, Head, Listing, Record, Unreadable, encode, same

_SUFFIX = ".jsonl"
_HASHED = "+"
_COMMIT_LINES_SIZE = 182


def _file_name(name: str) -> str:
    """Encode a name as a file name that is safe on case-insensitive file systems, and is never a
    path, hidden or too long."""
    escaped = re.sub(rb"[^a-z0-9_-]", lambda byte: b"%%%02x" % byte[0][0], name.encode()).decode()
    return escaped if len(escaped) <= 120 else _HASHED + hashlib.sha256(name.encode()).hexdigest()


def _is_for_key(stem: str, prefix: str) -> bool:
    key = unquote(stem)
    return key.startswith(prefix) and _file_name(key) == stem


def _commit_lines(head: Head, size: int) -> bytes:
    return f"{head.text:160}\n{size:<20}\n".encode()


def _lines(texts: Iterable[str]) -> bytes:
    return "".join(f"{text}\n" for text in texts).encode()


class _FileHeader(NamedTuple):
    head: Head
    size: int
    key: str
    words: list[str]


def _read_header(file: BinaryIO) -> _FileHeader:
    try:
        head = Head.parse(file.readline().decode().rstrip())
        size = int(file.readline())
        if file.tell() != _COMMIT_LINES_SIZE:
            raise ValueError
        label = json.loads(file.readline())
        start = _FileHeader(head, size, label["key"], label["words"].split())
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Unreadable(f"{file.name} does not start with a valid record header") from None
    if not file.tell() <= size <= os.fstat(file.fileno()).st_size:
        raise Unreadable(f"{file.name} has been cut short")
    return start


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


class Files:
    failures: tuple[type[Exception], ...] = (OSError,)

    def __init__(self, root: Path) -> None:
        self._root = root

    def _path(self, namespace: str, key: str) -> Path:
        return self._root / _file_name(namespace) / (_file_name(key) + _SUFFIX)

    @contextlib.contextmanager
    def _locked(self, folder: Path, mode: int) -> Iterator[int]:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, mode)
            yield descriptor
        finally:
            # Closing is not enough: a forked child may have a copy of the descriptor.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            os.close(descriptor)

    def _head(self, path: Path) -> Head | None:
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            return _read_header(file).head
        return None

    def head(self, namespace: str, key: str) -> Head | None:
        path = self._path(namespace, key)
        with contextlib.suppress(FileNotFoundError), self._locked(path.parent, fcntl.LOCK_SH):
            return self._head(path)
        return None

    def read(self, namespace: str, key: str) -> Record | None:
        path = self._path(namespace, key)
        try:
            with self._locked(path.parent, fcntl.LOCK_SH), path.open("rb") as file:
                start = _read_header(file)
                *parts, rest = file.read(start.size - file.tell()).decode().split("\n")
        except FileNotFoundError:
            return None
        if rest:
            raise Unreadable(f"{path} ends in the middle of a line")
        return Record(start.head, parts, start.words)

    def write(self, namespace: str, key: str, old: Head | None, record: Record) -> bool:
        path = self._path(namespace, key)
        label = encode({"namespace": namespace, "key": key, "words": " ".join(record.words)})
        body = _lines([label, *record.parts])
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        with self._locked(path.parent, fcntl.LOCK_EX) as folder:
            if not same(self._head(path), old):
                return False
            # One name for all temporary files, so that killed writers leave at most one behind.
            temporary = path.with_name(".draft")
            with temporary.open("wb") as file:
                file.write(_commit_lines(record.head, _COMMIT_LINES_SIZE + len(body)) + body)
                _flush(file)
            temporary.replace(path)
            os.fsync(folder)
        return True

    def extend(self, namespace: str, key: str, old: Head, new: Head, parts: Sequence[str]) -> bool:
        path, added = self._path(namespace, key), _lines(parts)
        try:
            with self._locked(path.parent, fcntl.LOCK_EX), path.open("r+b") as file:
                start = _read_header(file)
                if not same(start.head, old):
                    return False
                file.truncate(file.seek(start.size))
                file.write(added)
                _flush(file)
                file.seek(0)
                file.write(_commit_lines(new, start.size + len(added)))
                _flush(file)
        except FileNotFoundError:
            return False
        return True

    def delete(self, namespace: str, key: str, old: Head | None) -> bool:
        path = self._path(namespace, key)
        try:
            with self._locked(path.parent, fcntl.LOCK_EX) as folder:
                if old and not same(self._head(path), old):
                    return False
                path.unlink()
                os.fsync(folder)
        except FileNotFoundError:
            return False
        return True

    def _scan(self, namespace: str, prefix: str = "") -> Iterator[tuple[str, _FileHeader | None]]:
        """Each key, with None if its file cannot be read."""
        folder = self._root / _file_name(namespace)
        with contextlib.suppress(FileNotFoundError), self._locked(folder, fcntl.LOCK_SH):
            for name in os.listdir(folder):
                stem = name.removesuffix(_SUFFIX)
                hashed = stem.startswith(_HASHED)
                if stem == name or not (hashed or _is_for_key(stem, prefix)):
                    continue
                try:
                    with open(os.path.join(folder, name), "rb") as file:
                        start = _read_header(file)
                except Unreadable as problem:
                    if hashed:
                        raise DamagedRecordError(
                            f"cannot tell the key of {folder / name}: {problem}. "
                            "Restore the file, or move it away."
                        ) from None
                    yield unquote(stem), None
                else:
                    yield start.key if hashed else unquote(stem), start

    def listing(self, namespace: str, prefix: str) -> Listing:
        found = self._scan(namespace, prefix)
        return {key: start.head.updated if start else 0 for key, start in found}

    def postings(self, namespace: str, words: Iterable[str]) -> list[Listing]:
        found: dict[str, Listing] = {word: {} for word in words}
        for key, start in self._scan(namespace):
            # An unreadable record may be the best match, so include it. Reading it then reports the
            # damage.
            for word in found.keys() & start.words if start else found:
                found[word][key] = start.head.updated if start else 0
        return list(found.values())

    def close(self) -> None:
        pass
