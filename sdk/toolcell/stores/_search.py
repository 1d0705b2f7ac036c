"""Ranks search results. This is done here, so that every back end gives the same order."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ._record import Listing


def strings_in(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case dict(fields):
                pending += reversed(fields.values())
            case list(items) | tuple(items):
                pending += reversed(items)


def rank(
    postings: Sequence[Listing], wanted: Callable[[str], object], limit: int
) -> list[tuple[str, float]]:
    """The best keys with their scores.

    A score is the share of the query's terms that a record has, with rare terms weighted higher.
    Ties go to the newer record.
    """
    updated = {key: time for posting in postings for key, time in posting.items()}
    weighted = [(found, math.log(1 + len(updated) / len(found))) for found in postings if found]
    if not weighted:
        return []
    whole = sum(weight for _, weight in weighted) * len(postings) / len(weighted)
    totals: defaultdict[str, float] = defaultdict(float)
    for found, weight in weighted:
        for key in found:
            totals[key] += weight
    best = heapq.nlargest(limit, filter(wanted, totals), key=lambda k: (totals[k], updated[k]))
    return [(key, round(totals[key] / whole, 6)) for key in best]
