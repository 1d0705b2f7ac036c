"""Stands in for `Store` on a private server, which has no database and no other writer."""

from collections import Counter

from .versions import Version


class MemoryStore:
    def __init__(self) -> None:
        # By tenant and name. Each version has its summary beside it.
        self._versions: dict[tuple[str, str], dict[int, tuple[Version, bytes]]] = {}
        self._current: dict[tuple[str, str], Version] = {}
        self._highest = Counter[tuple[str, str]]()

    def save_tool(
        self, tenant: str, name: str, new: Version, summary: bytes, replace: bool
    ) -> Version | None:
        key = tenant, name
        if key not in self._current or not new.repeats(self._current[key]):
            self._highest[key] += 1
            self._current[key] = new = new._replace(number=self._highest[key])
            self._versions.setdefault(key, {})[new.number] = new, summary
        return self._current[key]

    def read_version(self, tenant: str, name: str, number: int) -> Version | None:
        kept = self._versions.get((tenant, name), {}).get(number)
        return kept[0] if kept else None

    def list_versions(self, tenant: str, name: str) -> tuple[list[Version], int]:
        if not (kept := self._versions.get((tenant, name))):
            return [], 0
        summaries = [version._replace(definition=summary) for version, summary in kept.values()]
        return summaries, self._current[tenant, name].number

    def make_current(self, tenant: str, name: str, number: int) -> Version | None:
        if version := self.read_version(tenant, name, number):
            self._current[tenant, name] = version
        return version

    def delete_tool(self, tenant: str, name: str) -> None:
        del self._versions[tenant, name], self._current[tenant, name]

    def save_runtime(self, tenant: str, name: str, definition: bytes, replace: bool) -> bool:
        return True

    def delete_runtime(self, tenant: str, name: str) -> None:
        pass

    def close(self) -> None:
        pass
