"""Finds JSON keys that collide."""

import json
from collections import Counter
from typing import Any

_MAX_SEARCHED = 1 << 20  # Looking for a repeated key builds the values, and holds up other calls.


def repeated_key(data: bytes | str) -> str | None:
    """A key that stands twice in one object, of which a reader would keep only the last value."""
    repeated: list[str] = []

    def check(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) < len(pairs):
            repeated.append(Counter(key for key, _ in pairs).most_common(1)[0][0])

    if len(data) <= _MAX_SEARCHED:
        try:
            json.loads(data, object_pairs_hook=check, parse_int=len)
        except (ValueError, RecursionError):
            return None
    return repeated[0] if repeated else None
