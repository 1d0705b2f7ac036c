"""Python values as JSON, in which a list is a tag followed by its parts.

The app and the cell both run this file, so it imports nothing of ours. The app decodes what
untrusted code wrote: a tag picks from a fixed table, and no file format is parsed.
"""

import base64
import collections
import datetime as dt
import math
import operator
import re
import sys
import uuid
import zoneinfo
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import Path, PurePath
from typing import Any

_PLAIN = {str, int, float, bool, type(None)}
_COLLECTIONS: dict[str, Any] = {
    kind.__name__: kind for kind in (list, tuple, set, frozenset, collections.deque)
}
_TEXTS = {kind.__name__: kind for kind in (Decimal, complex, uuid.UUID)}
_PANDAS_TYPES = re.compile(r"(U?Int|Float)\d+|boolean|str|string|(period|interval)\[[\w\[\], -]+\]")
# A range takes a few bytes to send, and pandas may fill memory with its items.
_MAX_RANGES = 20_000_000


class TransferError(TypeError):
    """A value cannot pass between the app and the sandbox."""


def refusal(value: object) -> TransferError:
    return TransferError(
        f"a value of type {type(value).__name__} cannot pass between the sandbox and the app. "
        "Convert it to text, numbers, lists, dicts, bytes, an array, a DataFrame or a PIL image."
    )


class Encoder:
    """Gives up after about `limit` bytes. A subclass may take more types, in `other`."""

    def __init__(self, limit: float = math.inf) -> None:
        self._room = limit

    def other(self, value: Any) -> Any:
        raise refusal(value)

    def encode(self, value: object) -> Any:
        try:
            return self._node(value)
        except RecursionError:
            raise TransferError("the value contains itself, or is nested too deeply.") from None

    def _node(self, value: Any) -> Any:
        self._spend(len(value) if isinstance(value, str) else 8)
        if type(value) in _PLAIN:
            return value
        if _is(value, "smolagents", "AgentType"):
            value = value.to_raw()
        if _is(value, "numpy", "generic") and not isinstance(value, str):
            return ["scalar", self._array(_np().asarray(value))]
        if isinstance(value, str | int | float):
            return value
        if isinstance(value, bytes):
            return ["bytes", self._base64(value)]
        if _is(value, "numpy", "ndarray"):
            return self._array(value)
        tag, *parts = self._from_library(value) or _from_standard(value) or self.other(value)
        return [tag, *map(self._node, parts)]

    def _from_library(self, value: Any) -> list[Any] | None:
        if type(value) in (list, tuple, dict):  # The commonest, so spare them the other checks.
            return None
        if _is(value, "PIL.Image", "Image"):
            self._spend(value.width * value.height)
            palette = value.palette and (value.palette.mode, value.getpalette(None))
            transparency = value.info.get("transparency")
            return ["image", value.mode, value.size, value.tobytes(), palette, transparency]
        return _from_pandas(value) if "pandas" in sys.modules else None

    def _array(self, array: Any) -> list[Any]:
        kind = array.dtype.kind
        if type(array) is not _np().ndarray:  # Such as one with a mask.
            raise refusal(array)
        if kind == "O":
            return ["objects", self._node(array.shape), *map(self._node, array.flat)]
        if kind not in "biufcmMSU":
            raise refusal(array.dtype)
        return ["array", array.dtype.str, self._node(array.shape), self._base64(array)]

    def _base64(self, data: Any) -> str:
        is_array = hasattr(data, "nbytes")
        self._spend(data.nbytes if is_array else len(data))
        return base64.b64encode(data.tobytes() if is_array else data).decode()

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise TransferError("the value is too large.")


def _is(value: object, module: str, name: str) -> bool:
    """Without importing the module: until it is, no such value exists."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _from_standard(value: Any) -> list[Any] | None:
    match value:
        case bytearray():
            return ["bytearray", bytes(value)]
        case dict():
            special = type(value) in (collections.Counter, collections.OrderedDict)
            items = (part for item in value.items() for part in item)
            return [type(value).__name__ if special else "dict", *items]
        case range():
            return ["range", value.start, value.stop, value.step]
        case dt.datetime() | dt.time():
            tag = "time" if isinstance(value, dt.time) else "datetime"
            return [tag, value.replace(tzinfo=None).isoformat(), _zone(value), value.fold]
        case dt.date():
            return ["date", value.isoformat()]
        case dt.timedelta():
            return ["timedelta", value.days, value.seconds, value.microseconds]
        case PurePath():
            return ["Path", str(value)]
        case Fraction():  # As text, an exponent could keep the app busy for ever.
            return ["Fraction", value.numerator, value.denominator]
    for tag, kind in _COLLECTIONS.items():
        if isinstance(value, kind):
            return [tag, *value]
    for tag, kind in _TEXTS.items():
        if isinstance(value, kind):
            return [tag, str(value)]
    return None


def _zone(moment: Any) -> object:
    """The name of its time zone, or else its offset."""
    zone = moment.tzinfo
    return getattr(zone, "key", None) or getattr(zone, "zone", None) or moment.utcoffset()


def _from_pandas(value: Any) -> list[Any] | None:
    pd = sys.modules["pandas"]
    if value is pd.NA or value is pd.NaT:
        return ["NA" if value is pd.NA else "NaT"]
    match value:
        case pd.DataFrame():
            return ["DataFrame", value.index, value.columns, *(c.array for _, c in value.items())]
        case pd.Series():
            return ["Series", value.array, value.index, value.name]
        case pd.RangeIndex():
            return ["Index", range(value.start, value.stop, value.step), value.name, None]
        case pd.MultiIndex():
            return ["MultiIndex", *map(value.get_level_values, range(value.nlevels))]
        case pd.Index():
            is_timed = isinstance(value, pd.DatetimeIndex | pd.TimedeltaIndex)
            return ["Index", value.array, value.name, value.freqstr if is_timed else None]
        case pd.Categorical():
            return ["Categorical", value.codes, value.categories, value.ordered]
        case pd.Timestamp():
            return ["Timestamp", value.asm8, _zone(value)]
        case pd.Timedelta():
            return ["Timedelta", value.asm8]
        case pd.Period():
            return ["Period", value.ordinal, value.freqstr]
        case pd.Interval():
            return ["Interval", value.left, value.right, value.closed]
        case pd.api.extensions.ExtensionArray():
            return _from_column(pd, value)
    return None


def _from_column(pd: Any, column: Any) -> list[Any]:
    if _PANDAS_TYPES.fullmatch(str(column.dtype)):
        return ["column", str(column.dtype), *column.tolist()]
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        zone = _zone(pd.Timestamp(0, tz=column.tz))
        if isinstance(zone, dt.timedelta) and column.tz.utcoffset(None) is None:
            raise refusal(column.tz)  # It has no name, and its offset varies.
        return ["zoned", column.tz_convert(None).to_numpy(), zone]
    plain = (pd.arrays.NumpyExtensionArray, pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray)
    if not isinstance(column, plain):
        raise refusal(column.dtype)
    return ["plain", _np().asarray(column)]


def decode(node: Any, record: Callable[..., object]) -> Any:
    """`record` builds what a subclass of `Encoder` has tagged with that word."""
    room = _MAX_RANGES

    def bounded_range(*ends: int) -> range:
        nonlocal room
        if (room := room - len(range(*ends))) < 0:
            raise TransferError(f"the value has ranges or indexes of over {_MAX_RANGES:,} items.")
        return range(*ends)

    builders = _BUILDERS | {"record": record, "range": bounded_range}

    def build(node: Any) -> Any:
        return builders[node[0]](*map(build, node[1:])) if isinstance(node, list) else node

    try:
        return build(node)
    except TransferError:
        raise
    except ModuleNotFoundError as error:
        raise TransferError(
            f"the value needs {error.name}, which the side that receives it lacks. Install that "
            "in both the app and the sandbox, or convert the value to lists and dicts."
        ) from None
    except Exception as error:
        raise TransferError(f"the value cannot be rebuilt: {error!r:.200}.") from None


def _np() -> Any:
    return import_module("numpy")


def _pd() -> Any:
    return import_module("pandas")


def _dict(*parts: Any) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _tzinfo(zone: Any) -> dt.tzinfo | None:
    if zone is None:
        return None
    return zoneinfo.ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)


def _array(dtype: str, shape: tuple[int, ...], data: str) -> Any:
    if not re.fullmatch(r"[<>|][biufcmMSU]\d+(\[\w+\])?", dtype):
        raise ValueError(dtype)
    return _np().frombuffer(bytearray(base64.b64decode(data)), dtype).reshape(shape)


def _image(mode: str, size: tuple[int, int], data: bytes, palette: Any, transparency: Any) -> Any:
    if max(*size, size[0] * size[1]) > 8 * len(data):  # Pillow allocates before it checks.
        raise ValueError(size)
    image = import_module("PIL.Image").frombytes(mode, size, data)
    if palette:
        image.putpalette(palette[1], palette[0])
    if transparency is not None:
        image.info["transparency"] = transparency
    return image


def _column(dtype: str, *items: object) -> Any:
    if not _PANDAS_TYPES.fullmatch(dtype):
        raise ValueError(dtype)
    return _pd().Series(list(items), dtype=dtype).array


def _dtype(column: Any) -> Any:
    """Left to itself, pandas would guess a new type for a column of objects."""
    return object if str(getattr(column, "dtype", "")) == "object" else None


def _index(column: Any, name: object, frequency: str | None) -> Any:
    index = _pd().Index(column, dtype=_dtype(column), name=name, tupleize_cols=False)
    if frequency:
        index.freq = frequency
    return index


def _series(column: Any, index: Any = None, name: object = None) -> Any:
    return _pd().Series(column, index, _dtype(column), name)


def _frame(index: Any, names: Any, *columns: Any) -> Any:
    frame = _pd().DataFrame(dict(enumerate(map(_series, columns))) if columns else None)
    return (frame.set_axis(index) if columns else frame.reindex(index)).set_axis(names, axis=1)


def _zoned(utc: Any, zone: object) -> Any:
    return utc if zone is None else utc.tz_localize("UTC").tz_convert(_tzinfo(zone))


_BUILDERS: dict[str, Callable[..., Any]] = {
    **{tag: lambda *items, kind=kind: kind(items) for tag, kind in _COLLECTIONS.items()},
    **_TEXTS,
    "Fraction": lambda above, below: Fraction(operator.index(above), operator.index(below)),
    "dict": _dict,
    "Counter": lambda *parts: collections.Counter(_dict(*parts)),
    "OrderedDict": lambda *parts: collections.OrderedDict(_dict(*parts)),
    "bytes": base64.b64decode,
    "bytearray": lambda data: bytearray(memoryview(data)),
    "Path": Path,
    "date": dt.date.fromisoformat,
    "time": lambda text, zone, fold: dt.time.fromisoformat(text).replace(
        tzinfo=_tzinfo(zone), fold=fold
    ),
    "datetime": lambda text, zone, fold: dt.datetime.fromisoformat(text).replace(
        tzinfo=_tzinfo(zone), fold=fold
    ),
    "timedelta": dt.timedelta,
    "image": _image,
    "array": _array,
    "objects": lambda shape, *items: _np().fromiter(items, object, len(items)).reshape(shape),
    "scalar": lambda array: array[()],
    "NA": lambda: _pd().NA,
    "NaT": lambda: _pd().NaT,
    "Timestamp": lambda moment, zone: _zoned(_pd().Timestamp(moment), zone),
    "Timedelta": lambda span: _pd().Timedelta(span),
    "Period": lambda ordinal, frequency: _pd().Period(ordinal=ordinal, freq=frequency),
    "Interval": lambda left, right, closed: _pd().Interval(left, right, closed),
    "Categorical": lambda codes, names, order: _pd().Categorical.from_codes(codes, names, order),
    "column": _column,
    "plain": lambda array: _series(array).array,
    "zoned": lambda utc, zone: _zoned(_pd().array(utc), zone),
    "Index": _index,
    "MultiIndex": lambda *levels: _pd().MultiIndex.from_arrays(levels),
    "Series": _series,
    "DataFrame": _frame,
}
