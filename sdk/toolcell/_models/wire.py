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


def wire_name(name: str, most: int = 64) -> str:
    """The same for the same name, and different for different ones."""
    if 0 < len(name) <= most and not _UNSAFE.search(name):
        return name
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return f"{_UNSAFE.sub('_', name)[: most - 9]}_{digest}"


def real_name(written: str, tools: Sequence[Tool]) -> str:
    return next((tool.name for tool in tools if wire_name(tool.name) == written), written)


def sendable(value: Any) -> Any:
    """Half of a surrogate pair, as in a file name that a tool listed, cannot be sent as UTF-8."""
    if isinstance(value, dict):
        return {sendable(key): sendable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(sendable, value)]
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
    """The strict form, if it fits in what is `left` of the limits, which it then takes from."""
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
