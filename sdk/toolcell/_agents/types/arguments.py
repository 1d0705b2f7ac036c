"""Parses the JSON that a model wrote, and uses the schema to repair common mistakes."""

import contextlib
import json
import math
from typing import Any

from ..._shared.references import resolve_ref
from .schemas import Schema

_KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text:.40} is too large a number")
    return number


def read_json(text: str) -> Any:
    """Parse JSON, or raise ValueError.

    Raw line breaks in strings are allowed, because models write them.
    """
    try:
        return json.loads(text, strict=False, parse_constant=_no_constant, parse_float=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def read_arguments(text: Any) -> Any:
    """Parse a call's arguments, or return the text unchanged if it is not a JSON object."""
    with contextlib.suppress(ValueError):
        return as_object(text)
    return text


def as_object(arguments: Any) -> dict[str, Any]:
    for _ in range(2):  # Some models encode twice.
        if isinstance(arguments, str):
            try:
                arguments = read_json(arguments) if arguments.strip() else None
            except ValueError as error:
                raise ValueError(f"they are not valid JSON ({error})") from None
    if not isinstance(arguments, dict | None):
        raise ValueError("they must be a JSON object")
    return arguments or {}


def decode(value: Any, schema: Schema) -> Any:
    """Unpack JSON inside a string where no string is allowed, and drop the nulls that strict
    mode puts in place of optional fields."""
    try:
        return _decode(value, [schema], schema)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _decode(value: Any, schemas: list[Any], root: Schema) -> Any:
    if not schemas or not isinstance(value, str | dict | list):
        return value
    choices = _choices(schemas, root)
    if isinstance(value, str):
        if _allows(choices, "string"):
            return value
        try:
            inner = read_json(value)
        except ValueError:
            return value
        if not _allows(choices, _KINDS[type(inner)]):
            return value
        value = inner
    if isinstance(value, list):
        return [_decode(item, _of_item(choices, index), root) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    decoded = {}
    for name, item in value.items():
        owners = [each for each in choices if name in each.get("properties", ())]
        inside = [each["properties"][name] for each in owners]
        optional = any(name not in each.get("required", ()) for each in owners)
        if item is None and optional and not _allows(_choices(inside, root), "null"):
            continue
        others = [
            each["additionalProperties"] for each in choices if "additionalProperties" in each
        ]
        decoded[name] = _decode(item, inside or others, root)
    return decoded


def _of_item(choices: list[Schema], index: int) -> list[Any]:
    return [
        fixed[index] if index < len(fixed := each.get("prefixItems", ())) else each["items"]
        for each in choices
        if "items" in each or index < len(each.get("prefixItems", ()))
    ]


def _choices(schemas: list[Any], root: Schema) -> list[Schema]:
    """The alternatives that a value may match, with references resolved and unions flattened."""
    found: list[Schema] = []
    pending, seen = list(schemas), set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict):
            found.append({})
        elif id(schema) not in seen:
            seen.add(id(schema))
            inner = [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, ())]
            if "$ref" in schema:
                inner.append(resolve_ref(schema["$ref"], root))
            pending += inner
            if not inner or "type" in schema or "properties" in schema:
                found.append(schema)
    return found


def _allows(choices: list[Schema], kind: str) -> bool:
    for schema in choices:
        listed = [schema["const"]] if "const" in schema else schema.get("enum")
        kinds = [_KINDS.get(type(each)) for each in listed] if listed else schema.get("type", kind)
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if kind in kinds or (kind == "integer" and "number" in kinds):
            return True
    return False
