"""The stored form of a value, and what a back end must do with it.

A record is a short head and some parts, each one line of JSON. A list has a part for each item,
so that it can grow without being read. Any other value has one part.
"""

import json
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from .._shared.errors import FailedPreconditionError, InvalidArgumentError

FORMAT = 1
# Nearer to Python's recursion limit, a value could be written but not read back.
MAX_DEPTH = 500


class DamagedRecordError(FailedPreconditionError):
    """Something in a store cannot be read. It has been left as it was."""


class Unreadable(Exception):
    """Says what is wrong with a record. The store adds which record it is."""


class NewerFormat(Unreadable):
    def __init__(self, found: int) -> None:
        super().__init__(f"has format {found}, and this version of toolcell reads format {FORMAT}")


@dataclass(frozen=True)
class Head:
    text: str
    """The head as stored.

    Each write gives a different text, so it serves as the version for compare-and-swap.
    """
    is_list: bool
    length: int
    updated: int
    """Microseconds since 1970. It grows with each write, whatever the clock does."""
    replaced: int
    """When the whole value was last saved, or 0 if it has only been appended to."""

    @classmethod
    def after(cls, old: Self | None, *, is_list: bool, length: int, replaces: bool) -> Self:
        updated = max(time.time_ns() // 1000, old.updated + 1 if old else 0)
        replaced = updated if replaces else old.replaced if old else 0
        fields = {"list": is_list, "length": length, "updated": updated, "replaced": replaced}
        text = encode({"format": FORMAT, "revision": secrets.token_hex(8), **fields})
        return cls(text, is_list, length, updated, replaced)

    @classmethod
    def parse(cls, text: str) -> Self:
        match _decode(text, "its head"):
            case {"format": int(found)} if found > FORMAT:
                raise NewerFormat(found)
            case {
                "format": 1,
                "list": bool(is_list),
                "length": int(length),
                "updated": int(updated),
                "replaced": int(replaced),
            } if length == 1 or (is_list and length >= 0):
                return cls(text, is_list, length, updated, replaced)
        raise Unreadable("its head has missing or invalid fields")


@dataclass(frozen=True)
class Record:
    head: Head
    parts: Sequence[str]
    words: Sequence[str] = ()
    """The record's search terms."""

    def value(self) -> Any:
        if len(self.parts) != self.head.length:
            raise Unreadable(
                f"it has {len(self.parts)} parts where {self.head.length} were written"
            )
        items = [_decode(part, f"part {number}") for number, part in enumerate(self.parts, 1)]
        return items if self.head.is_list else items[0]


def encode(value: object) -> str:
    try:
        text = json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"a store holds only JSON values: {error}.") from None
    if text.count("[") + text.count("{") > MAX_DEPTH and _depth(value) > MAX_DEPTH:
        raise InvalidArgumentError(f"a store holds only JSON values up to {MAX_DEPTH} levels deep.")
    # A lone surrogate has no UTF-8 form, and this happens to give it its JSON escape.
    return text.encode(errors="backslashreplace").decode()


def _depth(value: object) -> int:
    depth, level = 0, [value]
    while nests := [each for each in level if isinstance(each, dict | list | tuple)]:
        depth, level = depth + 1, []
        for nest in nests:
            level += nest.values() if isinstance(nest, dict) else nest
    return depth


def _decode(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, TypeError, RecursionError):
        raise Unreadable(f"{what} is not JSON") from None


def same(one: Head | None, other: Head | None) -> bool:
    return (one and one.text) == (other and other.text)


Listing = dict[str, int]
"""Keys, each with the time of its last write."""


class Backend(Protocol):
    """Each method blocks, may be called from any thread, and happens wholly or not at all.

    Methods that take `old` compare and swap: they do nothing and return False unless it is still
    the record's head.
    """

    failures: tuple[type[Exception], ...]
    """What the methods raise when the store is down."""

    def head(self, namespace: str, key: str) -> Head | None: ...

    def read(self, namespace: str, key: str) -> Record | None: ...

    def write(self, namespace: str, key: str, old: Head | None, record: Record) -> bool: ...

    def extend(self, namespace: str, key: str, old: Head, new: Head, parts: Sequence[str]) -> bool:
        """Add parts, at a cost that does not depend on how many there are already."""

    def delete(self, namespace: str, key: str, old: Head | None) -> bool:
        """With no `old`, remove whatever is there, readable or not."""

    def listing(self, namespace: str, prefix: str) -> Listing:
        """At least the keys that start with `prefix`."""

    def postings(self, namespace: str, words: Iterable[str]) -> list[Listing]:
        """For each word, the records that have it."""

    def close(self) -> None: ...
