"""The templates' filters. Each returns plain text, which the template then escapes."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

# Control characters, and those that reorder text, could make code look like other code.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\u2028-\u202e\u2066-\u2069]")
_MAX_INDENTED = 100_000


def status_name(status: int) -> str:
    return pb.Status.Name(status).removeprefix("STATUS_").lower()


def indented(text: str) -> str:
    """JSON over several lines, with its numbers as they were written."""
    try:
        # Indenting can multiply the size of a deeply nested value.
        return msgspec.json.format(text) if len(text) <= _MAX_INDENTED else text
    except (ValueError, RecursionError):  # The history may keep only a part.
        return text


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
    return f"{seconds:.2f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


FILTERS: dict[str, Callable[..., Any]] = {
    "status": status_name,
    "indented": indented,
    "duration": duration,
    "size": format_size,
    "numbered": lambda lines: enumerate(lines, 1),
    "utc": lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds"),
    "visible": lambda text: _INVISIBLE.sub(lambda found: f"‹U+{ord(found[0]):04X}›", text),
    "count_of": lambda number: f"{number:,.0f}",
    "sentence": lambda text: text[:1].upper() + text[1:] if re.match("[a-z]+ ", text) else text,
}
