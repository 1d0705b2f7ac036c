"""Gives the input's fields to an entry point's parameters, by name."""

from __future__ import annotations

import sys
from types import FunctionType, MethodType, NoneType, UnionType

import json_values
import typed_input

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

_STAR_ARGS, _STAR_KEYWORDS = 0x04, 0x08
_REQUIRED = object()
_JSON_TYPES = (str, int, float, bool, NoneType, list, dict)
_NEVER_OBJECTS = (str, bytes, int, float, NoneType, list, tuple, set, frozenset)
_MODULES_OF_SCALARS = ("datetime", "decimal", "fractions", "pathlib", "uuid", "ipaddress")


class Parameters:
    """Read from the function's code, because importing `inspect` takes longer than a call."""

    def __init__(self, function: Any) -> None:
        bound = isinstance(function, MethodType)
        called = function = function.__func__ if bound else function
        while hasattr(function, "__wrapped__") and not _has_own_parameters(function):
            function = function.__wrapped__
        # A decorator may supply some arguments itself.
        self._decorated = function is not called
        self._function = function
        self.defaults: dict[str, Any] = {}
        self._positional: tuple[str, ...] = ()
        self._positional_only = self._flags = 0
        if isinstance(function, FunctionType):
            code, given = function.__code__, function.__defaults__ or ()
            names = code.co_varnames[bound : code.co_argcount + code.co_kwonlyargcount]
            self._positional = code.co_varnames[bound : code.co_argcount]
            self.defaults = dict.fromkeys(names, _REQUIRED)
            self.defaults.update(zip(reversed(self._positional), reversed(given), strict=False))
            self.defaults.update(function.__kwdefaults__ or {})
            self._positional_only = max(0, code.co_posonlyargcount - bound)
            self._flags = code.co_flags
        self._required = [name for name, default in self.defaults.items() if default is _REQUIRED]

    def whole_input(self, request: dict[str, Any], as_text: bool) -> str | None:
        """Which inputs are not given by name: "none", "not_object", "any", or None for all."""
        by_name = request["by_name"]
        has_keywords = self.defaults or self._flags & _STAR_KEYWORDS
        if by_name == "always":
            return "none"
        if by_name == "never" or not has_keywords:
            return None
        if not self._positional:
            return None if self._flags & _STAR_ARGS else "none" if self._required else "not_object"
        if len(self._required) > 1 or set(self._required) - set(self._positional):
            return "any" if self._decorated else "none"
        first = _alternatives(self._hint(self._positional[0]))
        if not all(map(_is_never_object, first)):
            return None
        if as_text and str in first:
            return None if request["mentions_json"] else "any"
        return "not_object"

    def arguments(self, whole_input: str, input: Any) -> tuple[list[Any], dict[str, Any]] | None:
        """None if the function takes this input whole."""
        input = {} if input is None and (whole_input == "none" or not self._required) else input
        if not isinstance(input, dict):
            problem = f"the input must be an object with the fields {', '.join(self.defaults)}"
        elif missing := [name for name in self._required if name not in input]:
            problem = f"/{missing[0]} is required"
        else:
            return self._bind(input)
        if whole_input == "none":
            raise typed_input.InputError(problem)
        return None

    def schema(self) -> dict[str, Any] | None:
        schema = typed_input.schema(self._model(), titles=False)
        return schema and {key: part for key, part in schema.items() if key != "title"}

    def needs_pydantic(self) -> bool:
        return not all(_is_plain(self._hint(name)) for name in self.defaults)

    def _bind(self, input: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        named = {name: input[name] for name in self.defaults if name in input}
        has_fields = any(hasattr(default, "metadata") for default in self.defaults.values())
        try:
            if has_fields:  # As in `n: int = Field(5, gt=0)`.
                raise TypeError
            named = {name: _plain(value, self._hint(name)) for name, value in named.items()}
        except (TypeError, OverflowError):
            model = typed_input.instance(self._model(), json_values.encode(named))
            named = dict(zip(self.defaults, vars(model).values(), strict=True))
        if self._flags & _STAR_KEYWORDS:
            named = input | named
        only = self._positional[: self._positional_only]
        return [named.pop(name, self.defaults[name]) for name in only], named

    def _hint(self, name: str) -> Any:
        return typed_input.annotation(self._function, name)

    def _model(self) -> Any:
        from typing import Annotated, Any, Optional

        from pydantic import ConfigDict, Field, create_model

        typed_input.accept_typed_dicts()
        fields: dict[str, Any] = {}
        for name, default in self.defaults.items():
            hint = self._hint(name) or Any
            hint = Optional[hint] if default is None else hint  # noqa: UP045
            # An alias, because a field cannot be named `_id` or `model_config`.
            hint = Annotated[hint, Field(alias=name)]
            fields[f"field_{len(fields)}"] = hint, ... if default is _REQUIRED else default
        config = ConfigDict(arbitrary_types_allowed=True)
        return create_model("the parameters", __config__=config, **fields)


def _has_own_parameters(function: Any) -> bool:
    return isinstance(function, FunctionType) and not function.__code__.co_flags & _STAR_KEYWORDS


def _form(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """A type's origin and arguments. The origin of a union or a literal is its name."""
    origin = getattr(hint, "__origin__", hint)
    special = "Union" if isinstance(hint, UnionType) else getattr(origin, "_name", None)
    return special if special in ("Union", "Literal") else origin, getattr(hint, "__args__", ())


def _alternatives(hint: Any) -> list[Any]:
    """The classes whose instances satisfy a type."""
    origin, arguments = _form(hint)
    if origin == "Union":
        return [each for argument in arguments for each in _alternatives(argument)]
    if origin == "Literal":
        return [NoneType]  # It is neither an object nor free text.
    inner = getattr(origin, "__supertype__", None) or getattr(origin, "__value__", origin)
    return [hint] if inner is hint else _alternatives(inner)


def _is_never_object(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    library = kind.__module__.partition(".")[0]
    return (
        issubclass(kind, (*_NEVER_OBJECTS, getattr(sys.modules.get("enum"), "Enum", ())))
        or library in _MODULES_OF_SCALARS
        or (library == "collections" and kind.__name__.endswith(("Sequence", "Set", "deque")))
        or (library == "pydantic" and kind.__name__.endswith(("Url", "Str")))
    )


def _is_plain(hint: Any) -> bool:
    """Whether values arrive from JSON in this type, so that checking them needs no pydantic."""
    origin, arguments = _form(hint)
    if hint is None or hint is object or getattr(hint, "__name__", "") == "Any":
        return True
    if hasattr(hint, "__metadata__"):
        return False
    return origin == "Literal" or (
        (origin == "Union" or origin in _JSON_TYPES) and all(map(_is_plain, arguments))
    )


def _plain(value: Any, hint: Any) -> Any:
    """The value, if it plainly has this type. Otherwise TypeError, and pydantic decides."""
    origin, arguments = _form(hint)
    if not _is_plain(hint):
        raise TypeError
    if origin == "Union":
        return _plain(
            value, next((it for it in arguments if _form(it)[0] is type(value)), NoneType)
        )
    if origin == "Literal":
        fits = any(type(choice) is type(value) and choice == value for choice in arguments)
    elif origin is float and type(value) is int:
        return float(value)
    elif origin is list and arguments and type(value) is list:
        return [_plain(item, arguments[0]) for item in value]
    elif origin is dict and arguments and type(value) is dict:
        return {_plain(k, arguments[0]): _plain(v, arguments[-1]) for k, v in value.items()}
    else:
        fits = origin not in _JSON_TYPES or origin is type(value)
    if not fits:
        raise TypeError
    return value
