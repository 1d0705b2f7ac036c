"""Values as the JSON text that crosses the wire."""

import json

from .._shared.errors import InvalidArgumentError


def _plain(value: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)


_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
).encode


def to_json(what: str, value: object) -> str:
    try:
        return "" if value is None else _encode(value)
    except RecursionError:
        raise InvalidArgumentError(f"{what} is nested past the server's limit.") from None
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{what} cannot be sent as JSON: {error}.") from None
