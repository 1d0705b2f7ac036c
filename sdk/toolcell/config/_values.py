"""A file's values, with variables filled in and secrets decrypted."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from .._shared.errors import FailedPreconditionError, InvalidArgumentError, ToolcellError
from ._secrets import ENCRYPTED_MARKER, decrypt

_VARIABLE = re.compile(r"\$\$\{|\$\{([A-Za-z_]\w*)(?::-([^{}]*))?\}|\$\{")
_SECRET = r"(?:key|token|secret|password|passwd|authorization|cookie)"
_SECRET_NAME = re.compile(rf"{_SECRET}$", re.I)
_SECRET_INSIDE = re.compile(rf"://[^/@:\s]*:[^/@\s]+@|{_SECRET}=[^&\s]", re.I)


@contextlib.contextmanager
def error_location(place: object) -> Iterator[None]:
    """Prefix an error's message with its location in the file."""
    try:
        yield
    except ToolcellError as error:
        raise type(error)(f"{place}: {error}") from None


def resolve(value: Any, plaintext: list[str], place: str = "", name: str = "") -> Any:
    """Expand variables and decrypt secrets.

    The location of each unencrypted secret is added to `plaintext`.
    """
    if isinstance(value, dict):
        return {
            key: resolve(item, plaintext, f"{place}.{key}".lstrip("."), str(key))
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        # An item after a flag such as --token takes the flag as its name, so that it is seen to be
        # a secret.
        flags = ["", *(each if str(each).startswith("-") else "" for each in value)]
        return [resolve(item, plaintext, f"{place}.{n}", flags[n]) for n, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    if not value.startswith(ENCRYPTED_MARKER) and _is_plaintext(name, value):
        plaintext.append(place)
    with error_location(place):
        text = _VARIABLE.sub(_from_environment, value)
        return decrypt(text) if text.startswith(ENCRYPTED_MARKER) else text


def _is_plaintext(name: str, value: str) -> bool:
    written = _VARIABLE.sub(lambda found: found[2] or "", value)
    if _SECRET_NAME.search(name):
        return written.strip().lower() not in ("", "bearer", "basic", "token")
    return bool(_SECRET_INSIDE.search(written))


def _from_environment(found: re.Match[str]) -> str:
    if found[0] == "$${":
        return "${"
    if not (name := found[1]):
        raise InvalidArgumentError(
            "write a variable as ${NAME} or ${NAME:-default}, and ${ as $${."
        )
    if (value := os.environ.get(name) or found[2]) is None:
        raise FailedPreconditionError(
            f"the environment variable {name} is not set. Set it, or write ${{{name}:-default}}."
        )
    return value
