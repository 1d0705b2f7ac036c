"""An entry point's typed parameter: the instance that it gets, and its JSON Schema."""

from __future__ import annotations

import sys
from types import FunctionType, MethodType

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

    from pydantic import TypeAdapter

_MAX_PROBLEMS = 10
_MODEL_MARKS = ("__pydantic_validator__", "__dataclass_fields__", "__required_keys__")


class InputError(Exception):
    """The input does not fit the parameter's type."""


def parameter_type(function: Any) -> Any:
    """The first parameter's annotation if it mentions a model, dataclass or TypedDict, or None."""
    position = int(isinstance(function, MethodType))
    function = function.__func__ if position else function
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if not isinstance(function, FunctionType) or function.__code__.co_argcount <= position:
        return None
    hint = annotation(function, function.__code__.co_varnames[position])
    return hint if _mentions_model(hint) else None


def annotation(function: Any, name: str) -> Any:
    try:
        hint = function.__annotations__.get(name)
        for _ in range(2):  # Quotes and `from __future__ import annotations` each add a layer.
            hint = eval(hint, function.__globals__) if isinstance(hint, str) else hint
    except Exception:  # Such as a name that only a type checker imports.
        return None
    return hint


def _mentions_model(hint: object) -> bool:
    if isinstance(hint, type):
        return any(hasattr(hint, mark) for mark in _MODEL_MARKS)
    parts = (getattr(hint, "__origin__", None), *getattr(hint, "__args__", ()))
    return any(_mentions_model(part) for part in parts if part is not None)


def _adapter(hint: Any) -> TypeAdapter[Any]:
    from pydantic import TypeAdapter

    accept_typed_dicts()
    return TypeAdapter(hint)


def accept_typed_dicts() -> None:
    """Before Python 3.12, pydantic refuses typing's TypedDict, which does not record its bases.
    It needs those only for inherited config."""
    if sys.version_info >= (3, 12):
        return
    from typing import TypedDict

    from pydantic._internal import _generate_schema

    class Sample(TypedDict):
        pass

    metaclass: Any = type(Sample)
    metaclass.__orig_bases__ = ()
    _generate_schema._SUPPORTS_TYPEDDICT = True


def instance(hint: Any, input: bytes) -> object:
    from pydantic import ValidationError

    adapter = _adapter(hint)
    try:
        return adapter.validate_json(input)
    except ValidationError as error:
        found = error.errors()
    problems = [
        f"/{'/'.join(map(str, each['loc']))}: {each['msg']}" if each["loc"] else each["msg"]
        for each in found[:_MAX_PROBLEMS]
    ]
    if len(found) > _MAX_PROBLEMS:
        problems.append(f"and {len(found) - _MAX_PROBLEMS:,} more")
    name = hint.__name__ if isinstance(hint, type) else "the parameter's type"
    raise InputError(f"input does not match {name}: {'; '.join(problems)}.")


def schema(hint: Any, titles: bool = True) -> dict[str, Any] | None:
    from pydantic import PydanticInvalidForJsonSchema
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return titles and super().field_title_should_be_set(schema)

    try:
        return _adapter(hint).json_schema(schema_generator=Generator)
    except PydanticInvalidForJsonSchema:  # The type can still check each call.
        return None


def warm_up() -> None:
    """Pydantic imports most of itself, and looks for plug-ins, on its first model."""
    from dataclasses import make_dataclass

    from pydantic import Field, create_model

    part = make_dataclass("Part", [("name", str)])
    model = create_model("Sample", part=(part, ...), sizes=(list[int] | None, Field(None)))
    instance(model, b'{"part": {"name": ""}}')
