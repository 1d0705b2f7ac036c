"""Agents, tools, toolboxes and skills by name."""

from collections.abc import Callable, Coroutine, Iterable
from typing import Any, overload

from ..._client.client import AsyncClient, Client
from ..._shared.errors import InvalidArgumentError
from ..._shared.listings import ToolInfo
from ..types.catalog import Catalog
from ..types.core import Agent, SkillLike, Tool, Toolbox
from .code_tool import CodeTool
from .decorator import tool

Item = Agent | Tool | Toolbox | SkillLike | Callable[..., Any]


class Registry:
    """Each of `agents`, `tools`, `toolboxes` and `skills` has register, get, has and list."""

    def __init__(self, *items: Item) -> None:
        self.agents: Catalog[Agent] = Catalog("agent", Agent)
        self.tools: Catalog[Tool] = Catalog("tool", Tool)
        self.toolboxes: Catalog[Toolbox] = Catalog("toolbox", Toolbox)
        self.skills: Catalog[SkillLike] = Catalog("skill", SkillLike)
        # A name in an agent's `tools` can mean either kind, so the two must not clash.
        self.tools.namespace = self.toolboxes.namespace = (self.tools, self.toolboxes)
        self.register(*items)

    def register(self, *items: Item) -> None:
        """Add each item to the catalog for its kind. A plain function becomes a tool."""
        catalogs: tuple[Catalog[Any], ...] = (self.agents, self.tools, self.toolboxes, self.skills)
        for item in items:
            if match := next((each for each in catalogs if isinstance(item, each.accepts)), None):
                match.register(item)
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
            self.tools.check(each)
        self.register(*tools)
        return tools
