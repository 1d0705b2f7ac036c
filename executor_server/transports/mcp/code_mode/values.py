"""Takes MCP's wrappers off an upstream's results, and off the schemas that describe them."""

import base64
import contextlib
import json
import mimetypes
from typing import Any

from mcp import types

from toolcell.v1 import toolcell_pb2 as pb

from ..schemas import RESULT_KEY, rebased


def plain_schema(tool: types.Tool) -> Any:
    schema = tool.output_schema
    if not (schema and _wraps(schema)):
        return schema
    # References start from the whole schema, so it must stay within their reach.
    return {"$ref": f"#/wrapper/properties/{RESULT_KEY}", "wrapper": rebased(schema, "#/wrapper")}


def plain_value(tool: types.Tool, result: types.CallToolResult) -> Any:
    blocks, value = result.content, result.structured_content
    # Some servers send an empty object with every result.
    if value is None or (value == {} and blocks and not tool.output_schema):
        values = [*map(_block_value, blocks)]
        return values if len(values) > 1 else next(iter(values), None)
    if not (isinstance(value, dict) and [*value] == [RESULT_KEY]):
        return value
    if tool.output_schema:
        return value[RESULT_KEY] if _wraps(tool.output_schema) else value
    # The text shows whether the tool itself returned this object.
    is_wrapped = blocks and _block_value(blocks[0]) != value
    return value[RESULT_KEY] if is_wrapped else value


def pictures(result: types.CallToolResult) -> list[pb.File]:
    """One that is not base64 is left out. The code still gets it as it came."""
    files: list[pb.File] = []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        data = getattr(part, "data", None) or getattr(part, "blob", None)
        if data and (kind := getattr(part, "mime_type", None) or "").startswith("image/"):
            name = f"image-{len(files) + 1}{mimetypes.guess_extension(kind) or ''}"
            with contextlib.suppress(ValueError):
                content = base64.b64decode("".join(data.split()), validate=True)
                files.append(pb.File(name=name, content=content, media_type=kind))
    return files


def encoded(picture: pb.File) -> str:
    return base64.b64encode(picture.content).decode()


def error_text(result: types.CallToolResult) -> str:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    data = result.structured_content
    return "\n".join(texts) or (json.dumps(data) if data else "it gave no reason.")


def _wraps(schema: dict[str, Any]) -> bool:
    """Servers put a value that is not an object into one, with this one key."""
    fields = schema.get("properties")
    is_alone = isinstance(fields, dict) and [*fields] == [RESULT_KEY]
    return (
        is_alone
        and schema.get("required") == [RESULT_KEY]
        and not schema.get("additionalProperties")
    )


def _block_value(block: types.ContentBlock) -> Any:
    if not isinstance(block, types.TextContent):
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        left_out = {"type", "meta", "annotations"}
        return part.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=left_out)
    # Text such as "1.10" or "true" may well be meant as text, so it stays that.
    if block.text.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return json.loads(block.text, parse_constant=int)  # `int` refuses NaN.
    return block.text
