"""The limits of one call. The caller's override the tool's, which override the defaults."""

from dataclasses import dataclass
from typing import Any

from toolcell import InvalidArgumentError
from toolcell._shared.limits import PARSERS
from toolcell._shared.units import format_size, parse_duration, parse_size
from toolcell.v1 import toolcell_pb2 as pb

from ..config.settings import MIB, Settings

# Below these, not even an empty tool can start.
_MINIMUMS = {"memory": 8 * MIB, "scratch": 64 << 10}


@dataclass(frozen=True, slots=True)
class CallLimits:
    timeout: float
    cpu: float
    memory: int
    processes: int
    scratch: int
    logs: int
    result: int
    files_out: int


def describe(name: str, value: float) -> str:
    if PARSERS[name] is parse_size:
        return format_size(value)
    return f"{value:g} s" if PARSERS[name] is parse_duration else f"{value:g}"


def resolve_limits(settings: Settings, *overrides: pb.Limits) -> CallLimits:
    values: dict[str, Any] = {name: getattr(settings, name) for name in PARSERS}
    for override in overrides:
        for field, value in override.ListFields():
            values[field.name] = _checked(settings, field.name, value)
    if values["cpu"] is None:
        # Asking for more wall time should not run into a CPU limit that nobody chose.
        values["cpu"] = min(max(values["timeout"], settings.timeout), settings.max_cpu)
    return CallLimits(**values)


def _checked(settings: Settings, name: str, value: float) -> float:
    PARSERS[name](f"the limit {name}", value)
    ceiling = getattr(settings, f"max_{name}")
    if value > ceiling:
        raise InvalidArgumentError(
            f"the limit {name} of {describe(name, value)} is above this server's ceiling of "
            f"{describe(name, ceiling)}. Ask for less, or have the operator raise max_{name}."
        )
    if value < _MINIMUMS.get(name, 0):
        minimum = describe(name, _MINIMUMS[name])
        raise InvalidArgumentError(
            f"the limit {name} of {describe(name, value)} is too small: the least is {minimum}. "
            'A bare number is bytes; write "128MiB" for mebibytes.'
        )
    return value


def check_size(what: str, size: int, setting: str, limit: int) -> None:
    if size > limit:
        raise InvalidArgumentError(
            f"{what} is {size:,} bytes, over the limit of {format_size(limit)}. "
            f"Send less, or have the operator raise {setting}."
        )
