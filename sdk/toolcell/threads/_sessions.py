"""The names of the sandbox sessions that belong to each thread.

A name is random, and is kept in the thread's store. So every process finds it, and no other thread
can have it, whatever its id.
"""

import logging
import os
from dataclasses import dataclass
from typing import Any

from .._agents.types.runners import Runners
from .._client.client import AsyncClient
from .._shared.errors import ToolcellError
from ..stores import Store
from ..stores._codec import TypedCodec
from ..stores._record import DamagedRecordError

# Its keys are those of the threads' messages.
NAMESPACE = "toolcell.thread_sessions"


@dataclass(frozen=True)
class SessionEntry:
    tool: str
    language: str
    grants: list[list[str]]
    name: str


_CODEC = TypedCodec[list[SessionEntry]](list[SessionEntry])


class ThreadSessions:
    def __init__(self, store: Store, runners: Runners | None) -> None:
        # The runners reach the servers that hold the sessions.
        self._store, self.runners = store, runners

    async def entries(self, key: str) -> list[SessionEntry]:
        return self._read(key, await self._store.load(NAMESPACE, key))

    async def keys(self, pattern: str = "*") -> list[str]:
        return await self._store.keys(NAMESPACE, pattern)

    async def name(self, key: str, tool: str, language: str, grants: list[list[str]]) -> str:
        """The session's name, which is made on first use. Concurrent runs get the same one."""
        new = SessionEntry(tool, language, grants, f"thread-{os.urandom(16).hex()}")

        def find(entries: list[SessionEntry]) -> str:
            """Only the newest of a tool's sessions counts. The others had other grants."""
            own = [each for each in entries if (each.tool, each.language) == (tool, language)]
            return own[-1].name if own and own[-1].grants == grants else ""

        def add(stored: Any) -> Any:
            entries = self._read(key, stored)
            return stored if find(entries) else _CODEC.dump([*entries, new])

        return find(await self.entries(key)) or find(
            self._read(key, await self._store.update(NAMESPACE, key, add, text=""))
        )

    async def forget(self, key: str) -> None:
        """Drop a thread's names, and delete its sessions if their server can be reached."""
        try:
            entries = await self.entries(key)
        except DamagedRecordError:
            entries = []
        await self._store.delete(NAMESPACE, key)
        for entry in entries:
            try:
                client = self.runners and await self.runners.runner(entry.language, entry.tool)
                if isinstance(client, AsyncClient):
                    await client.session(name=entry.name).delete()
            except ToolcellError as error:
                logging.getLogger("toolcell.threads").warning(
                    "session %s was not deleted, and is left to expire: %s", entry.name, error
                )

    def _read(self, key: str, stored: Any) -> list[SessionEntry]:
        where = f'the list of the sessions of "{key}" in {self._store!r}'
        return [] if stored is None else _CODEC.load(stored, where)
