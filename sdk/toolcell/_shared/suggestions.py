"""The nearest names, for errors about a name that does not exist."""

import difflib
from collections.abc import Iterable

_MAX_LISTED = 20


def nearest(name: str, known: Iterable[str], count: int = 1, cutoff: float = 0.55) -> list[str]:
    """The known names that are most like `name`, whatever their case."""
    by_lower_case = {each.lower(): each for each in known}
    matches = difflib.get_close_matches(name[:100].lower(), by_lower_case, count, cutoff)
    return [by_lower_case[match] for match in matches]


def did_you_mean(name: str, known: Iterable[str], count: int = 1) -> str:
    """A sentence that offers the nearest names, or nothing if none is near."""
    quoted = " or ".join(f'"{candidate}"' for candidate in nearest(name, known, count))
    return f"Did you mean {quoted}?" if quoted else ""


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message that offers the nearest name, or else lists those that there are."""
    names = sorted(known)
    more = ", ..." if len(names) > _MAX_LISTED else ""
    listed = f"Choose from: {', '.join(names[:_MAX_LISTED])}{more}." if names else "There are none."
    return f'there is no {kind} "{name[:100]}". {did_you_mean(name, names) or listed}'
