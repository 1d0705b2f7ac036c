"""The limits of one call. The caller's override the tool's, which override the defaults."""

from dataclasses import dataclass
from typing import Any

from toolcell import InvalidArgumentError
from toolcell._shared.limits import PARSERS
from toolcell._shared.units import format_size, parse_duration, parse_size
from toolcell.v1 import toolcell_pb2 as pb

from ..config.settings import MIB, Settings

# Below these, not even an empty tool can start.
MINIMUMS = {"memory": 8 * MIB, "scratch": 64 << 10}
MAX_DESCRIPTION = 65_536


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


def resolve_limits(
    settings: Settings,
    *overrides: pb.Limits,
    tool: pb.Limits | None = None,
    background: bool = False,
) -> CallLimits:
    """A `tool` may have the times of a background call. Any other call of it gets the ceiling."""
    values: dict[str, Any] = {name: getattr(settings, name) for name in PARSERS}
    for field, value in tool.ListFields() if tool else ():
        _check(settings, field.name, value, background=True)
        values[field.name] = min(value, _ceiling(settings, field.name, background)[0])
    for override in overrides:
        for field, value in override.ListFields():
            _check(settings, field.name, value, background)
            values[field.name] = value
    if values["cpu"] is None:
        # Asking for more wall time should not run into a CPU limit that nobody chose.
        most, _ = _ceiling(settings, "cpu", background)
        values["cpu"] = min(max(values["timeout"], settings.timeout), most)
    return CallLimits(**values)


def background_hint(settings: Settings, tool: pb.Limits, given: CallLimits) -> str:
    """For a call that ran out of time, if the ceiling gave it less than its tool asks for."""
    for name in ("timeout", "cpu"):
        if getattr(tool, name) > getattr(given, name) == getattr(settings, f"max_{name}"):
            own = describe(name, getattr(tool, name))
            return f" That is max_{name}. Submit the call to the background to give it its {own}."
    return ""


def _ceiling(settings: Settings, name: str, background: bool) -> tuple[float, str]:
    """Also returns the setting that it comes from."""
    usual = getattr(settings, f"max_{name}")
    if background and name in ("timeout", "cpu") and settings.max_background_timeout >= usual:
        return settings.max_background_timeout, "max_background_timeout"
    return usual, f"max_{name}"


def _check(settings: Settings, name: str, value: float, background: bool) -> None:
    PARSERS[name](f"the limit {name}", value)
    ceiling, setting = _ceiling(settings, name, background)
    if value > ceiling:
        highest, _ = _ceiling(settings, name, background=True)
        hint = f" A call that you submit to the background may have {describe(name, highest)}."
        raise InvalidArgumentError(
            f"the limit {name} of {describe(name, value)} is above this server's ceiling of "
            f"{describe(name, ceiling)}. Ask for less, or have the operator raise {setting}."
            + hint
            * (highest > ceiling)
        )
    if value < MINIMUMS.get(name, 0):
        minimum = describe(name, MINIMUMS[name])
        raise InvalidArgumentError(
            f"the limit {name} of {describe(name, value)} is too small: the least is {minimum}. "
            'A bare number is bytes; write "128MiB" for mebibytes.'
        )


def check_size(what: str, size: int, setting: str, limit: int) -> None:
    if size > limit:
        raise InvalidArgumentError(
            f"{what} is {size:,} bytes, over the limit of {format_size(limit)}. "
            f"Send less, or have the operator raise {setting}."
        )
