"""Values as the JSON text that crosses the wire."""

import json
import re

from .._shared.errors import InvalidArgumentError
from .._shared.repeated_keys import repeated_key

# What JSON makes of a key that is not text, which may then collide with one that is.
_CONVERTED_KEY = re.compile(r'"(-?\d[\d.e+-]*+|true|false|null)":')


def _plain(value: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode


def to_json(what: str, value: object) -> str:
    try:
        text = "" if value is None else _encode(value)
        if _CONVERTED_KEY.search(text, 0, 1 << 20) and (key := repeated_key(text)) is not None:
            raise ValueError(f"two keys of one dict would both be {key!r}")
        return text
    except RecursionError:
        raise InvalidArgumentError(f"{what} is nested past the server's limit.") from None
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} cannot be sent as JSON: {error}.") from None
