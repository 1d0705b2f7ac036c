"""Gets cells and packages ready before the calls that need them."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine
from typing import Any

from toolcell import ToolcellError

from ..execution.runner import Runner, blank_program
from ..model.program import Program
from ..model.runtime import Runtime
from ..registry.catalog import Catalog
from ..registry.tool import Tool

log = logging.getLogger("toolcell")


class Warmer:
    def __init__(self, catalog: Catalog, runner: Runner) -> None:
        self._catalog, self._runner = catalog, runner
        # The pool keeps a runtime's cell for as long as its blank program is here.
        self._blanks: dict[tuple[str, str], Program] = {}
        self._background: set[asyncio.Task[Any]] = set()

    async def warm_all(self, tenant: str) -> None:
        """Returns when each runtime has a cell. The tools' own follow in the background."""
        runtimes = list(self._catalog.languages(tenant))
        started = await asyncio.gather(
            *(_attempt("", self.warm_runtime(tenant, r)) for r in runtimes)
        )
        self.later(
            self._warm_rest(tenant, [r for r, ok in zip(runtimes, started, strict=True) if ok])
        )

    async def warm_runtime(self, tenant: str, runtime: Runtime) -> None:
        program = blank_program(runtime)
        await self._runner.warm(tenant, program, self._runner.default_limits)
        self._blanks[tenant, runtime.name] = program

    def warm_later(self, tenant: str, tool: Tool) -> None:
        self.later(self._warm_tool(tenant, tool))

    def adopt(self, tenant: str, arrival: Tool | Runtime, warm: bool) -> None:
        """Do here what the server that registered it did there."""

        async def provide(runtime: Runtime) -> None:
            await self._runner.backends.provide_image(runtime)
            if warm:
                await self.warm_runtime(tenant, runtime)

        if isinstance(arrival, Runtime):
            self.later(_attempt(f"{arrival.name}: ", provide(arrival)))
        elif warm:
            self.warm_later(tenant, arrival)

    def stop(self) -> None:
        for task in self._background:
            task.cancel()

    async def _warm_rest(self, tenant: str, runtimes: list[Runtime]) -> None:
        entries = self._catalog.entries(tenant).values()
        tools = [
            each for each in entries if isinstance(each, Tool) and each.program.runtime in runtimes
        ]
        for tool in tools:
            if tool.program.dependencies:  # An install can take minutes, and must hold up no other.
                self.warm_later(tenant, tool)
            else:
                await self._warm_tool(tenant, tool)
        for runtime in runtimes:
            if runtime.prepare:
                await _attempt(f"{runtime.name}: ", self._runner.prepare(tenant, runtime))

    async def _warm_tool(self, tenant: str, tool: Tool) -> None:
        async def warm() -> None:
            latest = tool
            if self._catalog.folder.tools.get(tool.name) is tool:  # Its code may add preloads.
                latest = await self._catalog.find(tenant, tool.name)
            await self._runner.warm(tenant, latest.program, latest.limits)

        await _attempt(f'the tool "{tool.name}": ', warm())

    def later(self, work: Coroutine[Any, Any, object]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


async def _attempt(subject: str, work: Awaitable[None]) -> bool:
    try:
        await work
    except ToolcellError as error:
        log.warning("%s%s", subject, error)
        return False
    return True
