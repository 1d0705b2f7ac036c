"""The files of the tools that a program called, which its own result passes on."""

from collections.abc import Sequence

from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

from ..config.settings import MIB
from ..model.files import free_names

# They wait in the server's memory until the program ends, and then go to a model.
_MAX_COUNT = 20
_MAX_SIZE = 16 * MIB


class NestedFiles:
    def __init__(self) -> None:
        self._kept: list[pb.File] = []
        self._calls = self._size = self._left_out = 0

    def add(self, tool: str, files: Sequence[pb.File]) -> None:
        """Each call's files get a folder, since a tool may use the same names every time."""
        self._calls += bool(files)
        for file in files:
            content = file.content
            if len(self._kept) == _MAX_COUNT or self._size + len(content) > _MAX_SIZE:
                self._left_out += 1
                continue
            self._size += len(content)
            name = f"{tool}-{self._calls}/{file.name}"
            self._kept.append(pb.File(name=name, content=content, media_type=file.media_type))

    def attach_to(self, result: pb.Result) -> pb.Result:
        if self._kept:
            own = dict.fromkeys((file.name for file in result.files), b"")
            free = free_names((file.name for file in self._kept), own)
            result.files.extend(file for file in self._kept if file.name in free)
            self._left_out += len(self._kept) - len(free)
        if self._left_out:
            result.notes.append(
                f"{self._left_out:,} of the tools' files were left out. One result passes on up to "
                f"{_MAX_COUNT}, with {format_size(_MAX_SIZE)} in all."
            )
        return result
