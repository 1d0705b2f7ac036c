"""The file reader, as a tool and for the app's own use."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from .._agents.tools.formatting import MAX_RESULT_CHARACTERS
from .._agents.types.core import Tool, ToolOptions, ToolRequest
from .._agents.types.results import ToolResult
from .._agents.types.validation import check_number
from .._formats.text import Unreadable, decode
from .._shared.errors import InvalidArgumentError, NotFoundError, ToolcellError
from .._shared.units import parse_duration, parse_size
from .._utils.concurrency import block_on, call_off_loop
from ._parsing import parse
from ._roots import locate, read_inside

StrPath = str | os.PathLike[str]
Reader = Callable[[bytes], str | Awaitable[str]]

_TYPES = {
    **{name: name for name in ("pdf", "docx", "txt", "csv", "html", "json", "xml", "rtf")},
    **{"md": "markdown", "markdown": "markdown", "log": "txt", "tsv": "csv", "htm": "html"},
}
_PARSERS_PER_RUN = 4
_PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer", "description": "To read on: the last reply's next_offset."},
    },
    "required": ["path"],
}


@dataclass(frozen=True, kw_only=True)
class FileContent:
    """A file's text.

    `size` is in bytes. `notes` describe anything outside the content or missing from it, such as a
    table's title or a scanned page.
    """

    success: bool
    file: str
    type: str = ""
    size: int = 0
    content: str = ""
    truncated: bool = False
    notes: tuple[str, ...] = ()
    error: str = ""


class FileReader(Tool):
    """Reads PDF, DOCX, TXT, CSV, Markdown, HTML, JSON, XML and RTF files below `roots`.

    `readers` maps an extension to a function from the file's bytes to text. It runs in the app's
    process. A built-in parser runs in a process of its own, within `timeout` and `memory`.
    """

    def __init__(
        self,
        roots: StrPath | Iterable[StrPath],
        *,
        readers: Mapping[str, Reader] | None = None,
        max_size: int | str = "50MiB",
        max_characters: int = 100_000,
        timeout: float | str = 30,
        memory: int | str = "1GiB",
        name: str = "read_file",
        **options: Unpack[ToolOptions],
    ) -> None:
        given = [roots] if isinstance(roots, str | os.PathLike) else list(roots)
        if not given or "" in given:
            raise InvalidArgumentError("a FileReader needs at least one folder to read from.")
        self._roots = [Path(root).expanduser().resolve() for root in given]
        for root in self._roots:
            if not root.is_dir():
                raise NotFoundError(f"{root} is not a folder, so a FileReader cannot read from it.")
        self._readers = {key.lower().lstrip("."): each for key, each in (readers or {}).items()}
        check_number("max_characters", max_characters, int, 1)
        self._max_size, self._max_characters = parse_size("max_size", max_size), max_characters
        self._bounds = parse_duration("timeout", timeout), parse_size("memory", memory)
        self._extensions = ", ".join(sorted({*_TYPES, *self._readers}))
        description = (
            f"Read a file as text ({self._extensions}). A path is relative to "
            f"{' or '.join(map(str, self._roots))}. Give a folder to see what it holds."
        )
        options.setdefault("idempotent", True)
        super().__init__(name, description, _PARAMETERS, **options)

    async def read(self, path: StrPath, offset: int = 0) -> FileContent:
        """The text from `offset` on. A file that cannot be read raises an error that says why."""
        check_number("offset", offset, int, 0)
        root, real = await call_off_loop(locate, self._roots, os.fspath(path))
        name, extension = real.relative_to(root).as_posix(), real.suffix.lower()[1:]
        if extension not in _TYPES and extension not in self._readers:
            raise InvalidArgumentError(
                f'cannot read "{name}": there is no reader for its extension. '
                f"Save it as one of: {self._extensions}."
            )
        data = await call_off_loop(read_inside, root, real, self._max_size)
        end = offset + self._max_characters
        try:
            text, notes = await self._text(extension, data, end + 1)
        except Unreadable as error:
            raise InvalidArgumentError(f'cannot read "{name}": {error}.') from None
        return FileContent(
            success=True,
            file=name,
            type=extension if extension in self._readers else _TYPES[extension],
            size=len(data),
            content=text[offset:end].encode(errors="replace").decode(),
            truncated=len(text) > end,
            notes=tuple(notes) if text else (*notes, "It holds no text."),
        )

    def read_sync(self, path: StrPath, offset: int = 0) -> FileContent:
        return block_on(self.read(path, offset))

    async def _text(self, extension: str, data: bytes, wanted: int) -> tuple[str, list[str]]:
        if reader := self._readers.get(extension):
            try:
                text = await call_off_loop(reader, data)
            except Exception as error:
                raise Unreadable(f"its reader raised {error!r}") from error
            if not isinstance(text, str):
                raise Unreadable(f"its reader must return text, not {type(text).__name__}")
            return text, []
        if (kind := _TYPES[extension]) in ("txt", "markdown"):
            notes: list[str] = []
            return (await call_off_loop(decode, data, notes)).rstrip(), notes
        if not data:
            raise Unreadable("it is empty")
        return await parse(kind, data, wanted, *self._bounds)

    def check(self, arguments: dict[str, Any]) -> tuple[str, int]:
        path, offset = arguments.get("path"), arguments.get("offset") or 0
        if not isinstance(path, str):
            raise ValueError("path: it must be text")
        check_number("offset", offset, int, 0)
        return path, offset

    async def call(self, arguments: tuple[str, int], request: ToolRequest) -> ToolResult:
        (path, offset), context = arguments, request.context
        try:
            async with context.scratch.setdefault(self, asyncio.Semaphore(_PARSERS_PER_RUN)):
                found = await self.read(path, offset)
        except ToolcellError as error:
            failed = FileContent(success=False, file=path, error=str(error))
            said = _json({"success": False, "file": path, "error": str(error)})
            return ToolResult(said, ok=False, value=failed, error=error)
        budget = min(MAX_RESULT_CHARACTERS, context.agent.context_window)
        return ToolResult(_for_model(found, offset, budget), value=found)


def _json(reply: dict[str, Any]) -> str:
    return json.dumps(reply, ensure_ascii=False)


def _for_model(found: FileContent, offset: int, budget: int) -> str:
    """Truncate to the size that a model is shown, and set `next_offset` so that it can continue
    with no gap."""
    reply = {name: value for name, value in vars(found).items() if name != "error" and value != ()}
    content = found.content
    while True:
        if found.truncated or content != found.content:
            reply |= {"content": content, "truncated": True, "next_offset": offset + len(content)}
        if len(text := _json(reply)) <= budget or len(content) < 100:
            return text
        content = content[: len(content) * budget // len(text) - 1]
