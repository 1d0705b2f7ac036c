"""One stored list of a thread: its messages, its usage, or a collection of the agent's own."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar
from urllib.parse import unquote

from .._agents.types.messages import Message, message_from_dict, message_to_dict
from .._agents.types.serialization import VERSION, version_of
from .._agents.types.usage import TokenUsage
from .._shared.errors import InvalidArgumentError
from ..stores import Store
from ..stores._codec import TypedCodec, damaged, unwrap, wrap
from ..stores._names import escape
from ._sessions import ThreadSessions

T = TypeVar("T")

NAMESPACE = "toolcell.threads"


@dataclass(frozen=True)
class ThreadKey:
    """`kind` is "messages", "usage", or the name of one of the agent's collections."""

    agent: str
    user: str | None
    thread: str | None
    kind: str

    def __str__(self) -> str:
        return "/".join(map(escape, (self.agent, self.user, self.thread, self.kind)))


def parse_key(text: str) -> ThreadKey:
    agent, user, thread, kind = map(unquote, text.split("/", 3))
    return ThreadKey(agent, user or None, thread or None, kind)


@dataclass(frozen=True)
class RunUsage:
    """What one run spent on one model. A sub-agent's run has a record of its own."""

    run: str
    model: str
    usage: TokenUsage
    ended: datetime


class _StoredMessage:
    def dump(self, message: object) -> dict[str, Any]:
        if not isinstance(message, Message):
            raise InvalidArgumentError(f"a thread holds Message objects, not {message!r:.80}.")
        fields = message_to_dict(message)
        return wrap(fields, version_of(fields))

    def load(self, stored: Any, where: str) -> Any:
        fields = unwrap(stored, where, VERSION)
        try:
            return message_from_dict(fields)
        except (TypeError, ValueError, AttributeError) as error:
            raise damaged(where, f"it is not a message ({error})") from None


@functools.lru_cache(maxsize=256)
def _codec(kind: Any) -> TypedCodec[Any]:
    return TypedCodec(kind)


class Collection(Generic[T]):
    """Get one from `Threads.collection`. Each change is in the store when its call returns."""

    def __init__(
        self, store: Store, key: ThreadKey, item_type: Any, _sessions: ThreadSessions | None = None
    ) -> None:
        self.key, self._store = key, store
        self._sessions = _sessions or ThreadSessions(store, None)
        self._codec = _StoredMessage() if key.kind == "messages" else _codec(item_type)

    async def add(self, *items: T) -> None:
        """Append items. Concurrent appends are all kept."""
        await self._store.append(NAMESPACE, str(self.key), *map(self._codec.dump, items))

    async def all(self) -> list[T]:
        stored = await self._store.load(NAMESPACE, str(self.key), [])
        return [self._codec.load(item, where) for item, where in self._labelled(stored)]

    async def read(self, index: int = -1) -> T | None:
        """One item, by default the last, or None if there is no such item."""
        items = await self.all()
        return items[index] if -len(items) <= index < len(items) else None

    async def count(self) -> int:
        return await self._store.length(NAMESPACE, str(self.key))

    async def save(self, items: Iterable[T]) -> None:
        """Replace all the items. A thread that is left with no messages loses its sessions."""
        new = [self._codec.dump(item) for item in items]

        def replace(old: Any) -> list[Any]:
            for item, where in self._labelled([] if old is None else old):
                unwrap(item, where, VERSION if self.key.kind == "messages" else 1)
            return new

        if not new and self.key.kind == "messages":
            await self._sessions.forget(str(self.key))
        await self._store.update(NAMESPACE, str(self.key), replace)

    def _labelled(self, stored: Any) -> list[tuple[Any, str]]:
        name = f'"{self.key}" in {self._store!r}'
        if not isinstance(stored, list):
            raise damaged(name, "it is not a list")
        return [(item, f"item {index} of {name}") for index, item in enumerate(stored)]
