"""Sizes, durations and counts, as people write them."""

import math
import re

from .errors import InvalidArgumentError

NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?|\.[0-9]{1,20}"
_QUANTITY = re.compile(rf"({NUMBER})\s*([a-z]*)")
SIZE_UNITS = {"": 1, "b": 1, "bytes": 1}
for _power, _prefix in enumerate("kmgt", 1):
    SIZE_UNITS |= {_prefix + "b": 1000**_power}
    SIZE_UNITS |= dict.fromkeys((_prefix, _prefix + "i", _prefix + "ib"), 1024**_power)
# In milliseconds.
TIME_UNITS = {"": 1000, "ms": 1, "s": 1000, "m": 60_000, "min": 60_000, "h": 3_600_000}
TIME_UNITS["d"] = 24 * TIME_UNITS["h"]
MAX_QUANTITY = 2**62


def _parse(value: object, units: dict[str, int]) -> float:
    """Parse to the base unit.

    Integer arithmetic is used, because with floats "1.001kB" would be 1000 bytes.
    """
    if isinstance(value, str):
        match = _QUANTITY.fullmatch(value.strip().lower())
        if not match or match[2] not in units:
            return math.nan
        whole, _, fraction = match[1].partition(".")
        amount = int(whole + fraction) * units[match[2]]
        divisor: int = 10 ** len(fraction) * units[""]
        return amount / divisor if amount % divisor else amount // divisor
    return value if isinstance(value, int | float) and not isinstance(value, bool) else math.nan


def _refuse(name: str, value: object, wanted: str) -> InvalidArgumentError:
    try:
        shown = repr(value)[:100]
    except ValueError:  # Python prints no integer of thousands of digits.
        shown = "a number that long"
    return InvalidArgumentError(f"{name} must be {wanted}, not {shown}.")


def parse_size(name: str, value: object) -> int:
    size = _parse(value, SIZE_UNITS)
    if not 0 < size < math.inf:
        raise _refuse(name, value, 'a number of bytes above 0, or a size such as "128MiB"')
    if not 1 <= size <= MAX_QUANTITY:
        raise _refuse(name, value, f"between 1 and {MAX_QUANTITY:,} bytes")
    return int(size)


def parse_duration(name: str, value: object) -> float:
    seconds = _parse(value, TIME_UNITS)
    if not 0 < seconds < math.inf:
        raise _refuse(name, value, 'a number of seconds above 0, or a time such as "500ms"')
    if seconds > MAX_QUANTITY:
        raise _refuse(name, value, f"between 0 and {MAX_QUANTITY:,} seconds")
    return float(seconds)


def parse_wait(name: str, value: object) -> float:
    seconds = _parse(value, TIME_UNITS)
    if not seconds >= 0:
        raise _refuse(name, value, 'a number of seconds, 0 or more, or a time such as "500ms"')
    return float(min(seconds, MAX_QUANTITY))


def parse_version(value: object) -> int:
    version = _parse(value, {"": 1})
    if not 1 <= version < 1 << 31 or version != int(version):
        raise _refuse("version", value, "the number of one of the tool's versions, from 1")
    return int(version)


def parse_count(name: str, value: object, most: int = MAX_QUANTITY) -> int:
    count = _parse(value, {"": 1})
    if not 1 <= count <= MAX_QUANTITY or count != int(count):
        raise _refuse(name, value, "a whole number above 0")
    if count > most:
        raise _refuse(name, value, f"at most {most:,}")
    return int(count)


def format_size(size: float) -> str:
    for unit, factor in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if size >= factor:
            amount = size / factor
            return f"{amount:.4g} {unit}" if amount < 1000 else f"{amount:.0f} {unit}"
    return f"{size:.0f} bytes"
