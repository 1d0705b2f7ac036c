"""The limits that a caller or a tool may set."""

from collections.abc import Callable
from dataclasses import dataclass

from ..v1 import toolcell_pb2 as pb
from .errors import InvalidArgumentError
from .units import parse_count, parse_duration, parse_size

PARSERS: dict[str, Callable[[str, object], float]] = {
    "timeout": parse_duration,
    "cpu": parse_duration,
    "memory": parse_size,
    "processes": parse_count,
    "scratch": parse_size,
    "logs": parse_size,
    "result": parse_size,
    "files_out": parse_size,
}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits for a call. One that is left out is the server's default.

    A time is seconds or text such as "500ms". A size is bytes or text such as "128MiB". Both
    are kept as numbers.
    """

    timeout: float | str | None = None
    cpu: float | str | None = None
    memory: int | str | None = None
    processes: int | None = None
    scratch: int | str | None = None
    logs: int | str | None = None
    result: int | str | None = None
    files_out: int | str | None = None

    def __post_init__(self) -> None:
        for name, parse in PARSERS.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, parse(name, value))


def limits_to_proto(limits: Limits | None) -> pb.Limits | None:
    if limits is not None and not isinstance(limits, Limits):
        raise InvalidArgumentError(
            f"limits must be a toolcell.Limits, not {type(limits).__name__}."
        )
    return None if limits is None else pb.Limits(**vars(limits))


def limits_from_proto(message: pb.Limits) -> Limits:
    return Limits(**{field.name: value for field, value in message.ListFields()})
