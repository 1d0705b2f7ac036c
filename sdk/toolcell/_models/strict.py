"""A JSON Schema in the subset that providers' strict mode takes."""

import json
from collections.abc import Iterator
from typing import Any

from .._agents.types.schemas import Schema
from .._shared.references import resolve_ref

MAX_PARTS = 1000
MAX_DEPTH = 10
# OpenAI's limits: on all enums' values, on all names and values, and on the text of a long enum.
MAX_VALUES = 1000
MAX_CHARACTERS = 120_000
_LONG_ENUM, MAX_LONG_ENUM_CHARACTERS = 250, 15_000
# Strict mode can carry none of these without changing what the schema allows.
_UNSUPPORTED = {"patternProperties", "prefixItems", "if", "not", "$dynamicRef", "allOf"}
_IGNORED = {"$defs", "definitions", "$schema", "$id", "$comment", "title", "discriminator"}


class _Unsupported(Exception):
    pass


def strict_schema(schema: Schema, *, all_required: bool) -> Schema | None:
    """The schema in the subset that strict mode takes, or None if it has no such form.

    References are written out. A rule outside the subset moves into the description, and is
    still checked when the call comes. With `all_required`, an optional field may be null instead.
    """
    try:
        made = _Strict(schema, all_required).convert(schema, 0, ())
    except _Unsupported:
        return None
    return made if made.get("type") == "object" and _is_small_enough(made) else None


def parts_of(schema: Schema) -> Iterator[Schema]:
    yield schema
    inside = [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), schema.get("items")]
    for each in filter(None, inside):
        yield from parts_of(each)


def _is_small_enough(schema: Schema) -> bool:
    values = characters = 0
    for part in parts_of(schema):
        listed = part.get("enum", ())
        length = sum(len(str(value)) for value in listed)
        if len(listed) > _LONG_ENUM and length > MAX_LONG_ENUM_CHARACTERS:
            return False
        values += len(listed)
        characters += length + sum(map(len, part.get("properties", ())))
    return values <= MAX_VALUES and characters <= MAX_CHARACTERS


class _Strict:
    def __init__(self, root: Schema, all_required: bool) -> None:
        self._root, self._all_required = root, all_required
        self._parts = 0

    def convert(self, given: Any, depth: int, inside: tuple[str, ...]) -> Schema:
        self._parts += 1
        if not isinstance(given, dict) or depth >= MAX_DEPTH or self._parts > MAX_PARTS:
            raise _Unsupported
        rest = {key: value for key, value in given.items() if key not in _IGNORED}
        if reference := rest.pop("$ref", None):
            if reference in inside:
                raise _Unsupported
            return self._merged(
                resolve_ref(reference, self._root), rest, depth, (*inside, reference)
            )
        if len(rest.get("allOf", ())) == 1:
            return self._merged(rest.pop("allOf")[0], rest, depth, inside)
        if rest.keys() & _UNSUPPORTED:
            raise _Unsupported
        description = rest.pop("description", "")
        made = self._typed(rest, depth, inside)
        if rest.get("default", ...) is None:
            del rest["default"]
        if said := f"{description} {json.dumps(rest) if rest else ''}".strip():
            made["description"] = said
        return made

    def _merged(self, target: Any, rest: Schema, depth: int, inside: tuple[str, ...]) -> Schema:
        if not isinstance(target, dict) or "properties" in target.keys() & rest.keys():
            raise _Unsupported
        return self.convert(target | rest, depth, inside)

    def _typed(self, rest: Schema, depth: int, inside: tuple[str, ...]) -> Schema:
        """Convert the keywords about type, and remove them from `rest`."""
        if choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            if "properties" in rest:
                raise _Unsupported
            return {"anyOf": [self.convert(each, depth, inside) for each in choices]}
        kind = rest.pop("type", "object" if "properties" in rest else None)
        if listed := [rest.pop("const")] if "const" in rest else rest.pop("enum", None):
            return _listed(listed)
        if isinstance(kind, list):
            choices = [{"type": each} | ({} if each == "null" else rest) for each in kind]
            rest.clear()
            return {"anyOf": [self.convert(each, depth, inside) for each in choices]}
        if kind == "object":
            return self._object(rest, depth, inside)
        if kind == "array":
            return {"type": kind, "items": self.convert(rest.pop("items", None), depth + 1, inside)}
        if kind is None:
            raise _Unsupported
        return {"type": kind}

    def _object(self, rest: Schema, depth: int, inside: tuple[str, ...]) -> Schema:
        others = rest.pop("additionalProperties", "properties" not in rest)
        fields, required = rest.pop("properties", {}), rest.pop("required", [])
        if others is not False or not fields.keys() >= set(required):
            raise _Unsupported
        properties = {name: self.convert(each, depth + 1, inside) for name, each in fields.items()}
        if self._all_required:
            for name in properties.keys() - required:
                properties[name] = _nullable(properties[name])
            required = list(properties)
        return {
            "type": "object",
            "properties": properties,
            "required": list(dict.fromkeys(required)),
            "additionalProperties": False,
        }


def _listed(values: list[Any]) -> Schema:
    kinds = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
    choices: dict[str, Schema] = {}
    for value in values:
        if (kind := kinds.get(type(value))) is None:
            raise _Unsupported
        choice = choices.setdefault(kind, {"type": kind})
        if value is not None:
            choice.setdefault("enum", []).append(value)
    return {"anyOf": [*choices.values()]} if len(choices) > 1 else choices.popitem()[1]


def _nullable(schema: Schema) -> Schema:
    described = {"description": schema.pop("description")} if "description" in schema else {}
    choices = schema.get("anyOf", [schema])
    if not any(each.get("type") == "null" for each in choices):
        choices = [*choices, {"type": "null"}]
    return {"anyOf": choices, **described}
