"""A named session's files. Both ways, they stream through the session store.

So a slow client holds up no step, and an upload is safe by the time that it is acknowledged.
"""

import asyncio
import errno
import os
import time
from binascii import crc32
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, aclosing

from toolcell import FailedPreconditionError, InvalidArgumentError, NotFoundError, UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...cells.cell import CellLostError
from ...cells.cell_files import CellFiles, Entry
from ...execution.media_types import media_type_of_name
from ...model.files import WORKING_FOLDER, check_name
from ...model.names import missing_session
from ...model.secrets import Mask, read_secrets
from .held import HeldSession
from .host import SessionHost
from .keeper import Keeper
from .manifest import FILE_MODE, Manifest, SavedFile, add_file, check_space, is_regular
from .named import check_access, look_up, session_key

_TRANSFERS_AT_ONCE = 16
_STALL_SECONDS = 60
_ROOM_FOR_A_STEP = 16 << 10
_FIXES = {
    errno.ENOSPC: " Delete files, those in /tmp included.",
    errno.EACCES: " Have a step make its folder writable.",
}


class NamedFiles:
    def __init__(self, host: SessionHost, keeper: Keeper) -> None:
        self._host, self._keeper = host, keeper
        # For each tenant, since every transfer holds a few MiB.
        self._transfers = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_TRANSFERS_AT_ONCE)
        )

    async def upload(
        self, principal: Principal, chunks: AsyncIterator[pb.FileChunk]
    ) -> pb.FileInfo:
        first = await anext(chunks, pb.FileChunk())
        key, path = session_key(principal, first.file.name), _checked_path(first.file)
        id, manifest = await look_up(self._keeper, principal, key)
        settings, blobs = self._host.settings, self._keeper.storage.blobs
        limits, checksum = self._host.dispatcher.limits(manifest.options), 0

        async def content() -> AsyncIterator[bytes]:
            nonlocal checksum
            chunk, size = first, 0
            while True:
                size, checksum = size + len(chunk.content), crc32(chunk.content, checksum)
                check_space({path: SavedFile(FILE_MODE, size)}, limits, settings)
                yield chunk.content
                if chunk.last:
                    return
                chunk = await _next_chunk(chunks)

        async def add(held: HeldSession) -> None:
            if held.id != id:  # It was deleted, and another has its name.
                raise missing_session(key[1])
            await held.save_files()
            add_file(files := dict(held.manifest.files), path, file)
            check_space(files, self._host.dispatcher.limits(held.manifest.options), settings)
            await self._put_in_cell(held, path, file)
            unused.clear()
            await held.commit(held.manifest.changed({blob: size}, files=files))

        async with self._transfers[key[0]]:
            blob, size = await blobs.write(id, content())
        unused, file = [blob], SavedFile(FILE_MODE, size, time.time(), checksum, b"", blob)
        try:
            await self._keeper.in_turn(key, add)
        finally:
            await blobs.remove(unused)
        return _info(first.file.path, file)

    async def download(
        self, principal: Principal, request: pb.SessionFile
    ) -> AsyncGenerator[pb.FileChunk, None]:
        key, path = session_key(principal, request.name), _checked_path(request)
        async with AsyncExitStack() as opened:

            async def find(held: HeldSession) -> tuple[SavedFile, AsyncIterator[bytes] | None]:
                check_access(principal, held.manifest)
                await held.save_files()
                if not ((file := held.manifest.files.get(path)) and is_regular(file)):
                    raise _missing(request, held.manifest)
                if held.live and (now := (await _list(held)).get(path)) and now.size != file.size:
                    raise FailedPreconditionError(" ".join(held.manifest.notes))
                if not file.size:
                    return file, None
                reader = await opened.enter_async_context(blobs.reader(file.blob))
                masked = self._mask(held.manifest).stream(reader.read(file.offset, file.size))
                return file, await opened.enter_async_context(aclosing(masked))

            blobs = self._keeper.storage.blobs
            file, content = await self._keeper.in_turn(key, find)
            await opened.enter_async_context(self._transfers[key[0]])
            yield pb.FileChunk(info=_info(request.path, file))
            if content:
                async for data in content:
                    yield pb.FileChunk(content=data)

    async def list_all(self, principal: Principal, request: pb.SessionName) -> pb.ListFilesResponse:
        async def describe(held: HeldSession) -> pb.ListFilesResponse:
            check_access(principal, held.manifest)
            mask = self._mask(held.manifest)
            return pb.ListFilesResponse(
                files=[
                    _info(mask.text(path.decode(errors="backslashreplace")), file)
                    for path, file in sorted((await _list(held)).items())
                    if is_regular(file)
                ]
            )

        return await self._keeper.in_turn(session_key(principal, request.name), describe)

    async def delete(self, principal: Principal, request: pb.SessionFile) -> pb.DeleteFileResponse:
        async def delete(held: HeldSession) -> None:
            check_access(principal, held.manifest)
            if not ((file := (await _list(held)).get(path)) and is_regular(file)):
                raise _missing(request, held.manifest)
            if held.live:
                try:
                    await CellFiles(held.live.cell).remove(path)
                except CellLostError:
                    pass
                except OSError as error:
                    raise _refused("delete", path, error) from None
            files = {name: each for name, each in held.manifest.files.items() if name != path}
            await held.commit(held.manifest.changed(files=files))

        key, path = session_key(principal, request.name), _checked_path(request)
        await self._keeper.in_turn(key, delete)
        return pb.DeleteFileResponse()

    async def _put_in_cell(self, held: HeldSession, path: bytes, file: SavedFile) -> None:
        if not held.live:
            return
        cell, limit = CellFiles(held.live.cell), held.live.limits.scratch - _ROOM_FOR_A_STEP
        try:
            await cell.make_room(path, file.size, limit)
            async with self._keeper.storage.blobs.reader(file.blob) as reader:
                await cell.write(path, file.entry, reader.read(0, file.size))
        except CellLostError:  # The next step restores the session, with this file.
            pass
        except OSError as error:
            raise _refused("write", path, error) from None

    def _mask(self, manifest: Manifest) -> Mask:
        names = manifest.options.grants.secrets
        return Mask(read_secrets(names, self._host.settings.secrets).values())


async def _list(held: HeldSession) -> dict[bytes, Entry]:
    try:
        if held.live:
            return await CellFiles(held.live.cell).list()
    except CellLostError:
        pass
    except OSError as error:
        message = f"cannot list the session's files: {error.strerror}. Have a step remove some."
        raise FailedPreconditionError(message) from None
    return {path: file.entry for path, file in held.manifest.files.items()}


async def _next_chunk(chunks: AsyncIterator[pb.FileChunk]) -> pb.FileChunk:
    try:
        async with asyncio.timeout(_STALL_SECONDS):
            return await anext(chunks)
    except TimeoutError:
        raise UnavailableError("the upload stalled, and nothing was stored. Try again.") from None
    except StopAsyncIteration:
        message = "the upload ended before its `last` chunk, and nothing was stored."
        raise InvalidArgumentError(message) from None


def _checked_path(file: pb.SessionFile) -> bytes:
    path = file.path.removeprefix(WORKING_FOLDER)
    check_name(path)
    return path.encode()


def _info(path: str, file: SavedFile | Entry) -> pb.FileInfo:
    kind = media_type_of_name(path) or "application/octet-stream"
    return pb.FileInfo(path=path, size=file.size, modified=file.modified, media_type=kind)


def _missing(request: pb.SessionFile, manifest: Manifest) -> NotFoundError:
    message = f'the session "{request.name}" has no file {request.path[:200]!r}.'
    return NotFoundError(" ".join([message, *manifest.notes]))


def _refused(verb: str, path: bytes, error: OSError) -> InvalidArgumentError:
    fix = _FIXES.get(error.errno or 0, "")
    name = os.fsdecode(path)
    return InvalidArgumentError(f"cannot {verb} {name!r} in the session: {error.strerror}.{fix}")
