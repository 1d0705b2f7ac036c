"""Names and tool definitions, as providers accept them."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

from .._agents.types.core import Tool
from .._agents.types.schemas import Schema
from .strict import parts_of, strict_schema

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSAFE = re.compile(r"[^a-zA-Z0-9_-]")

# Anthropic's limits for all the strict schemas of one request: tools, optional fields, unions.
_ANTHROPIC_LIMITS = (20, 24, 16)


def wire_name(name: str, maximum: int = 64) -> str:
    """A name that providers accept.

    A hash is added if it has to be changed, so that names stay distinct.
    """
    if 0 < len(name) <= maximum and not _UNSAFE.search(name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_UNSAFE.sub('_', name)[: maximum - 9]}_{digest}"


def real_name(written: str, tools: Sequence[Tool]) -> str:
    return next((tool.name for tool in tools if wire_name(tool.name) == written), written)


def replace_surrogates(value: Any) -> Any:
    """Replace lone surrogates, which UTF-8 cannot encode.

    A tool may return one, such as in a file name.
    """
    if isinstance(value, dict):
        return {replace_surrogates(key): replace_surrogates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(replace_surrogates, value)]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) else value


def openai_tools(tools: Sequence[Tool], strict: bool) -> list[dict[str, Any]]:
    definitions = []
    for tool in tools:
        schema = strict_schema(tool.parameters, all_required=True) if strict else None
        function = _definition(tool, "parameters", schema)
        definitions.append({"type": "function", "function": function})
    return definitions


def anthropic_tools(tools: Sequence[Tool], strict: bool) -> list[dict[str, Any]]:
    definitions, left = [], list(_ANTHROPIC_LIMITS)
    for tool in tools:
        schema = anthropic_schema(tool.parameters, left) if strict else None
        definitions.append(_definition(tool, "input_schema", schema))
    return definitions


def anthropic_schema(schema: Schema, left: list[int] | None = None) -> Schema | None:
    """The strict schema, if it fits the request's remaining limits.

    Its cost is subtracted from `left`.
    """
    if (made := strict_schema(schema, all_required=False)) is None:
        return None
    left, parts = left or list(_ANTHROPIC_LIMITS), list(parts_of(made))
    optional = sum(
        len(each["properties"]) - len(each["required"]) for each in parts if "properties" in each
    )
    costs = (1, optional, sum("anyOf" in each for each in parts))
    after = [have - cost for have, cost in zip(left, costs, strict=True)]
    if min(after) < 0:
        return None
    left[:] = after
    return made


def _definition(tool: Tool, key: str, strict: Schema | None) -> dict[str, Any]:
    described = {"description": tool.description} if tool.description else {}
    schema = {key: strict, "strict": True} if strict else {key: tool.parameters}
    return {"name": wire_name(tool.name), **described, **schema}
