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

# A list, and not every file that is text, so that a `.env` or a private key stays unread.
_PLAIN_TEXT = """
    adoc bash bat bib c cc cfg cjs clj cmake conf cpp cs css dart diff ex exs geojson go gradle
    graphql h hpp hs ini ipynb java jl js json5 jsonc jsonl jsx kt less lock log lua m mdx mjs
    ndjson org patch php pl properties proto ps1 py pyi r rb rs rst scala scss sh sql srt svelte svg
    swift tex text tf toml ts tsx vtt vue yaml yml zig zsh
"""
_PLAIN_NAMES = ("readme", "license", "changelog", "makefile", "dockerfile", "gemfile")
_TYPES = {
    **dict.fromkeys(_PLAIN_TEXT.split(), "txt"),
    **{name: name for name in ("pdf", "docx", "txt", "csv", "html", "json", "xml", "rtf")},
    **{"md": "markdown", "markdown": "markdown", "tsv": "csv", "htm": "html"},
}
_PARSERS_PER_RUN = 4
_PARAMETERS = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "offset": {"type": "integer", "description": "To read on: the last reply's next_offset."},
        "encoding": {"type": "string", "description": "Only if the text came out garbled."},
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
    """Reads PDF, DOCX, TXT, CSV, Markdown, HTML, JSON, XML, RTF and source files below `roots`.

    `encoding` is that of the text files, and is otherwise guessed.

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
        encoding: str | None = None,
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
        self._encoding = _checked_encoding(encoding)
        documents = {*_TYPES, *self._readers} - {*_PLAIN_TEXT.split()}
        self._extensions = ", ".join([*sorted(documents), "source code", "configuration"])
        description = (
            f"Read a file as text ({self._extensions}). A path is relative to "
            f"{' or '.join(map(str, self._roots))}. Give a folder to see what it holds."
        )
        options.setdefault("idempotent", True)
        super().__init__(name, description, _PARAMETERS, **options)

    async def read(
        self, path: StrPath, offset: int = 0, *, encoding: str | None = None
    ) -> FileContent:
        """The text from `offset` on. A file that cannot be read raises an error that says why."""
        check_number("offset", offset, int, 0)
        encoding = _checked_encoding(encoding) or self._encoding
        root, real = await call_off_loop(locate, self._roots, os.fspath(path))
        name, extension = real.relative_to(root).as_posix(), real.suffix.lower()[1:]
        if real.name.lower() in _PLAIN_NAMES and extension not in self._readers:
            extension = "txt"
        if extension not in _TYPES and extension not in self._readers:
            raise InvalidArgumentError(
                f'cannot read "{name}": there is no reader for its extension. '
                f"Save it as one of: {self._extensions}."
            )
        data = await call_off_loop(read_inside, root, real, self._max_size)
        end = offset + self._max_characters
        try:
            text, notes = await self._text(extension, data, end + 1, encoding)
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

    def read_sync(
        self, path: StrPath, offset: int = 0, *, encoding: str | None = None
    ) -> FileContent:
        return block_on(self.read(path, offset, encoding=encoding))

    async def _text(
        self, extension: str, data: bytes, wanted: int, encoding: str | None
    ) -> tuple[str, list[str]]:
        if reader := self._readers.get(extension):
            try:
                text = await call_off_loop(reader, data)
            except Exception as error:
                raise Unreadable(f"its reader raised {error!r}") from error
            if not isinstance(text, str):
                raise Unreadable(f"its reader must return text, not {type(text).__name__}")
            return text, []
        kind = _TYPES[extension]
        if encoding and kind not in ("pdf", "docx", "rtf"):
            try:  # The byte order mark outranks any encoding that the text declares.
                data = data.decode(encoding).encode("utf-8-sig")
            except UnicodeError:
                raise Unreadable(f"it is not {encoding}. Give another encoding, or none") from None
        if kind in ("txt", "markdown"):
            notes: list[str] = []
            return (await call_off_loop(decode, data, notes)).rstrip(), notes
        if not data:
            raise Unreadable("it is empty")
        return await parse(kind, data, wanted, *self._bounds)

    def check(self, arguments: dict[str, Any]) -> tuple[str, int, str | None]:
        path, offset = arguments.get("path"), arguments.get("offset") or 0
        if not isinstance(path, str):
            raise ValueError("path: it must be text")
        check_number("offset", offset, int, 0)
        return path, offset, arguments.get("encoding")

    async def call(
        self, arguments: tuple[str, int, str | None], request: ToolRequest
    ) -> ToolResult:
        (path, offset, encoding), context = arguments, request.context
        try:
            async with context.scratch.setdefault(self, asyncio.Semaphore(_PARSERS_PER_RUN)):
                found = await self.read(path, offset, encoding=encoding)
        except ToolcellError as error:
            failed = FileContent(success=False, file=path, error=str(error))
            said = _json({"success": False, "file": path, "error": str(error)})
            return ToolResult(said, ok=False, value=failed, error=error)
        budget = min(MAX_RESULT_CHARACTERS, context.agent.context_window)
        return ToolResult(_for_model(found, offset, budget), value=found)


def _checked_encoding(encoding: str | None) -> str | None:
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, TypeError, ValueError):
        raise InvalidArgumentError(
            f'{encoding!r} is not an encoding. Give one such as "utf-8", "cp1252" or "gbk".'
        ) from None
    return encoding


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
