"""Reads a function's signature and docstring, to describe it to a model and to call it."""

import functools
import inspect
import json
import typing
from collections.abc import Callable
from typing import Annotated, Any

from ..._shared.docstrings import parse_docstring
from ..._shared.errors import InvalidArgumentError
from ..._shared.result import Result
from .results import ToolResult
from .schemas import without_titles


class FunctionSignature:
    """A parameter annotated as `context_type` gets the run's context, and is not in the schema."""

    def __init__(self, function: Callable[..., Any], name: str, context_type: type) -> None:
        import pydantic

        if inspect.isfunction(function) and function.__code__.co_varnames[:1] == ("self",):
            raise InvalidArgumentError(
                f"{function.__qualname__} is a method. Use tool(instance.{function.__name__})."
            )
        inner = function.func if isinstance(function, functools.partial) else function
        self.name: str = name or str(getattr(inner, "__name__", type(inner).__name__))
        if self.name == "<lambda>":
            raise InvalidArgumentError('a lambda has no name. Use tool(function, name="...").')
        self.description, descriptions = parse_docstring(inspect.getdoc(inner) or "")
        try:
            self._build_model(function, inner, descriptions, context_type)
            self.schema = without_titles(self._model.model_json_schema())
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            raise InvalidArgumentError(
                f'the parameters of tool "{self.name}" cannot be described as JSON: '
                f"{str(error).splitlines()[0]}"
            ) from None

    def _build_model(
        self, function: Any, inner: Any, descriptions: dict[str, str], context_type: type
    ) -> None:
        import pydantic

        annotated = inner if inspect.isroutine(inner) else type(inner).__call__
        # An app may have imported the context's class only for its type checker.
        known = {context_type.__name__: context_type}
        known |= getattr(inspect.unwrap(annotated), "__globals__", {})
        hints = typing.get_type_hints(annotated, localns=known, include_extras=True)
        self._returns = hints.get("return", Any)
        bound = getattr(function, "keywords", {})
        fields: dict[str, Any] = {}
        # Each parameter with the name of its pydantic field, or None if it takes the run's context.
        self._parameters: list[tuple[inspect.Parameter, str | None]] = []
        for name, parameter in inspect.signature(function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{parameter} has no fixed names. List each parameter.")
            if name in bound:  # The model must not override what a partial has bound.
                continue
            if hint in (context_type, context_type | None):
                self._parameters.append((parameter, None))
                continue
            # An alias is used because a pydantic field cannot be named `_id` or `model_config`.
            field_options: dict[str, Any] = {"alias": name}
            if said := descriptions.get(name):
                field_options["description"] = said
            default = ... if parameter.default is parameter.empty else parameter.default
            field = f"field_{len(fields)}"
            fields[field] = (Annotated[hint, pydantic.Field(**field_options)], default)
            self._parameters.append((parameter, field))
        config = pydantic.ConfigDict(extra="forbid")
        self._model = pydantic.create_model("Arguments", __config__=config, **fields)

    @functools.cached_property
    def return_schema(self) -> Any:
        """None if the annotation does not describe the value's JSON."""
        import pydantic

        # A result stands for the value in it.
        if any(
            it in (Result, ToolResult) for it in (self._returns, *typing.get_args(self._returns))
        ):
            return None
        try:
            return pydantic.TypeAdapter(self._returns).json_schema(mode="serialization")
        except (TypeError, pydantic.PydanticUserError):
            return None

    def validate(self, arguments: dict[str, Any]) -> Any:
        return self._model.model_validate_json(json.dumps(arguments))

    def bind(self, validated: Any, context: object) -> tuple[list[Any], dict[str, Any]]:
        """The positional and keyword arguments to call the function with."""
        positional, named = [], {}
        for parameter, field in self._parameters:
            value = getattr(validated, field) if field else context
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return positional, named
