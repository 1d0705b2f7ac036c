"""One user's entries. Each user has a namespace, so no key or query can reach another's."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, get_args

import pydantic

from .._agents.types.schemas import explain
from .._shared.errors import InvalidArgumentError
from .._shared.suggestions import unknown
from .._shared.units import parse_count
from ..stores import Entry, Store
from ..stores._codec import TypedCodec
from ..stores._names import check_name, digest

Kind = Literal["fact", "learning", "preference", "summary", "context", "note", "instruction"]
_Label = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, max_length=100)]
_ID = re.compile(r"[a-z]+-[0-9a-f]{16}")


class MemoryEntry(pydantic.BaseModel, frozen=True, extra="forbid"):
    """An entry replaces one of its kind with the same key or, with no key, the same text.
    There is one summary."""

    text: Annotated[
        str, pydantic.StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)
    ]
    kind: Kind = "note"
    key: _Label = ""
    confidence: Annotated[float, pydantic.Field(ge=0, le=1)] = 1.0
    tags: Annotated[tuple[_Label, ...], pydantic.Field(max_length=20)] = ()

    @property
    def id(self) -> str:
        name = "" if self.kind == "summary" else (self.key or self.text).casefold()
        return f"{self.kind}-{digest(name)}"


def entry_to_dict(entry: MemoryEntry) -> dict[str, Any]:
    return {"id": entry.id, **entry.model_dump(mode="json")}


def validate_entry(fields: object) -> MemoryEntry:
    try:
        return MemoryEntry.model_validate(fields)
    except pydantic.ValidationError as error:
        raise InvalidArgumentError(f"the memory entry is not valid: {explain(error)}.") from None


_CODEC = TypedCodec[MemoryEntry](MemoryEntry)


class UserMemory:
    """Get one from `Memory.of(user)`, or in a run from `context.memory`."""

    def __init__(self, store: Store, user: str) -> None:
        self.user = check_name("user", user, 900)
        self._store, self._namespace = store, f"toolcell.memory/{user}"

    async def save(
        self,
        text: str,
        kind: Kind = "note",
        *,
        key: str = "",
        confidence: float = 1.0,
        tags: Sequence[str] = (),
    ) -> MemoryEntry:
        fields = {"text": text, "kind": kind, "key": key, "confidence": confidence, "tags": tags}
        entry = validate_entry(fields)

        def replace(old: Any) -> Any:
            if old is not None:
                self._read(entry.id, old)
            return _CODEC.dump(entry)

        text = " ".join([entry.key, entry.text, *entry.tags])
        await self._store.update(self._namespace, entry.id, replace, text=text)
        return entry

    async def recall(
        self,
        query: str = "",
        *,
        kind: Kind | None = None,
        tags: Sequence[str] = (),
        min_confidence: float = 0.0,
        limit: int | None = 10,
    ) -> list[MemoryEntry]:
        """The best matches that have all of `tags`, or with no query the newest."""
        if kind not in (None, *get_args(Kind)):
            raise InvalidArgumentError(unknown("kind of memory", str(kind), get_args(Kind)))
        if isinstance(tags, str):
            raise InvalidArgumentError(f"tags must be a list, not {tags!r}.")
        wanted = {tag.strip().casefold() for tag in tags}
        maximum = asked = 2**40 if limit is None else parse_count("limit", limit)
        while True:
            found = await self._find(query, f"{kind}-*" if kind else "*", asked)
            entries = [
                entry
                for entry in (self._read(each.key, each.value) for each in found)
                if entry.confidence >= min_confidence and wanted <= {*map(str.casefold, entry.tags)}
            ]
            if len(entries) >= maximum or len(found) < asked:
                return entries[:maximum]
            asked *= 8

    async def _find(self, query: str, pattern: str, limit: int) -> list[Entry]:
        if query == "":
            return await self._store.entries(self._namespace, pattern, limit=limit)
        return await self._store.search(self._namespace, query, pattern=pattern, limit=limit)

    async def get(self, id: str) -> MemoryEntry | None:
        stored = await self._store.load(self._namespace, id) if _ID.fullmatch(id) else None
        return None if stored is None else self._read(id, stored)

    async def preferences(self) -> dict[str, str]:
        """The preferences that have a key, by key."""
        entries = await self.recall(kind="preference", limit=None)
        return {entry.key: entry.text for entry in entries if entry.key}

    async def summary(self) -> str:
        entry = await self.get(f"summary-{digest('')}")
        return entry.text if entry else ""

    async def delete(self, id: str) -> bool:
        return await self._store.delete(self._namespace, id)

    async def clear(self) -> int:
        """Forget this user. Return how many entries there were."""
        return sum([await self.delete(id) for id in await self._store.keys(self._namespace)])

    def _read(self, id: str, stored: Any) -> MemoryEntry:
        return _CODEC.load(stored, f'the memory "{id}" of user {self.user!r}')
