"""A namespace of one kind of record, kept within its age and size."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Generic, TypeVar

from .._shared.errors import FailedPreconditionError
from ..stores import Entry, Store
from ..stores._codec import TypedCodec

T = TypeVar("T")


@dataclass(frozen=True)
class RecordTable(Generic[T]):
    store: Store
    namespace: str
    codec: TypedCodec[T]
    max_age: timedelta
    max_entries: int

    async def put(self, id: str, change: Callable[[T | None], T], text: str | None = None) -> T:
        def replace(old: Any) -> Any:
            return self.codec.dump(change(None if old is None else self._read(id, old)))

        record = self._read(id, await self.store.update(self.namespace, id, replace, text=text))
        try:
            await self.clean()
        except FailedPreconditionError as error:  # Another record is damaged. This one is saved.
            logging.getLogger("toolcell.learning").warning("%s", error)
        return record

    async def get(self, id: str) -> T | None:
        stored = await self.store.load(self.namespace, id)
        return None if stored is None else self._read(id, stored)

    async def all(self) -> list[T]:
        return [record for _, record in self._fresh(await self.store.entries(self.namespace))]

    async def search(self, query: str) -> list[tuple[float, T]]:
        return self._fresh(await self.store.search(self.namespace, query, limit=self.max_entries))

    async def clean(self) -> int:
        return await self.store.clean(
            self.namespace, older_than=self.max_age, keep=self.max_entries
        )

    def _fresh(self, entries: list[Entry]) -> list[tuple[float, T]]:
        now = datetime.now(UTC)
        fresh = [entry for entry in entries if now - entry.updated <= self.max_age]
        return [(entry.score, self._read(entry.key, entry.value)) for entry in fresh]

    def _read(self, id: str, stored: Any) -> T:
        return self.codec.load(stored, f'the record "{id}" in "{self.namespace}"')
