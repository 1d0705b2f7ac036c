"""`@tool`: a function of the app's own, as a tool."""

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, Unpack, overload

from .._shared.errors import InvalidArgumentError
from .schemas import untitled
from .tools import Tool, ToolOptions, ToolRequest
from .waiting import off_loop

P = ParamSpec("P")
R = TypeVar("R")

_SECTION = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Returns|Raises|Yields)(?::\s*$|\n-{3,})|:(?:param|return))",
    re.M,
)


class FunctionTool(Tool, Generic[P, R]):
    """It runs in the app's process, with no sandbox. It can still be called as a function."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str = "",
        description: str = "",
        **options: Unpack[ToolOptions],
    ) -> None:
        import pydantic

        self.function = function
        inner = function.func if isinstance(function, functools.partial) else function
        name = name or getattr(inner, "__name__", type(inner).__name__)
        if name == "<lambda>":
            raise InvalidArgumentError('a lambda has no name. Use tool(function, name="...").')
        docstring = inspect.getdoc(inner) or ""
        try:
            self._read_signature(inner, docstring)
            schema = self._model.model_json_schema()
        except (NameError, TypeError, ValueError, pydantic.PydanticUserError) as error:
            raise InvalidArgumentError(
                f'the parameters of tool "{name}" cannot be described as JSON: '
                f"{str(error).splitlines()[0]}"
            ) from None
        summary = _SECTION.split(docstring, maxsplit=1)[0].strip()
        super().__init__(name, description or summary, untitled(schema), **options)

    def _read_signature(self, inner: Any, docstring: str) -> None:
        import pydantic

        from .context import RunContext

        annotated = inner if inspect.isroutine(inner) else type(inner).__call__
        # An app may have imported it only for its type checker.
        known = {"RunContext": RunContext} | getattr(inspect.unwrap(annotated), "__globals__", {})
        hints = typing.get_type_hints(annotated, localns=known, include_extras=True)
        bound = getattr(self.function, "keywords", {})
        fields: dict[str, Any] = {}
        # Each parameter with its field. One that takes the run's context has none.
        self._parameters: list[tuple[inspect.Parameter, str | None]] = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise TypeError(f"{parameter} has no fixed names. List each parameter.")
            if name in bound:  # What a partial has fixed is not the model's to change.
                continue
            if hint in (RunContext, RunContext | None):
                self._parameters.append((parameter, None))
                continue
            # By alias, since a model's field cannot be called `_id` or `model_config`.
            facts: dict[str, Any] = {"alias": name}
            if said := _described(name, docstring):
                facts["description"] = said
            default = ... if parameter.default is parameter.empty else parameter.default
            field = f"field_{len(fields)}"
            fields[field] = (Annotated[hint, pydantic.Field(**facts)], default)
            self._parameters.append((parameter, field))
        config = pydantic.ConfigDict(extra="forbid")
        self._model = pydantic.create_model("Arguments", __config__=config, **fields)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def check(self, arguments: dict[str, Any]) -> Any:
        return self._model.model_validate_json(json.dumps(arguments))

    async def call(self, arguments: Any, request: ToolRequest) -> Any:
        positional, named = [], {}
        for parameter, field in self._parameters:
            value = getattr(arguments, field) if field else request.context
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return await off_loop(self.function, *positional, **named)


def _described(name: str, docstring: str) -> str:
    """What a docstring says of a parameter, in the style of Sphinx, NumPy or Google."""
    deeper = r"(?:\n\1[ \t]+\S.*)"
    styles = (
        rf"^([ \t]*):param (?:[^:\n]+ )?{name}:(.*{deeper}*)",
        rf"^(){name}(?: :.*)?({deeper}+)",
        rf"^([ \t]+){name}(?: \(.*?\))?:(.*{deeper}*)",
    )
    found = (re.search(style, docstring, re.M) for style in styles)
    return next((" ".join(match[2].split()) for match in found if match), "")


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str = "",
    description: str = "",
    **options: Unpack[ToolOptions],
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str = "", description: str = "", **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a function, sync or async. It is not sandboxed.

    The schema comes from its signature and docstring. A parameter of type `RunContext` gets the
    run's context, and is hidden from the model.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function):
        raise InvalidArgumentError(f"@tool takes a function, not {function!r}. A name is `name=`.")
    if inspect.isfunction(function) and function.__code__.co_varnames[:1] == ("self",):
        raise InvalidArgumentError(
            f"{function.__qualname__} is a method. Use tool(instance.{function.__name__})."
        )
    return FunctionTool(function, **options)
