"""Names, tool definitions and options, as providers accept them."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from .._agents.types.arguments import read_arguments
from .._agents.types.core import ModelRequest, Tool
from .._agents.types.schemas import Schema, map_children
from .strict import parts_of, strict_schema

CACHE_CONTROL = {"type": "ephemeral"}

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


def arguments_text(arguments: Any) -> str:
    """Some servers refuse a history that holds broken JSON."""
    read = read_arguments(arguments)
    return json.dumps(read if isinstance(read, dict) else {}, ensure_ascii=False)


def cache_key(request: ModelRequest) -> str:
    """OpenAI sends requests with one key to one cache. It is a hash, so that no name leaves."""
    context = request.context
    conversation = context and (context.agent.name, context.user, context.thread)
    return hashlib.sha256(ascii(conversation).encode()).hexdigest()[:32]


def with_extra(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """A request's optional fields, with the user's `extra` added.

    They go to the library as `extra_body`, because not every version has a keyword for each.
    """
    merged = {name: value for name, value in fields.items() if value is not None}
    for name, value in extra.items():
        ours: Any = merged.pop(name, None)
        if ours and name == "tools":
            given = {*map(_tool_name, value or ())}
            merged[name] = [each for each in ours if _tool_name(each) not in given] + [
                *(value or ())
            ]
        elif ours and value and name == "include":
            merged[name] = [*dict.fromkeys([*ours, *value])]
        elif isinstance(ours, dict) and value and name in ("text", "output_config"):
            merged[name] = ours | value
        elif value is not None or ours is None:
            merged[name] = value
    return merged


def _tool_name(definition: dict[str, Any]) -> Any:
    return definition.get("function", definition).get("name")


def to_dict(value: Any) -> Any:
    """Convert a library's object to plain data.

    In older libraries, `to_dict` fails on kinds of block that they do not know.
    """
    if isinstance(value, list):
        return [to_dict(item) for item in value]
    if not hasattr(value, "model_fields_set"):
        return value
    fields = type(value).model_fields
    return {
        (name in fields and fields[name].alias) or name: to_dict(item)
        for name, item in value
        if name in value.model_fields_set or name not in fields
    }


def openai_tools(tools: Sequence[Tool], strict: bool) -> list[dict[str, Any]]:
    definitions = []
    for tool in tools:
        schema = strict_schema(tool.parameters, all_required=True) if strict else None
        function = _definition(tool, "parameters", schema)
        function["parameters"] = _with_items(function["parameters"])
        definitions.append({"type": "function", "function": function})
    return definitions


def responses_tools(tools: Sequence[Tool], strict: bool) -> list[dict[str, Any]]:
    """In the Responses API, a tool is strict unless it says otherwise."""
    definitions = openai_tools(tools, strict)
    return [{"type": "function", "strict": False, **each["function"]} for each in definitions]


def _with_items(schema: Schema) -> Schema:
    """OpenAI refuses an array unless its `items` is one schema. Calls are checked as before."""
    schema = map_children(schema, _with_items)
    items = schema.get("items")
    if "array" in schema.get("type", ()) and not isinstance(items, dict):
        listed = items if isinstance(items, list) else schema.get("prefixItems", [])
        is_tuple = listed and (items is False or schema.get("maxItems") == len(listed))
        schema["items"] = {"anyOf": listed} if is_tuple else {}
    return schema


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
