"""Where named sessions are kept: the registry's database and the session store, together."""

import contextlib
import logging

from toolcell import ToolcellError

from ...config.settings import Settings
from ...registry.session_table import SessionTable
from .blobs import Blobs

log = logging.getLogger("toolcell")


class Storage:
    def __init__(self, settings: Settings, database: str, store: str) -> None:
        self.blobs = Blobs(store)
        self.table = SessionTable(database, settings.session_expiry)
        self.call, self.send = self.table.call, self.table.send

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
