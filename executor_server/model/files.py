"""The names of files that cross into or out of a cell."""

from collections.abc import Iterable, Mapping

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..cellkit.wire import MAX_FILES
from .limits import check_size

MAX_PATH = 1024
MAX_PART = 255
MAX_DEPTH = 32
WORKING_FOLDER = "/mnt/data/"  # The path of a session's file may begin with this.
_PAGE = 4096


def is_safe_name(name: str) -> bool:
    """A relative path that stays inside its folder."""
    parts = name.split("/")
    return "\0" not in name and not any(part in ("", ".", "..") for part in parts)


def check_name(name: str) -> None:
    parts = name.encode().split(b"/")
    if not is_safe_name(name):
        problem = 'must be a relative path with no "." or ".." in it, such as "data/in.csv"'
    elif len(name.encode()) > MAX_PATH or max(map(len, parts)) > MAX_PART:
        problem = f"is too long: at most {MAX_PART} bytes a part, and {MAX_PATH} in all"
    elif len(parts) > MAX_DEPTH:
        problem = f"is over {MAX_DEPTH} folders deep"
    else:
        return
    raise InvalidArgumentError(f"the file name {name[:200]!r} {problem}.")


def folders_of(name: str) -> list[str]:
    return [name[:index] for index, letter in enumerate(name) if letter == "/"]


def read_files(messages: Iterable[pb.File], limit: int) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for file in messages:
        check_name(file.name)
        if file.name in files:
            raise InvalidArgumentError(f"the file {file.name!r} is given twice.")
        if len(files) == MAX_FILES:
            raise InvalidArgumentError(f"there are more files than the limit of {MAX_FILES:,}.")
        files[file.name] = file.content
    for name in files:
        for folder in folders_of(name):
            if folder in files:
                raise InvalidArgumentError(f"{folder!r} is given as both a file and a folder.")
    check_size("the total of the files", sum(map(len, files.values())), "max_files_in", limit)
    return files


def free_names(names: Iterable[str], taken: Mapping[str, bytes]) -> set[str]:
    """Those of `names` that do not clash with a file or a folder in `taken`."""
    folders = {folder for name in taken for folder in folders_of(name)}
    return {
        name
        for name in names
        if name not in folders and taken.keys().isdisjoint([name, *folders_of(name)])
    }


def space_needed(contents: Iterable[bytes]) -> int:
    return sum(-(-len(content) // _PAGE) * _PAGE for content in contents)
