"""The session store: write-once blobs in a folder, or wherever an fsspec URL leads.

SESSION_ID/BLOB_ID    The registry's database says what each holds, and which are in use.
"""

import asyncio
import contextlib
import os
import secrets
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from typing import Any, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from toolcell import FailedPreconditionError, InvalidArgumentError, UnavailableError
from toolcell._shared.contract import FILE_CHUNK

# What a transfer holds in memory. S3 takes no smaller part than 5 MiB.
_BLOCK = 6 << 20

T = TypeVar("T")


class Blobs:
    def __init__(self, location: str) -> None:
        try:
            self._files, self._root = fsspec.url_to_fs(location)
        except ImportError as error:
            fix = "Install toolcell with its `s3` extra." if location.startswith("s3") else error
            raise FailedPreconditionError(f"session_store needs another package. {fix}") from None
        except ValueError as error:
            raise InvalidArgumentError(f"session_store: {error}.") from None
        self._is_local = isinstance(self._files, LocalFileSystem)
        self._readers = Counter[str]()
        self._doomed: set[str] = set()

    async def write(self, session: str, content: AsyncIterator[bytes]) -> tuple[str, int]:
        """Returns the blob's key and size, once it would survive a power cut."""
        key, size, pending = f"{session}/{secrets.token_hex(12)}", 0, bytearray()
        creating = asyncio.create_task(self._call(self._create, key))

        async def abandon() -> None:
            await asyncio.to_thread(self._abandon, await creating, key)

        try:
            file = await asyncio.shield(creating)
            async for data in content:
                pending += data
                size += len(data)
                if len(pending) >= FILE_CHUNK:
                    await self._call(file.write, pending)
                    pending = bytearray()
            await self._call(self._finish, file, pending)
        except BaseException:
            await asyncio.shield(abandon())
            raise
        return key, size

    @contextlib.asynccontextmanager
    async def reader(self, key: str) -> AsyncIterator["Reader"]:
        self._readers[key] += 1
        try:
            options = {"block_size": _BLOCK, "cache_type": "readahead"}
            file = await self._call(lambda: self._files.open(self._path(key), "rb", **options))
            with file:
                yield Reader(self, file)
        finally:
            self._readers -= Counter([key])
            if key in self._doomed:
                await self.remove([key])

    async def remove(self, keys: Iterable[str]) -> None:
        """One that is being read goes afterwards. One that cannot go now goes with its session."""
        for key in keys:
            self._doomed.add(key)
            if key not in self._readers:
                self._doomed.remove(key)
                with contextlib.suppress(UnavailableError, FailedPreconditionError):
                    await self._call(self._files.rm_file, self._path(key))

    async def remove_session(self, session: str) -> None:
        def remove() -> None:
            self._files.invalidate_cache()
            with contextlib.suppress(FileNotFoundError):
                self._files.rm(self._path(session), recursive=True)

        await self._call(remove)

    def _path(self, key: str) -> str:
        return f"{self._root.rstrip('/')}/{key}"

    def _create(self, key: str) -> Any:
        if self._is_local:
            os.makedirs(self._root, 0o700, exist_ok=True)
            os.makedirs(os.path.dirname(self._path(key)), 0o700, exist_ok=True)
        return self._files.open(self._path(key), "wb", block_size=_BLOCK)

    def _finish(self, file: Any, rest: bytearray) -> None:
        file.write(rest)
        file.close()
        if self._is_local:
            for path in (file.path, os.path.dirname(file.path), self._root):
                fd = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(fd)
                finally:
                    os.close(fd)

    def _abandon(self, file: Any, key: str) -> None:
        with contextlib.suppress(Exception):
            if not self._is_local:
                file.discard()
                file.closed = True
            file.close()
        with contextlib.suppress(Exception):
            self._files.rm_file(self._path(key))

    async def _call(self, function: Callable[..., T], *arguments: object) -> T:
        try:
            return await asyncio.to_thread(function, *arguments)
        except FileNotFoundError as error:
            raise FailedPreconditionError(
                f"session_store lacks {error.filename or error}. It must exist, and every replica "
                "must have the same one."
            ) from None
        except Exception as error:  # Each of fsspec's file systems has errors of its own.
            raise UnavailableError(f"cannot use session_store: {error}") from None


class Reader:
    def __init__(self, blobs: Blobs, file: Any) -> None:
        self._blobs, self._file = blobs, file
        self._start, self._chunk = 0, b""  # Small files are read together, as each read is slow.

    async def read(self, offset: int, size: int) -> AsyncGenerator[bytes, None]:
        while size:
            if not 0 <= offset - self._start < len(self._chunk):
                self._file.seek(offset)
                self._chunk = await self._blobs._call(self._file.read, FILE_CHUNK)
                self._start = offset
            if not (data := self._chunk[offset - self._start : offset - self._start + size]):
                raise FailedPreconditionError("a file in session_store has been cut short.")
            offset, size = offset + len(data), size - len(data)
            yield data
