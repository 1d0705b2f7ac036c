"""JSON Schemas: compiled once for each tool, and never allowed to hold up the server."""

import asyncio
import contextlib
import subprocess
import sys

import jsonschema_rs

from toolcell import InvalidArgumentError, ResourceExhaustedError, UnavailableError

from . import schema_problems
from .json_text import BadJson, check_json, nesting_depth, parse_json
from .schema_cost import SchemaCost

_MAX_NESTING = 100
# A check runs in the server if its cost is small, or its cost times the value's size is. Otherwise
# it runs in a subprocess.
_SMALL_COST = 100
_MAX_WORK = 50_000_000
_SMALL_VALUE = 100_000
_MAX_COPIED = 5_000_000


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
        self._cost = SchemaCost(document)

    @property
    def accepts_null(self) -> bool:
        return self._cost.at_depth(0) <= _MAX_WORK and self._validator.is_valid(None)

    async def mismatch(self, data: bytes, processes: asyncio.Semaphore) -> str | None:
        """What is wrong with this JSON text, if anything. `processes` bounds the slow checks."""
        cost = self._cost.at_depth(0 if self._cost.is_final else nesting_depth(data))
        if cost <= _SMALL_COST or cost * len(data) <= _MAX_WORK:
            try:
                value = parse_json(data)
            except BadJson as error:
                return f"it {error}"
            if self._validator.is_valid(value):
                return None
            # Each problem holds a copy of the part of the value that it is about.
            if len(data) <= _SMALL_VALUE and cost * len(data) <= _MAX_COPIED:
                return schema_problems.problems(self._validator, value)
        async with processes:
            return await self._check_in_subprocess(data)

    async def _check_in_subprocess(self, data: bytes) -> str | None:
        """Its limit is on CPU time, so a busy server gives the same answer as an idle one."""
        try:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", schema_problems.__file__),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            raise UnavailableError(f"cannot start the check of a schema: {error}.") from None
        try:
            output, _ = await process.communicate(b"%s\0%s" % (self._text, data))
        finally:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
        verdict, _, problem = output.decode(errors="replace").partition("\n")
        if verdict not in ("valid", "invalid"):
            raise ResourceExhaustedError(
                "the server could not finish checking a value against the tool's schema. Send "
                "less, or less deeply nested, or make the schema's alternatives overlap less."
            )
        if verdict == "valid":
            return None
        return problem or "it is invalid, but finding the field took too long"
