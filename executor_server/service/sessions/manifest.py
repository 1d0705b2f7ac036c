"""The format of a saved session. Writing its manifest to the database is what commits a save."""

import stat
from collections.abc import Iterable

import msgspec

from toolcell import FailedPreconditionError, InvalidArgumentError
from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

from ...cellkit.wire import MAX_SESSION_FILES
from ...cells.cell_files import Entry
from ...config.settings import Settings
from ...model.files import folders_of
from ...model.limits import CallLimits

FORMAT_VERSION = 1
FILE_MODE, _FOLDER_MODE = stat.S_IFREG | 0o644, stat.S_IFDIR | 0o755
_PAGE, _INODE = 4096, 1024
_ROOM_FOR_STEPS = 256 << 10


class SavedFile(msgspec.Struct, frozen=True, array_like=True):
    """A regular file, whose content is in a blob; or a folder or a link."""

    mode: int
    size: int = 0
    modified: float = 0
    checksum: int = 0  # CRC-32.
    target: bytes = b""
    blob: str = ""
    offset: int = 0

    @property
    def entry(self) -> Entry:
        return Entry(self.mode, self.size, self.modified, self.checksum, self.target)


class Manifest(msgspec.Struct, frozen=True):
    format: int
    opening: bytes  # An OpenSession, with every dependency so far and no files.
    created: float
    files: dict[bytes, SavedFile] = {}
    blobs: dict[str, int] = {}  # The size of each.
    packages: dict[str, str] = {}
    lock: str = ""  # The package manager's record of those versions.
    steps: int = 0
    variables: str = ""  # A blob that only the session's own harness can read.
    variables_saved: float = 0
    is_behind: bool = False  # Steps have run since the variables were saved.
    not_kept: dict[str, str] = {}  # Why each of these variables could not be saved.
    notes: list[str] = []  # For the step that restores it.

    @property
    def options(self) -> pb.OpenSession:
        return pb.OpenSession.FromString(self.opening)

    def changed(self, blobs: dict[str, int] | None = None, **changes: object) -> "Manifest":
        """`blobs` are new ones. Those that nothing refers to any more are left out."""
        new = msgspec.structs.replace(self, **changes)
        used = {new.variables, *(file.blob for file in new.files.values())}
        sizes = {key: size for key, size in (self.blobs | (blobs or {})).items() if key in used}
        return msgspec.structs.replace(new, blobs=sizes)

    def summary(self, name: str) -> pb.SessionInfo:
        opening = self.options
        return pb.SessionInfo(
            name=name,
            language=opening.language,
            created=self.created,
            saved_size=sum(self.blobs.values()),
            dependencies=opening.dependencies,
            packages=self.packages,
        )


def encode(manifest: Manifest) -> bytes:
    return msgspec.msgpack.encode(manifest)


def decode(data: bytes) -> Manifest:
    fields = msgspec.msgpack.decode(data)
    if (version := fields.get("format")) != FORMAT_VERSION:
        raise FailedPreconditionError(
            f"the session was saved in format {version}, and this toolcell reads format "
            f"{FORMAT_VERSION}. Upgrade toolcell; the session is unchanged."
        )
    return msgspec.convert(fields, Manifest)


def add_file(files: dict[bytes, SavedFile], path: bytes, file: SavedFile) -> None:
    """Also adds the folders above it."""
    name = path.decode()
    if path in files and stat.S_ISDIR(files[path].mode):
        raise InvalidArgumentError(f"{name!r} is a folder in the session. Choose another name.")
    for folder in folders_of(name):
        if not stat.S_ISDIR(files.setdefault(folder.encode(), SavedFile(_FOLDER_MODE)).mode):
            raise InvalidArgumentError(f"{folder!r} is not a folder in the session.")
    files[path] = file


def check_space(files: dict[bytes, SavedFile], limits: CallLimits, settings: Settings) -> None:
    if len(files) > MAX_SESSION_FILES:
        raise InvalidArgumentError(f"a session may have {MAX_SESSION_FILES:,} files. Delete some.")
    space, fix = file_space(limits), "attach with higher limits on `scratch` and `memory`"
    if settings.max_session_size < space:
        space, fix = settings.max_session_size, "have the operator raise max_session_size"
    if space_used(files.values()) > space:
        raise InvalidArgumentError(
            f"the session's files would be over its space of {format_size(space)}. "
            f"Delete some, or {fix}."
        )


def file_space(limits: CallLimits) -> int:
    """What a session's files may take. Scratch space is memory, and must leave room for a step."""
    space = min(limits.scratch, limits.memory)
    return space - min(_ROOM_FOR_STEPS, space // 4)


def space_used(files: Iterable[Entry | SavedFile]) -> int:
    return sum(-(-file.size // _PAGE) * _PAGE + _INODE for file in files)


def is_regular(file: Entry | SavedFile) -> bool:
    return stat.S_ISREG(file.mode)
