"""MCP requires an object as input and as output, so other values are wrapped in one."""

import functools
from dataclasses import dataclass
from typing import Any

from ...model.json_text import parse_json

INPUT_KEY = "input"
RESULT_KEY = "result"

_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


@dataclass(frozen=True)
class ObjectSchema:
    document: dict[str, Any]
    wrapped: bool


@functools.lru_cache(256)
def for_input(text: str) -> ObjectSchema:
    """With no schema, the arguments are the input."""
    schema = _as_table(parse_json(text.encode() or b"{}"))
    if not schema or _is_object(schema) or ("properties" in schema and "type" not in schema):
        return _unwrapped(schema)
    return _wrapped(schema, INPUT_KEY)


@functools.lru_cache(256)
def for_output(text: str) -> ObjectSchema | None:
    if not (schema := _as_table(parse_json(text.encode() or b"{}"))):
        return None
    return _unwrapped(schema) if _is_object(schema) else _wrapped(schema, RESULT_KEY)


def _as_table(schema: Any) -> dict[str, Any]:
    """Some clients refuse the whole list if a schema is `true` or `false`."""
    return schema if isinstance(schema, dict) else {} if schema else {"not": {}}


def _is_object(schema: dict[str, Any]) -> bool:
    """A model that refers to itself is often written as one `$ref` into `$defs`."""
    if "type" not in schema and (path := schema.get("$ref", "").split("/"))[0] == "#":
        for step in path[1:]:
            schema = _as_table(schema.get(step))
    return schema.get("type") in ("object", ["object"])


def _unwrapped(schema: dict[str, Any]) -> ObjectSchema:
    properties = {name: _as_table(each) for name, each in schema.get("properties", {}).items()}
    return ObjectSchema(schema | {"type": "object", "properties": properties}, wrapped=False)


def _wrapped(schema: dict[str, Any], key: str) -> ObjectSchema:
    inner = rebased(schema, f"#/properties/{key}")
    dialect = {"$schema": inner.pop("$schema")} if "$schema" in inner else {}
    outer = {"type": "object", "properties": {key: inner}, "required": [key]}
    return ObjectSchema(dialect | outer, wrapped=True)


def rebased(part: Any, root: str) -> Any:
    """A copy whose references still hold when the schema stands at `root`."""
    if isinstance(part, list):
        return [rebased(each, root) for each in part]
    if not isinstance(part, dict):
        return part
    moved = dict(part)
    if not str(part.get("$id", "#")).startswith("#"):  # References start afresh from here.
        return moved
    for key, value in part.items():
        if key == "$ref" and isinstance(value, str) and value.partition("/")[0] == "#":
            moved[key] = root + value[1:]
        elif key in _BY_NAME and isinstance(value, dict):
            moved[key] = {name: rebased(each, root) for name, each in value.items()}
        elif key not in _DATA:
            moved[key] = rebased(value, root)
    return moved
