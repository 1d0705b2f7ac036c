"""Whether the back ends that are in use can start cells now."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from toolcell import ToolcellError

from .backend_choice import Backends
from .pool import Pool

log = logging.getLogger("toolcell")

_CHECK_SECONDS = 1


class Readiness:
    def __init__(self, backends: Backends, pool: Pool) -> None:
        self._backends, self._pool = backends, pool
        self._stopping = False
        self._problem: str | None = None
        self.listeners: list[Callable[[bool], Awaitable[None]]] = []

    @property
    def problem(self) -> str | None:
        return "the server is stopping." if self._stopping else self._problem

    async def stop(self) -> None:
        self._stopping = True
        for listener in self.listeners:
            await listener(False)

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self.check()

    async def check(self) -> None:
        problem = None
        try:
            run_probe = bool(self._problem) or self._pool.has_failed_starts()
            await self._backends.check_working(run_probe)
        except ToolcellError as error:
            problem = str(error)
        changed, self._problem = bool(problem) != bool(self._problem), problem
        if changed:
            log.warning("%s", f"not ready: {problem}" if problem else "the back ends work again")
            for listener in self.listeners:
                await listener(self.problem is None)
