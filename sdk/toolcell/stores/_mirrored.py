"""One back end made of several, any of which may be down or may have missed writes.

The first store that answers decides between concurrent writers, and the others copy it. A record's
copies are compared before it is used, so a store that comes back never serves or spreads a stale
one.
"""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import methodcaller
from typing import TypeVar

from .._shared.errors import FailedPreconditionError, ToolcellError, UnavailableError
from ._caller import BackendCaller
from ._record import Backend, Head, Listing, Record, same

T = TypeVar("T")

_log = logging.getLogger("toolcell.stores")
_COOLDOWN_TIMEOUTS = 5
MAX_CONFLICT_RETRIES = 100


class _AmbiguousWrite(UnavailableError):
    """A store failed during a write that may have been applied, so a retry could apply it twice."""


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


def _merge_listings(listings: Iterable[Listing]) -> Listing:
    pairs = (pair for listing in listings for pair in listing.items())
    return dict(sorted(pairs, key=lambda pair: pair[1]))


class Mirrored:
    failures: tuple[type[Exception], ...] = ()

    def __init__(self, callers: Sequence[BackendCaller]) -> None:
        self._callers = callers
        self._cooldown_until = dict.fromkeys(callers, 0.0)
        self._reported: set[BackendCaller] = set()

    def _ask(
        self,
        callers: Iterable[BackendCaller],
        namespace: str,
        key: str | None,
        work: Callable[[Backend], T],
    ) -> tuple[dict[BackendCaller, T], list[ToolcellError]]:
        answers = {}
        errors: list[ToolcellError] = []
        for caller in callers:
            started = time.monotonic()
            try:
                answers[caller] = caller.wait(namespace, key, work)
                self._reported.discard(caller)
            except (UnavailableError, FailedPreconditionError) as error:
                if caller not in self._reported:
                    _log.warning("a mirror continues without one of its stores: %s", error)
                    self._reported.add(caller)
                errors.append(error)
                # Skip a store that timed out for a while, or it would delay every call. One that
                # fails fast costs nothing.
                if time.monotonic() - started >= caller.timeout:
                    self._cooldown_until[caller] = (
                        started + (1 + _COOLDOWN_TIMEOUTS) * caller.timeout
                    )
        return answers, errors

    def _ask_all(
        self, namespace: str, key: str | None, work: Callable[[Backend], T]
    ) -> dict[BackendCaller, T]:
        available = [
            caller for caller in self._callers if self._cooldown_until[caller] <= time.monotonic()
        ]
        # Read in the opposite order to writes, so that a write in progress never looks like
        # diverged copies.
        answers, errors = self._ask(reversed(available or self._callers), namespace, key, work)
        damage = [error for error in errors if isinstance(error, FailedPreconditionError)]
        if damage and not any(answers.values()):
            raise damage[0]
        if not answers:
            raise UnavailableError("no store of the mirror answers: " + "; ".join(map(str, errors)))
        return dict(reversed(answers.items()))

    def _repair(self, namespace: str, key: str) -> dict[BackendCaller, Record | None]:
        """Read repair: bring a record's readable copies up to date, and return those that now
        are."""
        while True:
            copies = self._ask_all(namespace, key, lambda b: _checked(b, namespace, key))
            if not any(copies.values()):
                return copies
            best = _merged(filter(None, copies.values()))
            repaired: dict[BackendCaller, Record | None] = {}
            for caller, copy in copies.items():
                if not same(old := copy.head if copy else None, best.head):
                    write = methodcaller("write", namespace, key, old, best)
                    written, errors = self._ask([caller], namespace, key, write)
                    if errors:
                        continue
                    if not written[caller] and not repaired:
                        break  # Another writer won on the store that decides.
                repaired[caller] = best
            else:
                return repaired or {next(iter(copies)): best}

    def _heads(self, namespace: str, key: str) -> tuple[Head | None, list[BackendCaller]]:
        heads = self._ask_all(namespace, key, lambda backend: backend.head(namespace, key))
        if len(set(heads.values())) > 1:
            copies = self._repair(namespace, key)
            heads = {caller: copy.head if copy else None for caller, copy in copies.items()}
        return next(iter(heads.values())), list(heads)

    def head(self, namespace: str, key: str) -> Head | None:
        return self._heads(namespace, key)[0]

    def read(self, namespace: str, key: str) -> Record | None:
        for caller in self._heads(namespace, key)[1]:
            answers, errors = self._ask(
                [caller], namespace, key, lambda backend: _checked(backend, namespace, key)
            )
            if answers:
                return answers[caller]
        raise errors[0]

    def _change(
        self, namespace: str, key: str, old: Head | None, work: Callable[[Backend], bool]
    ) -> bool:
        head, callers = self._heads(namespace, key)
        if not same(head, old):
            return False
        answers: dict[BackendCaller, bool] = {}
        failed: list[ToolcellError] = []
        while not answers:
            answers, errors = self._ask([callers.pop(0)], namespace, key, work)
            failed += errors
            if errors and not callers:
                raise errors[0]
        if not all(answers.values()):
            if any(isinstance(error, UnavailableError) for error in failed):
                raise _AmbiguousWrite(
                    f"{str(failed[0]).rstrip('.')}. The write may have been saved there."
                )
            return False
        if not all(self._ask(callers, namespace, key, work)[0].values()):
            self._heads(namespace, key)
        return True

    def write(self, namespace: str, key: str, old: Head | None, record: Record) -> bool:
        def write_unless_damaged(backend: Backend) -> bool:
            _checked(backend, namespace, key)
            return backend.write(namespace, key, old, record)

        try:
            return self._change(namespace, key, old, write_unless_damaged)
        except _AmbiguousWrite:
            if old is None and not record.head.replaced:  # The first append to a list.
                return self._append_once(namespace, key, 0, record.parts)
            if same(self.head(namespace, key), record.head):
                return True
            raise

    def extend(self, namespace: str, key: str, old: Head, new: Head, parts: Sequence[str]) -> bool:
        try:
            work = methodcaller("extend", namespace, key, old, new, parts)
            return self._change(namespace, key, old, work)
        except _AmbiguousWrite:
            return self._append_once(namespace, key, old.length, parts)

    def _append_once(self, namespace: str, key: str, start: int, parts: Sequence[str]) -> bool:
        """Append the parts, unless the store that failed did write them, in which case they are
        already after `start`."""
        for _ in range(MAX_CONFLICT_RETRIES):
            record = self.read(namespace, key)
            if record is None or not record.head.is_list:
                return False
            if not Counter(parts) - Counter(record.parts[start:]):
                return True
            old = record.head
            new = Head.after(old, is_list=True, length=old.length + len(parts), replaces=False)
            work = methodcaller("extend", namespace, key, old, new, parts)
            with contextlib.suppress(_AmbiguousWrite):
                if self._change(namespace, key, old, work):
                    return True
        raise _AmbiguousWrite("a mirror cannot tell whether an append was saved. Check its stores.")

    def delete(self, namespace: str, key: str, old: Head | None) -> bool:
        """Deleting needs every store, because a remaining copy would restore the record."""
        for caller in self._callers:
            # A damaged record stops a conditional delete, as in a clean-up, but not an explicit
            # one.
            with contextlib.suppress(*() if old else (FailedPreconditionError,)):
                caller.wait(namespace, key, lambda backend: _checked(backend, namespace, key))
        work = methodcaller("delete", namespace, key, old)
        deleted = [caller.wait(namespace, key, work) for caller in self._callers]
        # A reader in between may have copied the record back.
        while any(caller.wait(namespace, key, work) for caller in self._callers):
            pass
        return any(deleted)

    def listing(self, namespace: str, prefix: str) -> Listing:
        return _merge_listings(
            self._ask_all(namespace, None, lambda b: b.listing(namespace, prefix)).values()
        )

    def postings(self, namespace: str, words: Iterable[str]) -> list[Listing]:
        work = methodcaller("postings", namespace, list(words))
        answers = self._ask_all(namespace, None, work).values()
        return [_merge_listings(listings) for listings in zip(*answers, strict=True)]

    def close(self) -> None:
        for caller in self._callers:
            caller.backend.close()
