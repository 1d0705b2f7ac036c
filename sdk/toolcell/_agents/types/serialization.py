"""The JSON documents that apps store. Each names its format and version."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from ..._shared.errors import InvalidArgumentError

T = TypeVar("T")

# Version 2 adds a message's images.
VERSION = 2


def version_of(value: object) -> int:
    """The lowest version that can hold the value, so that an older toolcell reads all it can."""
    if isinstance(value, dict):
        if "role" in value and value.get("images"):
            return 2
        value = list(value.values())
    return max(map(version_of, value), default=1) if isinstance(value, list) else 1


def write_document(kind: str, body: dict[str, Any]) -> str:
    """Serialise `body`.

    Raises if a value, such as a tuple, would not survive a round trip through JSON.
    """
    _check_plain(body, kind)
    return json.dumps({"format": f"toolcell.{kind}", "version": version_of(body), **body})


def read_document(kind: str, text: str | bytes, read: Callable[[Any], T]) -> T:
    try:
        document = json.loads(text)
        if document["format"] != f"toolcell.{kind}":
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["version"]) in (1, VERSION):
            return read(document)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        why = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InvalidArgumentError(
            f"this is not a stored toolcell.{kind}, or it is damaged: {why}."
        ) from None
    raise InvalidArgumentError(
        f"this toolcell.{kind} has version {version!r}, and this toolcell reads up to "
        f"version {VERSION}. Upgrade toolcell."
    )


def _check_plain(value: object, path: str) -> None:
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise InvalidArgumentError(f"{path} cannot be stored: its key {key!r} is not text.")
            _check_plain(item, f"{path}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            _check_plain(item, f"{path}[{index}]")
    elif not isinstance(value, str | int | float | None):
        raise InvalidArgumentError(
            f"{path} cannot be stored: it is a {type(value).__name__}. "
            "Use text, numbers, booleans, None, lists and dicts."
        )
