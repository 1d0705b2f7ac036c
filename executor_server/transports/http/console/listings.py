"""A tool's source and files as lines, as far as a page has room for them."""

from dataclasses import dataclass

from toolcell.v1 import toolcell_pb2 as pb

_PAGE_BYTES = 2 << 20
_PAGE_LINES = 20_000


@dataclass(frozen=True)
class Listing:
    name: str
    size: int
    lines: list[str]
    omitted: str  # Why it has no lines.


class Room:
    """What is left of one page."""

    def __init__(self) -> None:
        self._bytes, self._lines = _PAGE_BYTES, _PAGE_LINES

    def listing(self, name: str, content: bytes) -> Listing:
        size = len(content)
        if size > self._bytes or (count := content.count(b"\n")) > self._lines:
            return Listing(name, size, [], "This file is too large to show.")
        try:
            text = content.decode()
        except UnicodeError:
            text = "\0"
        if "\0" in text:
            return Listing(name, size, [], "This file is not text.")
        self._bytes -= size
        self._lines -= count
        lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
        return Listing(name, size, lines if text else [], "")


def listings(tool: pb.Tool) -> list[Listing]:
    """The source is first."""
    room = Room()
    files = [(tool.source_name or "Source", tool.source.encode())]
    files += [(file.name, file.content) for file in tool.files]
    return [room.listing(*file) for file in files]
