"""JSON Schemas: compiled once for each tool, and never allowed to hold up the server."""

import asyncio
import math
import subprocess
import sys
from typing import Any

import jsonschema_rs

from toolcell import InvalidArgumentError

from . import schema_problems
from .json_text import BadJson, check_json, is_deeper, parse_json

_MAX_NESTING = 100
# Within these bounds a check is always quick, and runs in the server. Otherwise it runs in a
# subprocess.
_SMALL_SCHEMA = 20_000
_SMALL_VALUE = 32_000
_SHALLOW_VALUE = 5
_SUBPROCESS_SECONDS = 3


class Schema:
    def __init__(self, text: str, what: str) -> None:
        self._text = text.encode()
        try:
            check_json(self._text, _MAX_NESTING)
            document = parse_json(self._text)
            if not isinstance(document, dict | bool):
                raise BadJson("must be a JSON object")
            self._validator = schema_problems.compile_schema(document)
        except BadJson as error:
            raise InvalidArgumentError(f"{what} {error}.") from None
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            where = schema_problems.pointer(getattr(error, "instance_path", []))
            reason = str(getattr(error, "message", error))[:300]
            if "regex" in reason:
                reason += " (look-around and back-references are not supported)"
            raise InvalidArgumentError(
                f"{what} is not a valid JSON Schema: {where and f'at {where}, '}{reason}."
            ) from None
        self.wants_object = isinstance(document, dict) and document.get("type") == "object"
        self._size, self._recursive = _measure(document)

    @property
    def accepts_null(self) -> bool:
        return self._size <= _SMALL_SCHEMA and self._validator.is_valid(None)

    async def mismatch(self, data: bytes) -> str | None:
        """What is wrong with this JSON text, if anything."""
        if self._size <= _SMALL_SCHEMA and not (
            self._recursive and is_deeper(data, _SHALLOW_VALUE)
        ):
            try:
                value = parse_json(data)
            except BadJson as error:
                return f"it {error}"
            if self._validator.is_valid(value):
                return None
            if len(data) <= _SMALL_VALUE and not self._recursive:
                return schema_problems.problems(self._validator, value)
        return await asyncio.to_thread(self._check_in_subprocess, data)

    def _check_in_subprocess(self, data: bytes) -> str | None:
        command = [sys.executable, "-P", schema_problems.__file__]
        try:
            given = b"%s\0%s" % (self._text, data)
            output = subprocess.run(
                command, input=given, capture_output=True, timeout=_SUBPROCESS_SECONDS
            ).stdout
        except subprocess.TimeoutExpired as error:
            output = error.stdout or b""
        verdict, _, problem = output.decode(errors="replace").partition("\n")
        if verdict == "valid":
            return None
        return problem or (
            "it is invalid, but finding the field took too long"
            if verdict
            else "checking it took too long; send less, or less deeply nested"
        )


def _measure(document: Any) -> tuple[float, bool]:
    """How many parts a schema has with its references written out, and whether they loop."""
    sizes: dict[str, float | None] = {}
    recursive = False

    def follow(reference: str) -> float:
        nonlocal recursive
        if reference not in sizes:
            sizes[reference] = None
            target = document
            for step in reference.split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step]
            sizes[reference] = size(target)
        recursive |= sizes[reference] is None
        return sizes[reference] or 1

    def size(part: Any) -> float:
        if isinstance(part, list):
            return sum(map(size, part))
        if not isinstance(part, dict):
            return 0
        references = [part.get(key) for key in ("$ref", "$dynamicRef", "$recursiveRef")]
        followed = sum(follow(each) for each in references if isinstance(each, str))
        return 1 + followed + sum(map(size, part.values()))

    try:
        return size(document), recursive
    except (LookupError, TypeError, ValueError, RecursionError):
        return math.inf, True
