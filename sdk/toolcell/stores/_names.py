"""Namespaces, keys, and the patterns that match them."""

import fnmatch
import hashlib
import json
import re
from collections.abc import Callable

from .._shared.errors import InvalidArgumentError

# A namespace and a key together must fit in one entry of a Postgres index.
MAX_BYTES = 1000
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def check_name(what: str, name: object, max_bytes: int = MAX_BYTES) -> str:
    if not isinstance(name, str) or not name or _UNSTORABLE.search(name):
        raise InvalidArgumentError(
            f"the {what} must be text that is not empty and has no NUL, not {name!r:.80}."
        )
    if (size := len(name.encode())) > max_bytes:
        raise InvalidArgumentError(
            f"the {what} {name[:40]!r}... has {size} bytes, and the limit is {max_bytes}."
        )
    return name


def compile_pattern(pattern: str) -> tuple[str, Callable[[str], object]]:
    """A glob pattern's literal prefix, and a function that tests for a match."""
    prefix = re.split(r"[*?]", check_name("pattern", pattern))[0]
    return prefix, re.compile(fnmatch.translate(pattern.replace("[", "[[]"))).match


def escape(part: str | None) -> str:
    """Percent-encode slashes and wildcards, so that the text can be one segment of a key."""
    return re.sub(r"[%/*?]", lambda found: f"%{ord(found[0]):02X}", part or "")


def digest(*parts: str) -> str:
    """A short key for some text."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
