"""The reply for a last expression: its JSON if that fits, and the text of a notebook's output."""

from __future__ import annotations

import sys

import json_values
from json_values import is_instance

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_PREVIEW = 8_000
# How many numbers or cells are converted at a time.
_BATCH = 20_000
_MAX_COLUMNS = 40
_NUMBERS = {int, float, bool, type(None)}


class _TooLarge(Exception):
    pass


def reply(
    value: object, limit: int, shown_as: str = "", stand_in: bytes = b""
) -> tuple[str, bytes]:
    """A kind and a body. A value over `limit` bytes is cut, or else replaced by `stand_in`."""
    writer, preview = _Writer(limit), f"[shown as {shown_as}]" if shown_as else ""
    is_whole = writer.fill(value)
    is_short = is_whole and len(writer.data) < 10 * _MAX_PREVIEW
    is_json = type(value) in (*_NUMBERS, str, list, dict) and not writer.has_table
    if not preview and (_abridges_itself(value) or (is_short and not is_json)):
        try:  # noqa: SIM105
            preview = table_text(value) if is_table(value) else repr(value)
        except Exception:  # Its JSON will do.
            pass
    if is_whole and not preview:
        return "value", bytes(writer.data)
    preview = _shorten(preview) or writer.data[:_MAX_PREVIEW].decode(errors="ignore") + " [...]"
    header = json_values.encode({"preview": preview, "cut": not (is_whole or stand_in)})
    return "shown", header + b"\n" + (writer.data if is_whole else stand_in)


def is_table(value: object) -> bool:
    return is_instance(value, "pandas", "DataFrame", "Series")


def table_text(table: Any) -> str:
    """Unless told otherwise, pandas would drop columns to fit a terminal."""
    pandas = sys.modules["pandas"]
    columns = pandas.get_option("display.max_columns")
    columns = _MAX_COLUMNS if columns == 0 else columns
    with pandas.option_context("display.max_columns", columns, "display.expand_frame_repr", False):
        return repr(table)


def _abridges_itself(value: object) -> bool:
    return is_table(value) or is_instance(value, "numpy", "ndarray")


def _shorten(text: str) -> str:
    half = _MAX_PREVIEW // 2
    return text if len(text) <= _MAX_PREVIEW else f"{text[:half]}\n[...]\n{text[-half:]}"


class _Writer:
    """Makes a value's JSON a part at a time, and stops as soon as it passes the limit."""

    def __init__(self, limit: int) -> None:
        self.data = bytearray()
        self.has_table = False
        self._limit = limit

    def fill(self, value: object) -> bool:
        """Whether it fits. It never consumes an iterator, and falls back on the value's `repr`."""
        digits = sys.get_int_max_str_digits()
        sys.set_int_max_str_digits(0)
        try:
            try:
                self._write(value)
            except (_TooLarge, MemoryError):
                raise
            except Exception:  # A cycle is a RecursionError.
                self.data.clear()
                self._write(repr(value))
        except (_TooLarge, MemoryError):
            return False
        finally:
            sys.set_int_max_str_digits(digits)
        return True

    def _add(self, text: str) -> None:
        self.data += json_values.utf8(text)
        if len(self.data) > self._limit:
            raise _TooLarge

    def _write(self, value: Any, ancestors: tuple[int, ...] = ()) -> None:
        if isinstance(value, (str, bytes, bytearray)) and len(value) > self._limit:
            self._add(repr(value[:_MAX_PREVIEW]))
            raise _TooLarge
        if value is None or isinstance(value, (str, int, float)):
            return self._add(json_values.shown_text(value))
        if id(value) in ancestors:
            raise ValueError("a cycle")
        ancestors += (id(value),)
        if isinstance(value, dict):
            self._write_members(value, ancestors)
        elif is_table(value):
            self._write_table(value)
        elif isinstance(value, (list, tuple)) or (_abridges_itself(value) and value.ndim):
            self._write_items(value, ancestors)
        else:
            self._write(json_values.convert_without_consuming(value), ancestors)
        return None

    def _close(self, bracket: str) -> None:
        """Every member or item is written with a comma after it."""
        if self.data.endswith(b","):
            self.data.pop()
        self._add(bracket)

    def _write_members(self, members: dict[Any, Any], ancestors: tuple[int, ...]) -> None:
        keys = None if set(map(type, members)) in ({str}, {int}) else set[str]()
        self._add("{")
        for key, item in members.items():
            key = key if type(key) is str else json_values.key_text(key)
            if keys is not None:
                if key in keys:
                    raise ValueError("two keys have the same text")
                keys.add(key)
            self._add(json_values.shown_text(key) + ":")
            self._write(item, ancestors)
            self.data += b","
        self._close("}")

    def _write_items(self, items: Any, ancestors: tuple[int, ...]) -> None:
        is_array = not isinstance(items, (list, tuple))
        if is_array and type(items).__name__ == "matrix":  # Its rows are matrices again.
            items = items.A
        width = items[:1].size if is_array else 1
        self._add("[")
        for batch in _batches(items, width):
            if width <= _BATCH if is_array else _NUMBERS.issuperset(map(type, batch)):
                self._add(json_values.shown_text(batch)[1:-1])
                self.data += b","
                continue
            for item in batch:
                self._write(item, ancestors)
                self.data += b","
        self._close("]")

    def _write_table(self, table: Any) -> None:
        self.has_table = True
        names = table.columns if table.ndim == 2 else ()
        # Each cell takes at least its column's name in quotes, a colon, a digit and a comma.
        if len(table) * max(2, sum(len(str(name)) + 5 for name in names)) > self._limit:
            self._add(table_text(table))
            raise _TooLarge
        table = json_values.checked_table(table)
        brackets = json_values.shown_text(table.iloc[:0])
        self._add(brackets[0])
        for batch in _batches(table, len(names)):
            self._add(json_values.shown_text(batch)[1:-1])
            self.data += b","
        self._close(brackets[1])


def _batches(rows: Any, width: int) -> Iterator[Any]:
    count, by_position = max(1, _BATCH // max(1, width)), rows.iloc if is_table(rows) else rows
    return (by_position[start : start + count] for start in range(0, len(rows), count))
