"""Validates a tool's input or an agent's answer, against a Python type or a JSON Schema."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ..._shared.errors import InvalidArgumentError
from ..._shared.references import resolve_ref
from ..._utils.extras import require

Schema = dict[str, Any]

ANY_OBJECT: Schema = {"type": "object", "properties": {}, "additionalProperties": True}

MAX_ERRORS = 10
_BY_NAME = ("properties", "$defs", "definitions", "patternProperties", "dependentSchemas")
_NESTED = (
    *("items", "prefixItems", "additionalProperties", "contains", "propertyNames"),
    *("anyOf", "oneOf", "allOf", "not", "if", "then", "else"),
)


class Validator:
    def __init__(self, given: Any, what: str) -> None:
        self._adapter: Any = None
        if isinstance(given, Mapping):
            self.schema: Schema = dict(given)
            self._validator = _compile(self.schema, what)
            return
        import pydantic

        try:
            if isinstance(given, str):
                raise TypeError("it is text")
            self._adapter = pydantic.TypeAdapter(given)
            self.schema = without_titles(self._adapter.json_schema())
        except (TypeError, AttributeError, pydantic.PydanticUserError) as error:
            raise InvalidArgumentError(
                f"{what} must be a pydantic model, another type, or a JSON Schema as a dict: "
                f"{str(error).splitlines()[0]}"
            ) from None

    def validate(self, value: Any) -> Any:
        """Return the parsed value, or raise ValueError."""
        if self._adapter:
            return self._adapter.validate_json(json.dumps(value))
        problems = [
            _problem(error.instance_path, error.message)
            for error in self._validator.iter_errors(value)
        ]
        if problems:
            raise ValueError("; ".join(problems[:MAX_ERRORS]))
        return value

    def plain(self, value: Any) -> Any:
        """Like `validate`, but return plain JSON values, with defaults filled in."""
        checked = self.validate(value)
        if self._adapter:
            return self._adapter.dump_python(checked, mode="json", by_alias=True)
        return checked


def _compile(schema: Schema, what: str) -> Any:
    library = require("jsonschema_rs", "schemas", f"{what} is a JSON Schema, and checking it")

    def refuse(uri: str) -> None:
        raise ValueError(f"{uri} is outside the schema, and is not fetched")

    try:
        # A schema may come from a model, so it must not fetch a URL or file, or use a regex that
        # backtracks.
        return library.validator_for(
            schema, retriever=refuse, pattern_options=library.RegexOptions()
        )
    except (ValueError, library.ReferencingError) as error:
        raise InvalidArgumentError(
            f"{what} is not a valid JSON Schema: {str(error).splitlines()[0]}"
        ) from None


def explain(error: ValueError) -> str:
    """Describe a validation error briefly, for a model to read."""
    from pydantic_core import ValidationError

    if not isinstance(error, ValidationError):
        return str(error)
    return "; ".join(_problem(each["loc"], each["msg"]) for each in error.errors()[:MAX_ERRORS])


def _problem(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message[:300]}" if path else message[:300]


def map_children(schema: Schema, change: Callable[[Schema], Any]) -> Schema:
    """A copy, with `change` applied to each schema directly inside."""

    def apply(child: Any) -> Any:
        if isinstance(child, list):
            return [*map(apply, child)]
        return change(child) if isinstance(child, dict) else child

    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            changed[keyword] = {name: apply(child) for name, child in value.items()}
        elif keyword in _NESTED:
            changed[keyword] = apply(value)
    return changed


def without_titles(schema: Schema) -> Schema:
    """Remove pydantic's `title` keys, which only repeat the names and cost tokens."""
    changed = map_children(schema, without_titles)
    changed.pop("title", None)
    return changed


def as_parameters(schema: Any) -> tuple[Schema, bool]:
    """Providers want an object at the top. Any other input is wrapped, as {"input": ...}."""
    if not isinstance(schema, dict) or not schema:
        return ANY_OBJECT, False
    if isinstance(target := resolve_ref(schema.get("$ref", ""), schema), dict):
        schema = target | {key: value for key, value in schema.items() if key != "$ref"}
    kind = schema.get("type", "object" if "properties" in schema else None)
    if kind == "object" and not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}:
        return ({"type": "object"} if "properties" in schema else ANY_OBJECT) | schema, False

    def moved(node: Schema) -> Schema:
        node = map_children(node, moved)
        reference = node.get("$ref", "")
        if reference[:1] == "#" and not reference.startswith(("#/$defs/", "#/definitions/")):
            node["$ref"] = f"#/properties/input{reference[1:]}"
        return node

    inner = moved(schema)
    shared: Schema = {
        key: inner.pop(key) for key in ("$defs", "definitions", "$schema") if key in inner
    }
    return {"type": "object", "properties": {"input": inner}, "required": ["input"], **shared}, True
