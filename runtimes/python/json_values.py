"""Reads a tool's input, and turns what it returns into the JSON that a person would expect."""

from __future__ import annotations

import gc
import json
import sys
from _json import encode_basestring, make_encoder

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_LARGE = 100_000
# What is left of a key that was a number, a boolean or None, without the characters of numbers.
_CONVERTED_KEYS = (b'"":', b'"e":', b'"true":', b'"false":', b'"null":')
_INFINITIES = (float("inf"), float("-inf"))
_scan = json.JSONDecoder().scan_once  # type: ignore[attr-defined]


class ResultError(Exception):
    """The returned value has no JSON form."""


def decode(data: bytes) -> Any:
    """`data` must be valid JSON."""
    # Looking for cycles among the new objects, again and again, would take as long as making them.
    gc.disable()
    try:
        return _scan(data.decode().lstrip(), 0)[0]
    finally:
        if len(data) > _LARGE:
            gc.freeze()
        gc.enable()


def encode(value: object) -> bytes:
    try:
        try:
            data = utf8(_text(value))
        except (ValueError, TypeError):
            # NaN, an odd key, an iterator or a cycle: only these pay for a walk in Python.
            return utf8(_text(_plain(value, set(), _convert)))
        # The encoder writes the keys 1 and "1" alike, and a reader would keep only one of them.
        letters = data.translate(None, b"0123456789.+-")
        for key in _CONVERTED_KEYS:
            if key in letters:
                json.loads(data, object_pairs_hook=lambda pairs: len(_object(pairs)), parse_int=len)
                break
        return data
    except RecursionError:
        raise ResultError("the result is nested too deep for JSON") from None


def _text(value: object) -> str:
    """`json.dumps`, compact and without NaN, less the layers of Python around its C encoder."""
    encoder = make_encoder(
        {}, _convert_repeatable, encode_basestring, None, ":", ",", False, False, False
    )
    return "".join(encoder(value, 0))


def _object(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        from collections import Counter

        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ResultError(
            f"the result has the key {key!r} twice in one object. Make its keys differ, "
            "or return a list of pairs."
        )
    return members


def _check_labels(labels: Any, what: str, advice: str) -> None:
    if not labels.is_unique:
        label = labels[labels.duplicated()].tolist()[0]
        raise ResultError(f"the result has the {what} {label!r} twice. {advice}")


def shown_text(value: Any) -> str:
    """The JSON of a scalar, a flat container, or a slice of a table or a numeric array."""
    if type(value) is str:
        return encode_basestring(value)
    if is_instance(value, "pandas", "DataFrame"):
        return _rows_text(value)
    if is_instance(value, "numpy", "ndarray") and value.dtype.kind in "biuf":
        value = _from_numpy(value)
    if type(value) in (list, dict):
        try:
            return _text(value)
        except ValueError:  # It has a NaN.
            pass
    return _text(_plain(value, set(), convert_without_consuming))


def _rows_text(frame: Any) -> str:
    """Works by column, which is several times as fast as making a dict of each row."""
    columns, keys = [], []
    for name, column in frame.items():
        keys.append(encode_basestring(key_text(name)).replace("%", "%%") + ":%s")
        cells = column.tolist()
        if cells and set(map(type, cells)) <= {int, float, bool}:
            columns.append(shown_text(cells)[1:-1].split(","))
        else:
            columns.append(list(map(_cell_text, cells)))
    _object([(key, None) for key in keys])
    row = "{" + ",".join(keys) + "}"
    rows = zip(*columns, strict=True) if columns else [()] * len(frame)
    return "[" + ",".join(map(row.__mod__, rows)) + "]"


def _cell_text(cell: Any) -> str:
    if type(cell) is str:
        return encode_basestring(cell)
    if type(cell).__name__ == "Timestamp":
        return f'"{cell.isoformat()}"'
    return _text(_plain(cell, set(), convert_without_consuming))


def utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _plain(value: object, ancestors: set[int], convert: Callable[[Any], Any]) -> object:
    if isinstance(value, float):
        return None if value != value or value in _INFINITIES else value
    if value is None or isinstance(value, (str, int)):
        return value
    if id(value) in ancestors:
        raise ResultError(f"the result has a cycle: a {type(value).__name__} contains itself")
    ancestors.add(id(value))
    plain: object
    if isinstance(value, dict):
        plain = _object(
            [(key_text(k), _plain(item, ancestors, convert)) for k, item in value.items()]
        )
    elif isinstance(value, (list, tuple)):
        plain = [_plain(item, ancestors, convert) for item in value]
    else:
        plain = _plain(convert(value), ancestors, convert)
    ancestors.remove(id(value))
    return plain


def key_text(key: object) -> str:
    plain = _plain(key, set(), _convert)
    return plain if isinstance(plain, str) else _text(plain)


def is_instance(value: object, module: str, *classes: str) -> bool:
    """`isinstance` without the import: a module that is not loaded has no instances."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def _convert_repeatable(value: object) -> Any:
    """The fast pass may have to start again, so it must not use up an iterator."""
    if hasattr(value, "__next__"):
        raise TypeError
    return _convert(value)


def convert_without_consuming(value: object) -> Any:
    listable = is_instance(value, "collections.abc", "MappingView") or is_instance(
        value, "collections", "deque"
    )
    return _convert(value, iterate=listable)


def _convert(value: Any, iterate: bool = True) -> Any:
    """Take one step from a value that `json` does not know towards one that it does."""
    if isinstance(value, (set, frozenset)):
        try:
            return sorted(value)
        except TypeError:
            return list(value)
    if isinstance(value, (bytes, bytearray)):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ResultError(
                "the result holds bytes that are not UTF-8. Write them to a file, "
                "or encode them with base64."
            ) from None
    if is_instance(value, "pandas", "DataFrame"):
        return checked_table(value).to_dict("records")
    if is_instance(value, "pandas", "Series"):
        return value.tolist() if _is_unlabelled(value.index) else checked_table(value).to_dict()
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if is_instance(value, "numpy", "ndarray", "generic"):
        return _from_numpy(value)
    if is_instance(value, "datetime", "date", "time"):
        return value.isoformat()
    if is_instance(value, "datetime", "timedelta"):
        return value.total_seconds()
    if is_instance(value, "decimal", "Decimal"):
        return _from_decimal(value)
    if is_instance(value, "fractions", "Fraction"):
        return float(value)
    if is_instance(value, "enum", "Enum"):
        return value.value
    if is_instance(value, "uuid", "UUID") or is_instance(value, "pathlib", "PurePath"):
        return str(value)
    if is_instance(value, "pandas", "Period", "Interval"):
        return str(value)
    if callable(value):
        name = getattr(value, "__name__", type(value).__name__)
        raise ResultError(f"the result holds a function or class ({name}), which has no JSON form")
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if is_instance(value, "collections.abc", "Mapping"):
        return _object(list(value.items()))
    if iterate and hasattr(value, "__iter__"):
        return list(value)
    raise ResultError(
        f"the result holds an object of type {type(value).__name__}, which has no JSON form. "
        "Return a dict, list, string, number, bool or None."
    )


def _is_unlabelled(index: Any) -> Any:
    return index.names == [None] and is_instance(index, "pandas", "RangeIndex")


def checked_table(frame: Any) -> Any:
    """With unique labels. A DataFrame's index becomes a column, unless it is row numbers."""
    if frame.ndim == 1:
        _check_labels(frame.index, "label", "Return `series.reset_index()` or `series.tolist()`.")
        return frame
    numbered = frame.index.names == [None] and frame.index.dtype.kind == "i"
    advice = "Rename one of them."
    _check_labels(frame.columns, "column", advice)
    if not numbered:
        levels = [
            level
            for level, name in enumerate(frame.index.names)
            if name not in frame.columns or not _repeats_index(frame, level, name)
        ]
        frame = frame.reset_index(levels, allow_duplicates=True) if levels else frame
        _check_labels(frame.columns, "index and column", advice)
    return frame


def _repeats_index(frame: Any, level: int, column: object) -> Any:
    return frame.index.get_level_values(level).equals(sys.modules["pandas"].Index(frame[column]))


def _from_numpy(value: Any) -> Any:
    if value.dtype.kind in "mM" and value.dtype.name.endswith("[ns]"):
        # At nanosecond precision, `tolist` gives bare integers.
        return value.astype(value.dtype.name.replace("[ns]", "[us]")).tolist()
    if value.dtype.kind == "f" and value.dtype.itemsize != 8:
        # Through text, so that float32(0.1) is 0.1 and not 0.10000000149.
        return value.astype(str).astype(float).tolist()
    return value.tolist()


def _from_decimal(value: Any) -> Any:
    """A number where a reader's double keeps every digit, and a string otherwise."""
    if not value.is_finite():
        return None
    if value.as_tuple().exponent >= 0:
        return int(value)
    return float(value) if type(value)(repr(float(value))) == value else str(value)
