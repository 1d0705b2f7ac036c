"""Checks on JSON text that never build its values, so that large payloads pass through cheaply."""

import json
from itertools import accumulate
from typing import Any

import msgspec

from toolcell import InvalidArgumentError

from ..config.settings import Settings
from .limits import check_size

_validate = msgspec.json.Decoder(msgspec.Raw).decode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


class BadJson(Exception):
    """Its message continues a sentence that starts with a subject, such as "the input"."""


def check_json(data: bytes, max_nesting: int) -> None:
    """`data` must already be known to be UTF-8."""
    if len(data) > max_nesting and is_deeper(data, max_nesting):
        raise BadJson(f"is nested deeper than the limit of {max_nesting} (max_nesting)")
    try:
        _validate(data)
    except (msgspec.DecodeError, RecursionError) as error:
        reason = str(error).removeprefix("JSON is malformed: ")
        raise BadJson(f"is not valid JSON: {reason[0].lower()}{reason[1:]}") from None


def checked_input(text: str, settings: Settings, what: str = "the input") -> bytes:
    data = text.encode() or b"null"
    check_size(what, len(data), "max_input", settings.max_input)
    try:
        check_json(data, settings.max_nesting)
    except BadJson as error:
        raise InvalidArgumentError(f"{what} {error}.") from None
    return data


def is_json(data: bytes, max_nesting: int) -> bool:
    try:
        check_json(data, max_nesting)
    except BadJson:
        return False
    return True


def parse_json(data: bytes) -> Any:
    """The value of text that `check_json` has passed."""
    try:
        return msgspec.json.decode(data)
    except msgspec.ValidationError:
        try:
            return json.loads(data)
        except ValueError:
            raise BadJson("holds a number too long to check against a schema") from None


def is_deeper(data: bytes, limit: int) -> bool:
    structure = _structure(data)
    return len(structure) > limit and _depth(structure) > limit


def nesting_depth(data: bytes) -> int:
    return _depth(_structure(data))


def _structure(data: bytes) -> bytes:
    """Only the quotes, and the brackets as steps of 1 and -1."""
    if b'\\"' in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    # Removing adjacent quotes does not change which brackets are inside strings.
    return data.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")


def _depth(structure: bytes) -> int:
    if b'"' in structure:
        structure = b"".join(structure.split(b'"')[::2])
    # Removing the innermost pairs is quick, and takes exactly one level off.
    removed = 0
    while removed < 3 and b"\x01\xff" in structure:
        structure = structure.replace(b"\x01\xff", b"")
        removed += 1
    return removed + max(accumulate(memoryview(structure).cast("b")), default=0)
