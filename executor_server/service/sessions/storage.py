"""Where named sessions are kept: the registry's database and the session store, together."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

from toolcell import ToolcellError

from ...config.settings import Settings
from ...registry.session_table import SessionTable
from .blobs import Blobs

log = logging.getLogger("toolcell")

P = ParamSpec("P")
T = TypeVar("T")


class Storage:
    def __init__(self, settings: Settings, database: str, store: str) -> None:
        self.blobs = Blobs(store)
        self.table = SessionTable(database, settings.session_expiry)
        self._thread = ThreadPoolExecutor(1)  # So changes happen in the order they were asked for.

    def call(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        """Call a method of `table`."""
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._thread, partial(method, *args, **kwargs))

    def send(self, method: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Like `call`, for a change that can be lost."""
        self._thread.submit(method, *args, **kwargs)

    async def sweep(self) -> None:
        """Remove the files of deleted and expired sessions."""
        try:
            for id in await self.call(self.table.deleted):
                await self.blobs.remove_session(id)
                await self.call(self.table.forget, [id])
        except ToolcellError as error:
            log.warning("cannot remove old sessions yet: %s", error)

    async def close(self) -> None:
        with contextlib.suppress(ToolcellError):
            await self.call(self.table.close)
        self._thread.shutdown(wait=False)
