"""A call's result as a model should read it: the value or the error, logs, notes, then files."""

import base64
import contextlib
from collections.abc import Mapping
from urllib.parse import quote

import msgspec
from mcp import types

from toolcell import Result
from toolcell._shared.advice import for_a_model, next_step
from toolcell._shared.result import result_from_proto
from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

from ...model.json_text import is_deeper
from .schemas import RESULT_KEY, ObjectSchema

# In characters. All of it lands in a model's context.
_LOG = 4_000
_SCRIPT_OUTPUT = 50_000
# Clients' parsers stop at about 200 levels, and the message's own count too.
_MAX_NESTING = 150
# The image types that models accept. Any other can fail the client's request to its model.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_INSTALL = "Install it in this session first, as you would in a notebook."


def refusal(message: str) -> types.CallToolResult:
    """An error as a tool result. Many clients would hide a protocol error from the model."""
    return types.CallToolResult(content=[_text(message)], is_error=True)


def of_text(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(text)])


def of_tool(message: pb.Result, schema: ObjectSchema | None) -> types.CallToolResult:
    result = result_from_proto(message)
    rest = [*_logs(_LOG, stdout=result.stdout, stderr=result.stderr), *_notes_and_files(result)]
    if not result.ok:
        return types.CallToolResult(content=[_text(_failure(result)), *rest], is_error=True)
    data = result.text.encode()
    with contextlib.suppress(msgspec.DecodeError):  # A number out of range, or half a character.
        if not is_deeper(data, _MAX_NESTING):
            value = msgspec.json.decode(data)
            wrapped = schema.wrapped if schema else not isinstance(value, dict)
            return types.CallToolResult(
                content=[_text(value if value and isinstance(value, str) else result.text), *rest],
                structured_content={RESULT_KEY: value} if wrapped else value,
            )
    content = [_text(result.text), *rest]
    if schema:  # It promises structured content.
        content.insert(0, _text("The tool ran, but MCP can carry its value only as text:"))
    return types.CallToolResult(content=content, is_error=bool(schema))


def of_code(
    message: pb.Result,
    is_step: bool = False,
    installs: bool = False,
    advice: Mapping[str, str] | None = None,
) -> types.CallToolResult:
    result = result_from_proto(message)
    if result.ok:
        value = "" if message.value_json in ("", "null") else result.text
        # A session can be asked for more of a value. A script has only this one chance to show it.
        if is_step or not 0 < len(value) <= _SCRIPT_OUTPUT:
            value = result.preview or value
        shown = "\n".join(filter(None, [result.stdout, value]))
        printed = _clipped(shown, _SCRIPT_OUTPUT) or "It ran, and printed nothing."
        content = [_text(printed), *_logs(_LOG, stderr=result.stderr)]
    else:
        is_repeated = result.error and result.stderr.strip() == result.error.traceback.strip()
        stderr = "" if is_repeated else result.stderr
        advice = {**(advice or {}), **({"dependencies": _INSTALL} if installs else {})}
        failure, stderr = for_a_model(_failure(result), advice), for_a_model(stderr, advice)
        content = [_text(failure), *_logs(_LOG, stdout=result.stdout, stderr=stderr)]
    return types.CallToolResult(
        content=[*content, *_notes_and_files(result)], is_error=not result.ok
    )


def _failure(result: Result) -> str:
    traceback = result.error.traceback.rstrip() if result.error else ""
    parts = (f"{result.status}: {result.error}", next_step(result), traceback)
    return "\n".join(_clipped(part, _LOG) for part in parts if part)


def _logs(limit: int, **logs: str) -> list[types.ContentBlock]:
    return [_text(f"{name}:\n{_clipped(text, limit)}") for name, text in logs.items() if text]


def _clipped(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[{len(text) - limit:,} characters left out]\n{text[-half:]}"


def _notes_and_files(result: Result) -> list[types.ContentBlock]:
    blocks = [_text(f"note: {_clipped(note, _LOG)}") for note in result.notes]
    for name, content in result.files.items():
        kind = result.media_types[name]
        blocks.append(_text(f"file: {name} ({kind}, {format_size(len(content))})"))
        blocks.append(_file(name, kind, content))
    return blocks


def _file(name: str, kind: str, content: bytes) -> types.ContentBlock:
    uri = f"toolcell://files/{quote(name)}"
    if kind.startswith("text/") or kind.endswith(("json", "jsonl", "xml", "yaml", "toml")):
        with contextlib.suppress(UnicodeError):
            text = types.TextResourceContents(uri=uri, mime_type=kind, text=content.decode())
            return types.EmbeddedResource(resource=text)
    data = base64.b64encode(content).decode()
    if content and kind in _IMAGES:
        return types.ImageContent(data=data, mime_type=kind)
    if content and kind.startswith("audio/"):
        return types.AudioContent(data=data, mime_type=kind)
    blob = types.BlobResourceContents(uri=uri, mime_type=kind, blob=data)
    return types.EmbeddedResource(resource=blob)


def _text(text: str) -> types.ContentBlock:
    return types.TextContent(text=text)
