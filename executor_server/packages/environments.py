"""Environments on disk, which several servers may share.

locks/KEY.json       the versions chosen for a set of packages; outlives pruning
locks/KEY.forgotten  empty; its time is when `prune --forget` last dropped them
built/KEY/           environment.json and files/; appears whole, by a rename
"""

import asyncio
import contextlib
import fcntl
import os
import shutil
import tarfile
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from toolcell import FailedPreconditionError
from toolcell._shared.locked_dir import LockedDir

from ..model.files import is_safe_name

FORMAT_VERSION = 1
_RECORD = "environment.json"
_MAX_FILES = 500_000


class Lock(msgspec.Struct):
    format: int
    requirements: tuple[str, ...]
    lock: str


class Record(msgspec.Struct):
    format: int
    runtime: str
    backend: str
    requirements: tuple[str, ...]
    versions: dict[str, str]


_Stored = TypeVar("_Stored", Lock, Record)


class Environment:
    """A built set of packages. While this object lives, it cannot be pruned."""

    def __init__(self, folder: Path, record: Record, fd: int) -> None:
        self.key = folder.name
        self.files = folder / "files"
        self.versions = record.versions
        weakref.finalize(self, os.close, fd)


class EnvironmentStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._locks, self._built = self.folder / "locks", self.folder / "built"

    def open(self, key: str) -> Environment | None:
        folder = self._built / key
        try:
            fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            return None
        try:
            fcntl.flock(fd, fcntl.LOCK_SH)
            record = _read(folder / _RECORD, Record)
        except BaseException:
            os.close(fd)
            raise
        if not record:  # Pruned just now.
            os.close(fd)
            return None
        os.utime(folder)
        return Environment(folder, record, fd)

    def read_lock(self, key: str) -> str | None:
        stored = _read(self._locks / f"{key}.json", Lock)
        return stored.lock if stored else None

    def is_forgotten_since(self, key: str, since: float) -> bool:
        try:
            return (self._locks / f"{key}.forgotten").stat().st_mtime > since
        except OSError:
            return False

    @contextlib.asynccontextmanager
    async def build_folder(self, lock_key: str) -> AsyncIterator[Path]:
        """A folder to build in, once no other server is building the same set."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        for folder in (self._locks, self._built):
            folder.mkdir(exist_ok=True)
        with open(self._locks / f"{lock_key}.turn", "w") as lock_file:
            while not _try_lock(lock_file.fileno()):
                await asyncio.sleep(0.1)
            locked_dir = LockedDir(self.folder, shutil.rmtree)
            try:
                yield locked_dir.path
            finally:
                await asyncio.to_thread(locked_dir.release)

    def add(
        self, archive: Path, key: str, record: Record, lock_key: str, lock: str, max_size: int
    ) -> None:
        draft = archive.with_name("environment")
        draft.mkdir()
        _unpack(archive, draft / "files", max_size)
        _write(draft / _RECORD, record)
        os.sync()  # After a power cut, the rename must not be there without the files.
        self.add_lock(archive.parent, lock_key, record.requirements, lock)
        draft.rename(self._built / key)

    def add_lock(self, folder: Path, key: str, requirements: tuple[str, ...], lock: str) -> None:
        """An existing lock stays. `folder` is one that `build_folder` gave."""
        if self.read_lock(key) is None:
            _write(folder / "lock", Lock(FORMAT_VERSION, requirements, lock))
            (folder / "lock").rename(self._locks / f"{key}.json")

    def prune(self, unused_for: float, forget: bool) -> Iterator[tuple[str, Record | None]]:
        """Remove the environments that no server holds. `forget` also drops unused locks."""
        if not self._built.is_dir():
            return
        kept = set()
        trash = LockedDir(self.folder, shutil.rmtree)
        try:
            for folder in sorted(self._built.iterdir()):
                fd = os.open(folder, os.O_RDONLY)
                try:
                    if time.time() - os.fstat(fd).st_mtime < unused_for or not _try_lock(fd):
                        kept.add(folder.name.partition("-")[0])
                        continue
                    record = None
                    with contextlib.suppress(FailedPreconditionError):
                        record = _read(folder / _RECORD, Record)
                    folder.rename(trash.path / folder.name)
                finally:
                    os.close(fd)
                yield folder.name, record
        finally:
            trash.release()
        for lock in self._locks.glob("*.json") if forget else ():
            if lock.stem not in kept:
                lock.with_suffix(".forgotten").touch()
                lock.unlink()


def _try_lock(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _read(path: Path, shape: type[_Stored]) -> _Stored | None:
    try:
        fields = msgspec.json.decode(path.read_bytes(), type=dict[str, object])
        if fields.get("format") == FORMAT_VERSION:
            return msgspec.convert(fields, shape)
        problem = f"has format {fields.get('format')}, not {FORMAT_VERSION}. Upgrade toolcell"
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        problem = "is damaged. Restore it, or run `toolcell packages prune --forget`"
    raise FailedPreconditionError(f"{path} {problem}.")


def _write(path: Path, value: Lock | Record) -> None:
    with path.open("wb") as file:
        file.write(msgspec.json.encode(value))
        file.flush()
        os.fsync(file.fileno())


def _unpack(archive: Path, target: Path, max_size: int) -> None:
    """A cell made the archive, so take only plain files and folders, with modes of our own."""
    target.mkdir()
    target.chmod(0o755)
    with tarfile.open(archive, "r|") as members:
        for count, member in enumerate(members):
            max_size -= member.size
            if max_size < 0 or count > _MAX_FILES:
                raise tarfile.TarError("they are over the limit max_packages")
            if not is_safe_name(member.name) or not (member.isdir() or member.isfile()):
                raise tarfile.TarError(f"{member.name!r} is not a plain file")
            path = target / member.name
            if source := members.extractfile(member):
                with path.open("xb") as file:
                    shutil.copyfileobj(source, file)
                # Compiled Python is checked against its source's time.
                os.utime(path, (member.mtime, member.mtime))
            else:
                path.mkdir()
            path.chmod(0o755 if member.isdir() or member.mode & 0o100 else 0o644)
