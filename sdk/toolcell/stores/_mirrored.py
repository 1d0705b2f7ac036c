"""One back end made of several, any of which may be down or may have missed writes.

The first that answers decides between racing writers, and the others copy it. Before a record is
used its copies are compared, so a store that comes back never serves or spreads an old one.
"""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import TypeVar

from .._shared.errors import FailedPreconditionError, ToolcellError, UnavailableError
from ._link import Link
from ._record import Backend, Head, Listing, Record, same

T = TypeVar("T")

_log = logging.getLogger("toolcell.stores")
_TIMEOUTS_OF_REST = 5
_MOST_RACES = 100


class _Uncertain(UnavailableError):
    """One store failed during a write, and the next had changed. To try again could repeat it."""


def _checked(backend: Backend, namespace: str, key: str) -> Record | None:
    if record := backend.read(namespace, key):
        record.value()
    return record


def _merged(records: Iterable[Record]) -> Record:
    """The newest copy, with any items that were appended only to another."""
    newest, *others = sorted(records, key=lambda r: (-r.head.replaced, -r.head.updated))
    parts = list(newest.parts)
    for other in others:
        grew = other.head.is_list and other.head.updated > newest.head.replaced
        if grew and newest.head.is_list and Counter(other.parts) - Counter(parts):
            parts = [*other.parts, *_without(parts, other.parts)]
    if len(parts) == len(newest.parts):
        return newest
    head = Head.after(newest.head, is_list=True, length=len(parts), replaces=False)
    return Record(head, parts, newest.words)


def _without(parts: Iterable[str], others: Iterable[str]) -> Iterator[str]:
    left = Counter(others)
    for part in parts:
        left[part] -= 1
        if left[part] < 0:
            yield part


def _united(listings: Iterable[Listing]) -> Listing:
    pairs = (pair for listing in listings for pair in listing.items())
    return dict(sorted(pairs, key=lambda pair: pair[1]))


class Mirrored:
    failures: tuple[type[Exception], ...] = ()

    def __init__(self, links: Sequence[Link]) -> None:
        self._links = links
        self._resting_until = dict.fromkeys(links, 0.0)
        self._reported: set[Link] = set()

    def _ask(
        self, links: Iterable[Link], namespace: str, key: str | None, work: Callable[[Backend], T]
    ) -> tuple[dict[Link, T], list[ToolcellError]]:
        answers = {}
        errors: list[ToolcellError] = []
        for link in links:
            started = time.monotonic()
            try:
                answers[link] = link.wait(namespace, key, work)
                self._reported.discard(link)
            except (UnavailableError, FailedPreconditionError) as error:
                if link not in self._reported:
                    _log.warning("a mirror goes on without one of its stores: %s", error)
                    self._reported.add(link)
                errors.append(error)
                # A refusal is quick, but a silent store would hold up every call.
                if time.monotonic() - started >= link.timeout:
                    self._resting_until[link] = started + (1 + _TIMEOUTS_OF_REST) * link.timeout
        return answers, errors

    def _ask_all(
        self, namespace: str, key: str | None, work: Callable[[Backend], T]
    ) -> dict[Link, T]:
        awake = [link for link in self._links if self._resting_until[link] <= time.monotonic()]
        # Last to first: writes go the other way, so a write under way never looks like a rift.
        answers, errors = self._ask(reversed(awake or self._links), namespace, key, work)
        damage = [error for error in errors if isinstance(error, FailedPreconditionError)]
        if damage and not any(answers.values()):
            raise damage[0]
        if not answers:
            raise UnavailableError("no store of the mirror answers: " + "; ".join(map(str, errors)))
        return dict(reversed(answers.items()))

    def _level(self, namespace: str, key: str) -> dict[Link, Record | None]:
        """Bring the readable copies of a record up to date, and return those that are."""
        while True:
            copies = self._ask_all(namespace, key, lambda b: _checked(b, namespace, key))
            if not any(copies.values()):
                return copies
            best = _merged(filter(None, copies.values()))
            level: dict[Link, Record | None] = {}
            for link, copy in copies.items():
                if not same(old := copy.head if copy else None, best.head):
                    write = methodcaller("write", namespace, key, old, best)
                    written, errors = self._ask([link], namespace, key, write)
                    if errors:
                        continue
                    if not written[link] and not level:
                        break  # Another writer came first, where it counts.
                level[link] = best
            else:
                return level or {next(iter(copies)): best}

    def _heads(self, namespace: str, key: str) -> tuple[Head | None, list[Link]]:
        heads = self._ask_all(namespace, key, lambda backend: backend.head(namespace, key))
        if len(set(heads.values())) > 1:
            copies = self._level(namespace, key)
            heads = {link: copy.head if copy else None for link, copy in copies.items()}
        return next(iter(heads.values())), list(heads)

    def head(self, namespace: str, key: str) -> Head | None:
        return self._heads(namespace, key)[0]

    def read(self, namespace: str, key: str) -> Record | None:
        for link in self._heads(namespace, key)[1]:
            answers, errors = self._ask(
                [link], namespace, key, lambda backend: _checked(backend, namespace, key)
            )
            if answers:
                return answers[link]
        raise errors[0]

    def _change(
        self, namespace: str, key: str, old: Head | None, work: Callable[[Backend], bool]
    ) -> bool:
        head, links = self._heads(namespace, key)
        if not same(head, old):
            return False
        answers: dict[Link, bool] = {}
        failed: list[ToolcellError] = []
        while not answers:
            answers, errors = self._ask([links.pop(0)], namespace, key, work)
            failed += errors
            if errors and not links:
                raise errors[0]
        if not all(answers.values()):
            if any(isinstance(error, UnavailableError) for error in failed):
                raise _Uncertain(f"{str(failed[0]).rstrip('.')}. The write may have landed there.")
            return False
        if not all(self._ask(links, namespace, key, work)[0].values()):
            self._heads(namespace, key)
        return True

    def write(self, namespace: str, key: str, old: Head | None, record: Record) -> bool:
        def write_unless_damaged(backend: Backend) -> bool:
            _checked(backend, namespace, key)
            return backend.write(namespace, key, old, record)

        try:
            return self._change(namespace, key, old, write_unless_damaged)
        except _Uncertain:
            if old is None and not record.head.replaced:  # The first append to a list.
                return self._append_once(namespace, key, 0, record.parts)
            if same(self.head(namespace, key), record.head):
                return True
            raise

    def extend(self, namespace: str, key: str, old: Head, new: Head, parts: Sequence[str]) -> bool:
        try:
            work = methodcaller("extend", namespace, key, old, new, parts)
            return self._change(namespace, key, old, work)
        except _Uncertain:
            return self._append_once(namespace, key, old.length, parts)

    def _append_once(self, namespace: str, key: str, start: int, parts: Sequence[str]) -> bool:
        """Unless they have come, after `start`, from the store that failed while it took them."""
        for _ in range(_MOST_RACES):
            record = self.read(namespace, key)
            if record is None or not record.head.is_list:
                return False
            if not Counter(parts) - Counter(record.parts[start:]):
                return True
            old = record.head
            new = Head.after(old, is_list=True, length=old.length + len(parts), replaces=False)
            work = methodcaller("extend", namespace, key, old, new, parts)
            with contextlib.suppress(_Uncertain):
                if self._change(namespace, key, old, work):
                    return True
        raise _Uncertain("a mirror cannot tell whether an append landed. Check its stores.")

    def delete(self, namespace: str, key: str, old: Head | None) -> bool:
        """This needs every store: a copy that was left would bring the record back."""
        for link in self._links:
            # Damage is in the way of a clean-up, but not of someone who names the record.
            with contextlib.suppress(*() if old else (FailedPreconditionError,)):
                link.wait(namespace, key, lambda backend: _checked(backend, namespace, key))
        work = methodcaller("delete", namespace, key, old)
        deleted = [link.wait(namespace, key, work) for link in self._links]
        # A reader in between may have copied the record back.
        while any(link.wait(namespace, key, work) for link in self._links):
            pass
        return any(deleted)

    def listing(self, namespace: str, prefix: str) -> Listing:
        return _united(
            self._ask_all(namespace, None, lambda b: b.listing(namespace, prefix)).values()
        )

    def postings(self, namespace: str, words: Iterable[str]) -> list[Listing]:
        work = methodcaller("postings", namespace, list(words))
        answers = self._ask_all(namespace, None, work).values()
        return [_united(listings) for listings in zip(*answers, strict=True)]

    def close(self) -> None:
        for link in self._links:
            link.backend.close()
