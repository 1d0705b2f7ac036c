"""`@tool`: a function of the app's own, as a tool."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, Unpack, overload

from ..._shared.errors import InvalidArgumentError
from ..types.core import FunctionTool, ToolOptions

P = ParamSpec("P")
R = TypeVar("R")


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
        raise InvalidArgumentError(
            f"@tool takes a function, not {function!r}. To name a tool, use @tool(name=...)."
        )
    return FunctionTool(function, **options)
