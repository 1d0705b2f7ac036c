"""The JSON Schema of what `json_values` makes of an entry point's declared return type.

Pydantic describes only its own models: it writes other types differently, and is slow to import.
"""

from __future__ import annotations

import sys
from types import NoneType, SimpleNamespace, UnionType

import json_values

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

    Schema = dict[str, Any]

_MAX_BYTES = 32_768
# Types that each use the next one twice would otherwise take exponential time.
_MAX_TYPES = 2000
# By module and class. The first that fits is used.
_FIXED: dict[str, Schema] = {
    "builtins.bool": {"type": "boolean"},
    "builtins.int": {"type": "integer"},
    "builtins.float": {"type": "number"},
    "builtins.str": {"type": "string"},
    "builtins.bytes": {"type": "string"},
    "builtins.bytearray": {"type": "string"},
    "datetime.datetime": {"type": "string", "format": "date-time"},
    "datetime.date": {"type": "string", "format": "date"},
    "datetime.time": {"type": "string", "format": "time"},
    "datetime.timedelta": {"type": "number", "description": "Seconds"},
    "decimal.Decimal": {"type": ["number", "string"]},
    "fractions.Fraction": {"type": "number"},
    "uuid.UUID": {"type": "string", "format": "uuid"},
    "pathlib.PurePath": {"type": "string"},
    "pandas.DataFrame": {"type": "array", "items": {"type": "object"}},
    "numpy.ndarray": {"type": "array"},
}
_CONTAINER_MODULES = ("builtins", "collections", "collections.abc")


def of(function: Any, as_text: bool) -> str | None:
    """As JSON text. `as_text` means that a returned string is read as JSON, and so may be any."""
    try:
        from inspect import unwrap

        declared = SimpleNamespace(__annotations__={"return": function.__annotations__["return"]})
        from typing import get_type_hints

        builder = _Builder()
        schema = builder.schema(get_type_hints(declared, unwrap(function).__globals__)["return"])
        if not schema or (as_text and _may_be_string(schema)):
            return None
        definitions = {"$defs": builder.definitions} if builder.definitions else {}
        text = json_values.encode(schema | definitions)
    except Exception:  # It has no annotation, or one that cannot be evaluated.
        return None
    return text.decode() if len(text) <= _MAX_BYTES else None


def _may_be_string(schema: Schema) -> bool:
    if "anyOf" in schema:
        return any(map(_may_be_string, schema["anyOf"]))
    return "string" in schema.get("type", "string")


def _is_subclass(kind: type, path: str) -> bool:
    module, _, name = path.rpartition(".")
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def _choices(values: Any) -> Schema:
    return {"enum": json_values.decode(json_values.encode(list(values)))}


def _tuple(items: list[Schema]) -> Schema:
    sizes = {"minItems": len(items), "maxItems": len(items)}
    return {"type": "array", **({"prefixItems": items} if items else {}), **sizes}


class _Builder:
    """A type that it cannot follow gets the empty schema, which fits anything."""

    def __init__(self) -> None:
        self.definitions: Schema = {}
        self._ancestors: list[Any] = []
        self._count = 0

    def schema(self, hint: Any) -> Schema:
        self._count += 1
        if self._count > _MAX_TYPES:
            raise OverflowError
        if hint in self._ancestors:
            return {}
        self._ancestors.append(hint)
        try:
            return self._of_hint(hint)
        except NameError:  # A field's type is imported only for a type checker.
            return {}
        finally:
            self._ancestors.pop()

    def _of_hint(self, hint: Any) -> Schema:
        import typing

        origin, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
        if hint is None or hint is NoneType:
            return {"type": "null"}
        if origin in (typing.Union, UnionType):
            choices = [self.schema(each) for each in arguments]
            return {"anyOf": choices} if all(choices) else {}
        if origin is typing.Literal:
            return _choices(arguments)
        if origin is typing.Annotated:
            return self.schema(arguments[0])
        if isinstance(origin, type):
            return self._of_class(origin, arguments)
        aliased = getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)
        return self.schema(aliased) if aliased else {}

    def _of_class(self, kind: Any, arguments: tuple[Any, ...]) -> Schema:
        from collections.abc import Iterable, Mapping
        from typing import get_type_hints

        if _is_subclass(kind, "enum.Enum"):
            return {"type": "integer"} if _is_subclass(kind, "enum.Flag") else _choices(kind)
        if fixed := next((it for path, it in _FIXED.items() if _is_subclass(kind, path)), None):
            return fixed
        if hasattr(kind, "__required_keys__"):
            return self._object(get_type_hints(kind), _required_keys(kind))
        if issubclass(kind, tuple) and (names := getattr(kind, "_fields", None)):
            hints = get_type_hints(kind)
            return _tuple([self.schema(hints.get(it, object)) | {"title": it} for it in names])
        if hasattr(kind, "model_dump"):
            return self._of_model(kind)
        if hasattr(kind, "__dataclass_fields__") and not issubclass(kind, (dict, list, tuple)):
            hints = get_type_hints(kind)
            names = [field.name for field in sys.modules["dataclasses"].fields(kind)]
            return self._object({name: hints[name] for name in names}, names)
        # Only the standard containers' arguments are known to be the types of their items.
        is_standard = kind.__module__ in _CONTAINER_MODULES
        items = [self.schema(each) for each in arguments if is_standard]
        if issubclass(kind, Mapping):
            return {"type": "object"} | ({"additionalProperties": items[1]} if items[1:] else {})
        if kind is tuple and arguments and arguments[-1] is not ...:
            return _tuple(items)
        if issubclass(kind, (list, tuple, set)) or (is_standard and issubclass(kind, Iterable)):
            is_uniform = items and kind.__name__ != "ItemsView"
            return {"type": "array"} | ({"items": items[0]} if is_uniform else {})
        return {}

    def _object(self, hints: dict[str, Any], required: list[str]) -> Schema:
        properties = {name: self.schema(hint) for name, hint in hints.items()}
        return {"type": "object", "properties": properties, "required": required}

    def _of_model(self, model: Any) -> Schema:
        if model.model_dump.__module__ not in ("pydantic.main", "pydantic.root_model"):
            return {}
        schema: Schema = model.model_json_schema(
            mode="serialization", schema_generator=_pydantic_generator()
        )
        found = schema.pop("$defs", {})
        # Two models may use different classes of the same name.
        if any(self.definitions.get(name, each) != each for name, each in found.items()):
            return {}
        self.definitions |= found
        return found[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _required_keys(kind: Any) -> list[str]:
    """`__required_keys__` misses a `NotRequired` in an annotation that is a string."""
    from typing import get_type_hints

    hints = get_type_hints(kind, include_extras=True)
    required = kind.__required_keys__
    return [it for it in hints if it in required and "NotRequired[" not in repr(hints[it])]


def _pydantic_generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def model_schema(self, schema: Any) -> Any:
            """`model_dump` lets each model choose whether it uses aliases."""
            outer = self.by_alias
            self.by_alias = schema["cls"].model_config.get("serialize_by_alias", False)
            try:
                return super().model_schema(schema)
            finally:
                self.by_alias = outer

        def ser_schema(self, schema: Any) -> Any:
            """Pydantic assumes that a serializer with no return type keeps the field's type."""
            module = getattr(schema.get("function"), "__module__", None) or ""
            is_custom = "function" in schema and not module.startswith("pydantic.")
            return {} if is_custom and "return_schema" not in schema else super().ser_schema(schema)

        def default_schema(self, schema: Any) -> Any:
            """A default says nothing about a result, and may differ at each registration."""
            return self.generate_inner(schema["schema"])

        def field_title_should_be_set(self, schema: Any) -> bool:
            return False

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Any:
            return {}

    return Generator
