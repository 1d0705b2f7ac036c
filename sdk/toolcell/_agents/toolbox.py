"""Groups of tools, and the lists of tools that agents and toolboxes are given."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from .._shared.errors import InvalidArgumentError
from .access import Access, Gate
from .function_tool import tool
from .names import check_name
from .tools import Tool, ToolSource

ToolLike: TypeAlias = "Tool | Toolbox | ToolSource | Callable[..., Any] | str"


class Toolbox:
    """A named group of tools. A denied tool is hidden from the model, and refused if it is called.

    `gate(context)` decides, unless there is a `policy`: then its method named by `ability` does,
    with the context and the tool. A tool's own gate or policy must agree as well.
    """

    def __init__(
        self,
        name: str,
        tools: Iterable[ToolLike],
        *,
        description: str = "",
        gate: Gate | None = None,
        policy: object = None,
        ability: str = "use",
    ) -> None:
        check_name("a toolbox", name)
        self.name, self.description = name, description
        self.tools = as_tools(tools)
        self._access = Access(gate, policy, ability)

    def __repr__(self) -> str:
        return f"Toolbox({self.name!r})"


def as_list(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InvalidArgumentError(f"{name} must be a list, not {given!r}.")
    return tuple(given)


def as_tools(given: Iterable[ToolLike]) -> tuple[Tool | Toolbox | ToolSource | str, ...]:
    items = tuple(map(_as_tool, as_list("tools", given)))
    named: dict[str, Tool] = {}
    for item in items:
        if isinstance(item, Tool) and named.setdefault(item.name, item) is not item:
            raise InvalidArgumentError(f'two tools are named "{item.name}". Rename one.')
    return items


def _as_tool(item: object) -> Tool | Toolbox | ToolSource | str:
    if isinstance(item, Tool | Toolbox | str | ToolSource):
        return item
    if callable(item) and not isinstance(item, type):
        return tool(item)
    raise InvalidArgumentError(
        f"tools must hold tools, toolboxes, functions or names, not {item!r}."
    )
