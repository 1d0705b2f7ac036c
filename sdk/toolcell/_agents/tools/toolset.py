"""The tools of one run."""

import asyncio
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

from ..._shared.errors import AlreadyExistsError, NotFoundError
from ..._shared.suggestions import unknown
from ..types.core import (
    Access,
    RunContext,
    Tool,
    Toolbox,
    ToolSource,
    access_of,
    run_services,
    run_state,
)
from ..types.runners import server_errors_end_run
from .code_tool import CodeTool

# The toolboxes that a tool is inside, outermost first.
_Path = tuple[Toolbox, ...]


class Toolset:
    def __init__(self) -> None:
        self._given: dict[str, object] = {}
        self._tools: dict[str, Tool] = {}
        self._guards: dict[str, list[tuple[Access, ...]]] = {}
        self._opened: dict[int, tuple[object, list[Tool]]] = {}
        # One lock for each source, because opening a skill may open the other sources that it
        # names.
        self._opening: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def add(
        self,
        context: RunContext,
        items: Iterable[Any],
        path: _Path = (),
        *,
        without: Container[str] = (),
    ) -> None:
        for given in items:
            item = await self._named(context, given) if isinstance(given, str) else given
            if isinstance(item, Toolbox):
                if item not in path:
                    await self.add(context, item.tools, (*path, item), without=without)
            elif isinstance(item, Tool):
                if item.name not in without:
                    await self._add_tool(context, item, path)
            else:
                await self.add(context, await self._open(context, item), path, without=without)

    async def _open(self, context: RunContext, source: ToolSource) -> list[Tool]:
        """Open a source only once, even if two parallel calls ask for it."""
        async with self._opening[id(source)]:
            if id(source) not in self._opened:
                self._opened[id(source)] = source, await context.hold(source.open_tools(context))
        return self._opened[id(source)][1]

    async def _add_tool(self, context: RunContext, given: Tool, path: _Path) -> None:
        name = given.name
        if self._given.setdefault(name, given) is not given:
            raise AlreadyExistsError(
                f'agent "{context.agent.name}" has two tools named "{name}". Rename one.'
            )
        if name not in self._tools:
            self._tools[name] = await given.prepare(context)
        guards = (*(access_of(box) for box in path), access_of(given))
        self._guards.setdefault(name, []).append(guards)

    async def _named(self, context: RunContext, name: str) -> Any:
        """Look a name up in the registry, and then on the server."""
        registry, runners = context.executor.registry, run_services(context).runners
        for catalog in (registry.tools, registry.toolboxes):
            if catalog.has(name):
                return catalog.get(name)
        if name in self._given:
            return self._given[name]
        known = [each.name for each in registry.tools.list() + registry.toolboxes.list()]
        if runners.has_client:
            with server_errors_end_run():
                client = await runners.client(name)
                try:
                    found = CodeTool.from_server(await client.get_tool(name))
                    return self._given.get(name, found)  # Another call may have added it meanwhile.
                except NotFoundError:
                    known += [info.name for info in await client.list_tools()]
        raise NotFoundError(f'agent "{context.agent.name}": {unknown("tool", name, known)}')

    async def find(self, context: RunContext, name: str) -> Tool | None:
        """The tool, if the run has it and may use it now.

        If it is in several toolboxes, one that allows it is enough.
        """
        for guards in self._guards.get(name, ()):
            for guard in guards:
                if not await guard.allows(context, self._tools[name]):
                    break
            else:
                return self._tools[name]
        return None

    def get(self, name: str) -> Tool:
        """One of `names`, whether or not the run may use it."""
        return self._tools[name]

    async def allowed(self, context: RunContext) -> list[Tool]:
        return [tool for name in self.names if (tool := await self.find(context, name))]

    @property
    def names(self) -> list[str]:
        """The names of all the tools, including denied ones."""
        return list(self._tools)


def toolset_of(context: RunContext) -> Toolset:
    slots = run_state(context).slots
    toolset: Toolset = slots.get(Toolset) or slots.setdefault(Toolset, Toolset())
    return toolset
