"""Gets the catalog's runtimes and tools ready for calls: their images, packages and cells."""

import asyncio
import logging
from collections.abc import Awaitable

from toolcell import ToolcellError

from ..execution.stack import ExecutionStack
from ..model.runtime import Runtime
from ..registry.catalog import Catalog
from ..registry.tool import Tool
from .background import BackgroundTasks

log = logging.getLogger("toolcell")


class Provisioner:
    def __init__(
        self, catalog: Catalog, execution: ExecutionStack, tasks: BackgroundTasks, prewarm: bool
    ) -> None:
        self._catalog, self._execution, self._tasks = catalog, execution, tasks
        self._warmer, self._prewarm = execution.warmer, prewarm

    async def provision_all(self, tenant: str) -> None:
        """Returns when each runtime has a cell. The tools' cells follow in the background."""
        if not self._prewarm:
            return
        runtimes = list(self._catalog.languages(tenant))
        started = await asyncio.gather(
            *(_attempt("", self._warmer.warm_runtime(tenant, each)) for each in runtimes)
        )
        working = [each for each, ok in zip(runtimes, started, strict=True) if ok]
        self._tasks.start(self._provision_rest(tenant, working))

    def provision_later(self, tenant: str, item: Tool | Runtime) -> None:
        if isinstance(item, Runtime):
            self._tasks.start(_attempt(f"{item.name}: ", self._provision_runtime(tenant, item)))
        elif self._prewarm:
            self._tasks.start(self._warm_tool(tenant, item))

    async def _provision_runtime(self, tenant: str, runtime: Runtime) -> None:
        await self._execution.backends.provide_image(runtime)
        if self._prewarm:
            await self._warmer.warm_runtime(tenant, runtime)

    async def _provision_rest(self, tenant: str, runtimes: list[Runtime]) -> None:
        entries = self._catalog.entries(tenant).values()
        tools = [
            each for each in entries if isinstance(each, Tool) and each.program.runtime in runtimes
        ]
        for tool in tools:
            if tool.program.dependencies:  # An install can take minutes, so do not wait for it.
                self.provision_later(tenant, tool)
            else:
                await self._warm_tool(tenant, tool)
        for runtime in runtimes:
            if runtime.prepare:
                await _attempt(
                    f"{runtime.name}: ", self._execution.compiler.prepare(tenant, runtime)
                )

    async def _warm_tool(self, tenant: str, tool: Tool) -> None:
        async def warm() -> None:
            latest = tool
            # Inspection may add preloads, and an upgrade gives other packages.
            in_folder = self._catalog.folder.tools.get(tool.name) is tool
            if in_folder or (tenant, tool.name) in self._catalog.upgrades:
                latest = await self._catalog.find(tenant, tool.name)
            await self._warmer.warm(tenant, latest.program, latest.limits)

        await _attempt(f'the tool "{tool.name}": ', warm())


async def _attempt(subject: str, work: Awaitable[None]) -> bool:
    try:
        await work
    except ToolcellError as error:
        log.warning("%s%s", subject, error)
        return False
    return True
