"""The reply for a last expression: its JSON if that fits, and the text of a notebook's output."""

from __future__ import annotations

import sys
from itertools import islice

import json_values
from json_values import is_instance

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator
    from typing import Any

_MAX_PREVIEW = 8_000
# How many numbers or cells are converted at a time.
_BATCH = 20_000
_BATCH_BYTES = 1 << 19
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

    def _add_part(self, part: object) -> None:
        """Adds some of a container's members or items."""
        self._add(json_values.shown_text(part)[1:-1])
        self.data += b","

    def _write_members(self, members: dict[Any, Any], ancestors: tuple[int, ...]) -> None:
        if set(map(type, members)) not in ({str}, {int}):
            count, members = len(members), {json_values.key_text(k): v for k, v in members.items()}
            if len(members) < count:
                raise ValueError("two keys have the same text")
        self._add("{")
        pairs = iter(members.items())
        while part := dict(islice(pairs, _BATCH)):
            if _is_flat(part.values()):
                self._add_part(part)
                continue
            for key, item in part.items():
                self._add(json_values.shown_text(json_values.key_text(key)) + ":")
                self._write(item, ancestors)
                self.data += b","
        self._close("}")

    def _write_items(self, items: Any, ancestors: tuple[int, ...]) -> None:
        is_array = not isinstance(items, (list, tuple))
        if is_array and type(items).__name__ == "matrix":  # Its rows are matrices again.
            items = items.A
        width = items[:1].size if is_array else 1
        is_numeric = is_array and width <= _BATCH and items.dtype.kind in "biuf"
        self._add("[")
        for part in self._parts(items, width):
            if is_numeric or (not is_array and _is_flat(part)):
                self._add_part(part)
                continue
            for item in part:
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
        for part in self._parts(table, len(names)):
            self._add_part(part)
        self._close(brackets[1])

    def _parts(self, rows: Any, width: int) -> Iterator[Any]:
        """They start small and grow, since a single cell can hold a whole document."""
        by_position = rows.iloc if is_table(rows) else rows
        most = max(1, _BATCH // max(1, width))
        start, count = 0, min(most, 16)
        while start < len(rows):
            before = len(self.data)
            yield by_position[start : start + count]
            start += count
            if len(self.data) - before < _BATCH_BYTES:
                count = min(most, 4 * count)


def _is_flat(values: Collection[object]) -> bool:
    """Whether they are all scalars, with little text among them."""
    if (kinds := set(map(type, values))) <= _NUMBERS:
        return True
    texts = (each for each in values if type(each) is str)
    return kinds - _NUMBERS == {str} and sum(map(len, texts)) < _BATCH_BYTES
