"""The few versions, other than current ones, that were used last."""

from collections import OrderedDict

from ..config.settings import MIB
from .tool import Tool

MAX_VERSIONS = 32
MAX_BYTES = 64 * MIB


class VersionCache:
    def __init__(self) -> None:
        self._entries = OrderedDict[tuple[str, str, int], tuple[Tool, int]]()

    def get(self, tenant: str, name: str, number: int) -> Tool | None:
        if (key := (tenant, name, number)) not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def add(self, tenant: str, tool: Tool, size: int) -> None:
        """The newest one stays, however large it is."""
        entries = self._entries
        entries[tenant, tool.name, tool.version] = tool, size
        while len(entries) > MAX_VERSIONS or (
            len(entries) > 1 and sum(size for _, size in entries.values()) > MAX_BYTES
        ):
            entries.popitem(last=False)

    def discard(self, tenant: str, name: str | None = None) -> None:
        """Drop one tool's versions, or all of the tenant's."""
        for key in list(self._entries):
            if key[0] == tenant and name in (None, key[1]):
                del self._entries[key]
