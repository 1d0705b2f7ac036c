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
    if value is None:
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
    images = [block for block in result.content if isinstance(block, types.ImageContent)]
    return [
        pb.File(
            name=f"image-{number}{mimetypes.guess_extension(image.mime_type) or ''}",
            content=base64.b64decode(image.data),
            media_type=image.mime_type,
        )
        for number, image in enumerate(images, 1)
    ]


def encoded(picture: pb.File) -> str:
    return base64.b64encode(picture.content).decode()


def error_text(result: types.CallToolResult) -> str:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    return "\n".join(texts) or json.dumps(result.structured_content or "it gave no reason.")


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
