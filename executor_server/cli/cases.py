"""Reads the test cases that are kept beside a tool, and compares a result with one."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET

from toolcell import InvalidArgumentError, Result, Status
from toolcell._shared.suggestions import did_you_mean

from ..config.documents import convert, read_bytes, read_toml
from ..model.files import is_safe_name

_STATUSES = [each.value for each in Status if each not in (Status.RUNNING, Status.REFUSED)]
_MAX_DIFF_LINES = 60


class _Document(msgspec.Struct):
    case: list[dict[str, Any]] = []


class _OnDisk(msgspec.Struct):
    path: str


class _Written(msgspec.Struct):
    name: str = ""
    input: Any = UNSET
    input_json: str | None = None  # TOML has no null.
    files: dict[str, str | dict[str, Any]] = {}
    value: Any = UNSET
    value_json: str | None = None
    status: str | None = None
    error: str | None = None
    files_out: dict[str, str | dict[str, Any] | bool] = {}


@dataclass(frozen=True)
class Case:
    name: str
    input: Any
    files: dict[str, bytes]
    value: Any  # UNSET if any value will do.
    status: str | None  # None for any failure.
    error: str | None
    files_out: dict[str, bytes | bool]  # The content, or only whether there is such a file.

    def mismatches(self, result: Result) -> Iterator[str]:
        said = f": {result.error}" if result.error else ""
        if result.status != self.status if self.status else result.ok:
            yield f"expected {self.status or 'an error'}, got {result.status}{said}"
            return
        if self.error and self.error not in str(result.error):
            yield f"expected an error with {self.error!r}, got {result.status}{said}"
        if self.value is not UNSET and not _is_same(self.value, result.value):
            yield _diff("the value", _pretty(self.value), _pretty(result.value))
        for name, expected in self.files_out.items():
            if problem := _file_mismatch(name, expected, result.files):
                yield problem


def read_cases(path: Path) -> list[Case]:
    if not (tables := read_toml(path, _Document).case):
        raise InvalidArgumentError(f"{path} has no cases. Begin each with a line [[case]].")
    return [_case(table, number, path) for number, table in enumerate(tables, 1)]


def _case(table: dict[str, Any], number: int, path: Path) -> Case:
    origin = f"case {number} in {path}"
    written = convert(table, _Written, origin)
    input = _json("input", written.input, written.input_json, origin)
    value = _json("value", written.value, written.value_json, origin)
    status, error = written.status, written.error
    if status is not None and status not in _STATUSES:
        hint = did_you_mean(status, _STATUSES) or f"The statuses are: {', '.join(_STATUSES)}."
        raise InvalidArgumentError(f'{origin} has the unknown status "{status}". {hint}')
    if error == "":
        raise InvalidArgumentError(f"{origin}: error is empty. Give a part of the error's text.")
    if status is None and error is None:
        status = Status.OK.value
    if (error and status == Status.OK) or (value is not UNSET and status != Status.OK):
        raise InvalidArgumentError(f"{origin} expects both a success and a failure. Keep one.")

    def content(name: str, given: str | dict[str, Any]) -> bytes:
        if not is_safe_name(name):
            raise InvalidArgumentError(f"{origin}: {name!r} cannot be the name of a tool's file.")
        if isinstance(given, str):
            return given.encode()
        if given.keys() != {"path"}:  # As from `data.csv = "..."`, which TOML reads as a table.
            raise InvalidArgumentError(
                f'{origin}: the file "{name}" must be text or {{ path = "..." }}. '
                "Put a name that has a dot in quotes."
            )
        return read_bytes(path.parent / convert(given, _OnDisk, origin).path.replace("\\", "/"))

    return Case(
        name=written.name or f"case {number}",
        input=None if input is UNSET else input,
        files={name: content(name, given) for name, given in written.files.items()},
        value=value,
        status=status,
        error=error,
        files_out={
            name: given if isinstance(given, bool) else content(name, given)
            for name, given in written.files_out.items()
        },
    )


def _json(key: str, given: Any, text: str | None, origin: str) -> Any:
    if text is not None and given is not UNSET:
        raise InvalidArgumentError(f"{origin} has both {key} and {key}_json. Keep one.")
    if text is None and given is UNSET:
        return UNSET
    try:
        # A date becomes its text.
        value = msgspec.to_builtins(given) if text is None else json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        key = key if text is None else f"{key}_json"
        raise InvalidArgumentError(f"{origin}: {key} is not valid JSON: {error}.") from None
    return value


def _is_same(expected: Any, actual: Any) -> bool:
    """As JSON has it: 1 is 1.0, but is not true."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(
            _is_same(item, actual[key]) for key, item in expected.items()
        )
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_is_same, expected, actual))
    return isinstance(expected, bool) == isinstance(actual, bool) and bool(expected == actual)


def _pretty(value: Any) -> list[str]:
    """Whole numbers lose their ".0", so that only real differences show."""
    plain = json.loads(json.dumps(value), parse_float=_without_fraction)
    return json.dumps(plain, indent=2, sort_keys=True, ensure_ascii=False).splitlines()


def _without_fraction(text: str) -> int | float:
    return int(float(text)) if text.endswith(".0") else float(text)


def _file_mismatch(name: str, expected: bytes | bool, files: dict[str, bytes]) -> str | None:
    if expected is False:
        return f"expected no file {name!r}, but the tool wrote it" if name in files else None
    if name not in files:
        return f"expected the file {name!r}, got {', '.join(map(repr, files)) or 'none'}"
    if expected is True or expected == (actual := files[name]):
        return None
    try:
        # Quoted, so that line endings and trailing spaces show.
        sides = [list(map(repr, each.decode().splitlines(True))) for each in (expected, actual)]
    except UnicodeDecodeError:
        return f"the file {name!r} differs: expected {len(expected):,} bytes, got {len(actual):,}"
    return _diff(f"the file {name!r}", *sides)


def _diff(subject: str, expected: list[str], actual: list[str]) -> str:
    lines = list(difflib.unified_diff(expected, actual, lineterm=""))[3:]
    if (more := len(lines) - _MAX_DIFF_LINES) > 0:
        lines[_MAX_DIFF_LINES:] = [f"... and {more:,} more lines"]
    return "\n".join([f"{subject} differs (- expected, + got):", *lines])
