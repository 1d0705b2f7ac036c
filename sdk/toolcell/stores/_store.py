"""`Store` and `Mirror`: the public API over every back end."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import methodcaller
from typing import Any, Self, TypeVar

from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from .._shared.text_search import search_terms
from .._shared.units import parse_count, parse_duration
from ._caller import BackendCaller
from ._mirrored import Mirrored
from ._names import check_name, compile_pattern
from ._record import Backend, Head, Record, encode
from ._search import rank, strings_in
from ._urls import open_backend, without_password

T = TypeVar("T")

MAX_QUERY_WORDS = 64
_READS_PER_CALL = 200


@dataclass(frozen=True)
class Entry:
    key: str
    value: Any
    updated: datetime
    score: float = 1.0
    """From 0 to 1: how much of a search's query it has."""


class Store:
    """JSON values by namespace and key. It connects on first use, from any thread or event loop.

    `url` is `memory:`, `file:folder` (or a `Path`), `sqlite:///state.db`,
    `postgresql://user@host/database`, `redis://host:6379/0` or `redis+unix:///path`.
    """

    def __init__(self, url: str | os.PathLike[str] = "memory:", *, timeout: float | str = 10):
        seconds = parse_duration("timeout", timeout)
        self._attach(BackendCaller(open_backend(url, seconds), without_password(str(url)), seconds))

    def _attach(self, caller: BackendCaller) -> None:
        self._caller = caller
        self._key_locks = [threading.Lock() for _ in range(64)]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._caller.name}>"

    async def load(self, namespace: str, key: str, default: Any = None) -> Any:
        def load(backend: Backend) -> Any:
            record = backend.read(namespace, key)
            return record.value() if record else default

        return await self._call(namespace, key, load)

    async def exists(self, namespace: str, key: str) -> bool:
        return await self._call(namespace, key, methodcaller("head", namespace, key)) is not None

    async def length(self, namespace: str, key: str) -> int:
        """The number of items in a list, without reading them. 0 if there is no such record."""
        head = await self._call(namespace, key, lambda backend: backend.head(namespace, key))
        return _list_length(head, key)

    async def save(self, namespace: str, key: str, value: Any, *, text: str | None = None) -> None:
        """Save a value. `text` is what searches match.

        By default that is the strings in the value, unless it is a list.
        """
        await self.update(namespace, key, lambda _: value, text=text)

    async def update(
        self, namespace: str, key: str, change: Callable[[Any], Any], *, text: str | None = None
    ) -> Any:
        """Save and return `change(value)`, where a missing value is None. If another writer
        comes between, `change` is called again with what that one wrote."""
        if not isinstance(text, str | None):
            raise InvalidArgumentError(f"text must be a string, not {text!r}.")
        value = None

        def attempt(backend: Backend) -> bool:
            nonlocal value
            record = backend.read(namespace, key)
            old = record.head if record else None
            value = change(record.value() if record else None)
            is_list = isinstance(value, list | tuple)
            parts = [encode(item) for item in (value if is_list else [value])]
            head = Head.after(old, is_list=is_list, length=len(parts), replaces=True)
            found_by = " ".join(strings_in(value)) if text is None and not is_list else text
            return backend.write(
                namespace, key, old, Record(head, parts, search_terms(found_by or ""))
            )

        await self._until_written(namespace, key, attempt)
        return value

    async def append(self, namespace: str, key: str, *items: Any) -> None:
        """Add to a list, making it if need be. The items land together, or not at all."""
        parts = [encode(item) for item in items]

        def attempt(backend: Backend) -> bool:
            old = backend.head(namespace, key)
            length = _list_length(old, key) + len(parts)
            new = Head.after(old, is_list=True, length=length, replaces=False)
            if old is None:
                return backend.write(namespace, key, None, Record(new, parts))
            return backend.extend(namespace, key, old, new, parts)

        await self._until_written(namespace, key, attempt)

    async def delete(self, namespace: str, key: str) -> bool:
        """Delete a record, and return whether it existed.

        This is the only way to remove a damaged one.
        """
        return await self._call(namespace, key, lambda b: b.delete(namespace, key, None))

    async def keys(self, namespace: str, pattern: str = "*") -> list[str]:
        """The matching keys, sorted.

        In a pattern, `*` stands for any text and `?` for one character.
        """
        return sorted(key for key, _ in await self._newest_first(namespace, pattern))

    async def entries(
        self, namespace: str, pattern: str = "*", *, limit: int | None = None
    ) -> list[Entry]:
        """The most recently written first."""
        end = None if limit is None else parse_count("limit", limit)
        listed = await self._newest_first(namespace, pattern)
        return await self._entries(namespace, [(key, 1.0) for key, _ in listed[:end]])

    async def search(
        self, namespace: str, query: str, *, pattern: str = "*", limit: int = 10
    ) -> list[Entry]:
        """Records with any of the query's words, the best first. A query has no operators."""
        if not isinstance(query, str):
            raise InvalidArgumentError(f"a query must be a string, not {query!r}.")
        limit, (_, matches) = parse_count("limit", limit), compile_pattern(pattern)

        def best(backend: Backend) -> list[tuple[str, float]]:
            words = search_terms(query)[:MAX_QUERY_WORDS]
            return rank(backend.postings(namespace, words), matches, limit)

        found = await self._caller.call(check_name("namespace", namespace), None, best)
        return await self._entries(namespace, found)

    async def clean(
        self, namespace: str, *, older_than: timedelta | None = None, keep: int | None = None
    ) -> int:
        """Delete what was last written more than `older_than` ago, and all but the newest `keep`.
        Return how many went. A damaged record stays, and is reported once the rest are done."""
        if older_than is not None and not (
            isinstance(older_than, timedelta) and older_than >= timedelta(0)
        ):
            raise InvalidArgumentError(
                f"older_than must be an age such as timedelta(days=90), not {older_than!r}."
            )
        if keep is not None and (keep != 0 or keep is False):
            keep = parse_count("keep", keep)
        oldest = 0 if older_than is None else (time.time() - older_than.total_seconds()) * 1e6
        deleted, problems = 0, []
        for place, (key, updated) in enumerate(await self._newest_first(namespace, "*")):
            if updated < oldest or (keep is not None and place >= keep):
                try:
                    deleted += await self._delete_if_unchanged(namespace, key, updated)
                except FailedPreconditionError as problem:
                    problems.append(problem)
        if problems:
            raise problems[0]
        return deleted

    def close(self) -> None:
        """Close idle connections. Using the store again opens new ones."""
        self._caller.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _call(self, namespace: str, key: str, work: Callable[[Backend], T]) -> T:
        return await self._caller.call(
            check_name("namespace", namespace), check_name("key", key), work
        )

    async def _until_written(
        self, namespace: str, key: str, attempt: Callable[[Backend], bool]
    ) -> None:
        deadline = time.monotonic() + self._caller.timeout

        def keep_trying(backend: Backend) -> None:
            # Writers in this process share a lock. Conflicts with other processes are retried.
            with self._key_locks[hash((namespace, key)) % len(self._key_locks)]:
                while time.monotonic() < deadline:
                    if attempt(backend):
                        return
                    time.sleep(random.uniform(0, 0.01))
            raise self._caller.timeout_error()

        await self._call(namespace, key, keep_trying)

    async def _delete_if_unchanged(self, namespace: str, key: str, updated: int) -> bool:
        def delete(backend: Backend) -> bool:
            record = backend.read(namespace, key)
            if record is None or record.head.updated != updated:
                return False
            record.value()
            return backend.delete(namespace, key, record.head)

        return await self._caller.call(namespace, key, delete)

    async def _newest_first(self, namespace: str, pattern: str) -> list[tuple[str, int]]:
        prefix, matches = compile_pattern(pattern)

        def listed(backend: Backend) -> list[tuple[str, int]]:
            found = [
                pair for pair in backend.listing(namespace, prefix).items() if matches(pair[0])
            ]
            return sorted(found, key=lambda pair: pair[1], reverse=True)

        return await self._caller.call(check_name("namespace", namespace), None, listed)

    async def _entries(self, namespace: str, scored: list[tuple[str, float]]) -> list[Entry]:
        def read(some: Iterable[tuple[str, float]], backend: Backend) -> list[Entry]:
            entries = []
            for key, score in some:
                with self._caller.translating_errors(namespace, key):
                    if record := backend.read(namespace, key):
                        updated = datetime.fromtimestamp(record.head.updated / 1e6, UTC)
                        entries.append(Entry(key, record.value(), updated, score))
            return entries

        found = []
        for start in range(0, len(scored), _READS_PER_CALL):
            some = scored[start : start + _READS_PER_CALL]
            found += await self._caller.call(namespace, None, partial(read, some))
        return found


def _list_length(head: Head | None, key: str) -> int:
    if head and not head.is_list:
        raise InvalidArgumentError(f"the record {key!r} is not a list. Save a list there first.")
    return head.length if head else 0


StoreLike = Store | str | os.PathLike[str]


class Mirror(Store):
    """Writes to all of its stores, and reads from the first that answers.

    A store that was down is brought up to date as its records are used. Deleting needs them all.
    """

    def __init__(self, *stores: StoreLike) -> None:
        if not stores:
            raise InvalidArgumentError("a mirror needs at least one store.")
        callers = [as_store(store)._caller for store in stores]
        name = " and ".join(caller.name for caller in callers)
        self._attach(
            BackendCaller(Mirrored(callers), name, 2 * sum(caller.timeout for caller in callers))
        )


def as_store(store: StoreLike) -> Store:
    return store if isinstance(store, Store) else Store(store)
