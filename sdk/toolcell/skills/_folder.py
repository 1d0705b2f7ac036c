"""The other files of a skill's folder."""

import os
from pathlib import Path

from .._agents.types.errors import ToolError
from .._formats.text import Unreadable, decode
from .._shared.suggestions import unknown
from ..files._roots import locate, read_inside

MAX_FILES = 1000
MAX_BYTES = 32 * 2**20


def file_names(folder: Path) -> list[str]:
    """List a skill's files, except hidden ones such as .env, and symlinks to hidden or outside
    files."""
    names = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [each for each in folders if not each.startswith((".", "__pycache__"))]
        for path in (Path(parent, name) for name in files if not name.startswith(".")):
            real = Path(os.path.realpath(path))
            inside = real.is_relative_to(folder) and real.is_file()
            if inside and not any(part[0] == "." for part in real.relative_to(folder).parts):
                names.append(path.relative_to(folder).as_posix())
        if len(names) > MAX_FILES:
            raise ToolError(f"the skill {folder.name} has more than {MAX_FILES:,} files.")
    return sorted(name for name in names if name.lower() != "skill.md")


def read_all(folder: Path) -> dict[str, bytes]:
    files, budget = {}, MAX_BYTES
    for name in file_names(folder):
        files[name] = read_inside(*locate([folder], name), MAX_BYTES)
        if (budget := budget - len(files[name])) < 0:
            raise ToolError(f"the files of the skill {folder.name} are larger than 32 MiB.")
    return files


def read_text(folder: Path, name: str) -> str:
    if (name := name.removeprefix("./")) not in (names := file_names(folder)):
        raise ToolError(unknown("file", name, names))
    try:
        return decode(read_inside(*locate([folder], name), MAX_BYTES))
    except Unreadable as error:
        raise ToolError(f'cannot read "{name}": {error}.') from None
