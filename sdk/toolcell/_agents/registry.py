"""Agents, tools, toolboxes and skills by name."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, Generic, TypeVar, overload

from .._client.client import AsyncClient, Client
from .._shared.errors import AlreadyExistsError, InvalidArgumentError, NotFoundError
from .._shared.listings import ToolInfo
from .._shared.suggestions import unknown
from .agent import Agent, SkillLike
from .code_tool import CodeTool
from .function_tool import tool
from .toolbox import Toolbox
from .tools import Tool

T = TypeVar("T", bound=SkillLike)
Item = Agent | Tool | Toolbox | SkillLike | Callable[..., Any]


class Shelf(Generic[T]):
    """The things of one kind."""

    def __init__(self, kind: str, accepts: type) -> None:
        self._kind, self._accepts = kind, accepts
        self._items: dict[str, T] = {}
        self._rivals: tuple[Shelf[Any], ...] = (self,)

    def register(self, item: T) -> T:
        self._check(item)
        self._items[item.name] = item
        return item

    def _check(self, item: T) -> None:
        if not isinstance(item, self._accepts):
            raise InvalidArgumentError(f"{item!r} cannot be registered as {self._kind}.")
        for shelf in self._rivals:
            if shelf.has(item.name):
                raise AlreadyExistsError(
                    f'the {shelf._kind} "{item.name}" is already registered. Use another name.'
                )

    def get(self, name: str) -> T:
        if name not in self._items:
            raise NotFoundError(unknown(self._kind, name, self._items))
        return self._items[name]

    def has(self, name: str) -> bool:
        return name in self._items

    def list(self) -> list[T]:
        """In order of name."""
        return [self._items[name] for name in sorted(self._items)]


class Registry:
    """Each of `agents`, `tools`, `toolboxes` and `skills` has register, get, has and list."""

    def __init__(self, *items: Item) -> None:
        self.agents: Shelf[Agent] = Shelf("agent", Agent)
        self.tools: Shelf[Tool] = Shelf("tool", Tool)
        self.toolboxes: Shelf[Toolbox] = Shelf("toolbox", Toolbox)
        self.skills: Shelf[SkillLike] = Shelf("skill", SkillLike)
        # An agent's `tools` names both kinds.
        self.tools._rivals = self.toolboxes._rivals = (self.tools, self.toolboxes)
        self.register(*items)

    def register(self, *items: Item) -> None:
        """Put each with its own kind. A plain function becomes a tool."""
        shelves: tuple[Shelf[Any], ...] = (self.agents, self.tools, self.toolboxes, self.skills)
        for item in items:
            if shelf := next((each for each in shelves if isinstance(item, each._accepts)), None):
                shelf.register(item)
            elif callable(item):
                self.tools.register(tool(item))
            else:
                raise InvalidArgumentError(
                    f"a registry holds agents, tools, toolboxes and skills, not {item!r}."
                )

    @overload
    def pull(self, client: Client) -> list[CodeTool]: ...
    @overload
    def pull(self, client: AsyncClient) -> Coroutine[Any, Any, list[CodeTool]]: ...
    def pull(self, client: Client | AsyncClient) -> Any:
        """Register all the tools of a server, or none if a name is taken. They run on that server.

        With an `AsyncClient`, await it.
        """
        if isinstance(client, Client):
            return self._add_listed(client, client.list_tools())

        async def pull() -> list[CodeTool]:
            return self._add_listed(client, await client.list_tools())

        return pull()

    def _add_listed(
        self, client: Client | AsyncClient, listed: Iterable[ToolInfo]
    ) -> list[CodeTool]:
        tools = [CodeTool.from_server(info, client=client) for info in listed]
        for each in tools:
            self.tools._check(each)
        self.register(*tools)
        return tools
