"""Copies a session's files and variables from its cell to the session store, and back."""

import itertools
import time
from binascii import crc32
from collections import Counter
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import msgspec

from toolcell import ResourceExhaustedError
from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

from ...cells.cell_files import CellFiles, Entry
from ...execution.previews import shorten, some
from .live import LiveSession
from .manifest import FILE_MODE, Manifest, SavedFile, add_file, file_space, space_used

if TYPE_CHECKING:
    from .blobs import Blobs

# Smaller files share a blob, since a store may take as long over a small one as over a large one.
_OWN_BLOB = 1 << 20
_MAX_NOT_KEPT = 200


class Snapshot:
    """One save. Nothing that it writes counts until its `manifest` is committed."""

    def __init__(
        self, blobs: "Blobs", id: str, session: LiveSession, previous: Manifest, max_size: int
    ) -> None:
        self._blobs, self._id, self._session, self._max_size = blobs, id, session, max_size
        self._cell = CellFiles(session.cell)
        self.manifest = previous
        self.written: dict[str, int] = {}

    async def add_files(self) -> None:
        try:
            found = await self._cell.list(checksums=True)
        except OSError as error:
            note = f"The files are those of an earlier save. Listing them failed: {error.strerror}."
            self.manifest = self.manifest.changed(notes=[note])
            return
        files, changed, left_out = self._plan(found)
        small = [path for path in changed if found[path].size < _OWN_BLOB]
        for paths in (small, *([path] for path in changed if found[path].size >= _OWN_BLOB)):
            if paths:
                key = await self._write(self._contents(paths, found))
                offsets = itertools.accumulate((found[path].size for path in paths), initial=0)
                for path, offset in zip(paths, offsets, strict=False):
                    files[path] = SavedFile(*found[path], key, offset)
        names = some([path.decode(errors="backslashreplace") for path in left_out])
        notes = [f"These files were too large to save as they were: {names}."] * bool(left_out)
        self.manifest = self.manifest.changed(self.written, files=files, notes=notes)

    def _plan(
        self, found: dict[bytes, Entry]
    ) -> tuple[dict[bytes, SavedFile], list[bytes], list[bytes]]:
        """The files that need no writing, those that do, and those that do not fit."""
        before = self.manifest
        same = {
            path: old
            for path, new in found.items()
            if (old := before.files.get(path))
            and (old.size, old.checksum) == (new.size, new.checksum)
        }
        # A shared blob is written anew if part of it is outdated, so that none holds dead files.
        in_use = Counter[str]()
        for path, old in same.items():
            # Files that end in their own CRC all have the same one, so the time must agree too.
            in_use[old.blob] += old.size * (old.modified == found[path].modified)
        room = min(file_space(self._session.limits), self._max_size)
        files, changed, left_out = {}, [], []
        contents = {(old.size, old.checksum) for old in before.files.values()}

        def rank(path: bytes) -> tuple[bool, bool, int]:
            """A new file must not push out one that was saved and then edited or moved."""
            new = found[path]
            is_new = path not in before.files and (new.size, new.checksum) not in contents
            return path not in same, is_new and bool(new.size), new.size

        for path in sorted(found, key=rank):
            new, old = found[path], before.files.get(path)
            if path not in same and space_used([new]) > room:
                left_out.append(path)
                if old and space_used([old]) <= room:
                    files[path], room = old, room - space_used([old])
                continue
            room -= space_used([new])
            if not new.size:
                files[path] = SavedFile(*new)
            elif old and path in same and in_use[old.blob] == before.blobs[old.blob]:
                files[path] = SavedFile(*new, old.blob, old.offset)
            else:
                changed.append(path)
        return files, changed, left_out

    async def add_variables(self) -> None:
        """If that fails, the variables of the previous save stay."""
        session, before = self._session, self.manifest
        if session.has_ended or not can_save(session):
            return
        room = self._max_size - sum(file.size for file in before.files.values())
        keys, problem = [], ""

        async def bounded(content: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
            nonlocal room, problem
            async for data in content:
                if (room := room - len(data)) < 0:
                    problem = f"they are over max_session_size, {format_size(self._max_size)}"
                    raise ResourceExhaustedError(problem)
                yield data

        async def write(content: AsyncIterator[bytes]) -> None:
            try:
                keys.append(await self._write(bounded(content)))
            except ResourceExhaustedError:
                raise
            except Exception as error:  # The store's fault, so the save should be tried again.
                failures.append(error)

        failures: list[Exception] = []
        result = await session.save_variables(write)
        if failures:
            raise failures[0]
        if result.status == pb.STATUS_OK and keys:
            self.manifest = before.changed(
                self.written,
                variables=keys[0],
                variables_saved=time.time(),
                is_behind=False,
                not_kept=_not_kept(result),
            )
        else:
            why = (problem or shorten(result.error.message, 300)).rstrip(".")
            note = f"The variables could not be saved: {why}."
            self.manifest = before.changed(notes=[*before.notes, note])

    async def _contents(
        self, paths: list[bytes], found: dict[bytes, Entry]
    ) -> AsyncIterator[bytes]:
        for path in paths:
            async for data in self._cell.read(path, found[path].size):
                yield data

    async def _write(self, content: AsyncIterator[bytes]) -> str:
        key, self.written[key] = await self._blobs.write(self._id, content)
        return key


def can_save(session: LiveSession) -> bool:
    return "save" in session.program.runtime.modes


async def store_files(
    blobs: "Blobs", id: str, manifest: Manifest, contents: dict[str, bytes]
) -> Manifest:
    """Give a new session its first files."""
    if not contents:
        return manifest
    key, size = await blobs.write(id, chunks(*contents.values()))
    files: dict[bytes, SavedFile] = {}
    offset = 0
    for name, data in contents.items():
        file = SavedFile(FILE_MODE, len(data), time.time(), crc32(data), b"", key, offset)
        add_file(files, name.encode(), file)
        offset += len(data)
    return manifest.changed({key: size}, files=files)


async def restore_files(
    blobs: "Blobs", session: LiveSession, files: dict[bytes, SavedFile]
) -> None:
    cell = CellFiles(session.cell)
    in_order = sorted(files.items(), key=lambda item: (item[1].blob, item[1].offset))
    for key, group in itertools.groupby(in_order, lambda item: item[1].blob):
        if not key:
            for path, file in group:
                await cell.write(path, file.entry, chunks())
            continue
        async with blobs.reader(key) as reader:
            for path, file in group:
                await cell.write(path, file.entry, reader.read(file.offset, file.size))


async def restore_variables(blobs: "Blobs", session: LiveSession, saved: Manifest) -> list[str]:
    """Returns notes on what is missing."""
    if not saved.variables:
        return [variables_lost(session)] * bool(saved.steps)
    async with blobs.reader(saved.variables) as reader:
        result = await session.restore_variables(reader.read(0, saved.blobs[saved.variables]))
    if result.status != pb.STATUS_OK:
        return [f"The variables could not be restored: {shorten(result.error.message, 300)}"]
    notes = []
    if saved.is_behind:
        when = datetime.fromtimestamp(saved.variables_saved, UTC)
        notes.append(
            f"The variables are those that were saved at {when:%Y-%m-%d %H:%M:%S} UTC. What later "
            "steps did to them is lost."
        )
    if missing := saved.not_kept | _not_kept(result):
        listed = ", ".join(f"{name} ({why})" for name, why in missing.items())
        notes.append(f"The session was restored without these variables: {listed}.")
    return notes


def variables_lost(session: LiveSession) -> str:
    why = "were lost" if can_save(session) else "are not saved in this language"
    return f"The session was restored with its files and packages. Its variables {why}."


async def chunks(*content: bytes) -> AsyncIterator[bytes]:
    for data in content:
        yield data


def _not_kept(result: pb.Result) -> dict[str, str]:
    try:
        reasons = msgspec.json.decode(result.value_json, type=dict[str, str])
    except msgspec.DecodeError:
        return {}
    first = itertools.islice(reasons.items(), _MAX_NOT_KEPT)
    return {name[:100]: why[:100] for name, why in first}
