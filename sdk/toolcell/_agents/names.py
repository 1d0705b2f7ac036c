"""Making ids, and checking the names that users give."""

import os

from .._shared.errors import InvalidArgumentError


def new_id() -> str:
    return os.urandom(12).hex()


def check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidArgumentError(f"the name of {kind} must be one line of text, not {name!r}.")
