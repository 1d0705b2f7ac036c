"""The JSON documents that apps store. Each names its format and version."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

from ..._shared.errors import InvalidArgumentError

T = TypeVar("T")

_VERSION = 1


def write_document(kind: str, body: dict[str, Any]) -> str:
    """Serialise `body`.

    Raises if a value, such as a tuple, would not survive a round trip through JSON.
    """
    _check_plain(body, kind)
    return json.dumps({"format": f"toolcell.{kind}", "version": _VERSION, **body})


def read_document(kind: str, text: str | bytes, read: Callable[[Any], T]) -> T:
    try:
        document = json.loads(text)
        if document["format"] != f"toolcell.{kind}":
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["version"]) == _VERSION:
            return read(document)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        why = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InvalidArgumentError(
            f"this is not a stored toolcell.{kind}, or it is damaged: {why}."
        ) from None
    raise InvalidArgumentError(
        f"this toolcell.{kind} has version {version!r}, and this toolcell reads version "
        f"{_VERSION}. Upgrade toolcell."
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
