"""Checks for the names, numbers and lists that users pass in."""

from collections.abc import Iterable, Mapping
from typing import Any

from ..._shared.errors import InvalidArgumentError


def check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip() or not name.isprintable():
        raise InvalidArgumentError(f"the name of {kind} must be one line of text, not {name!r}.")


def check_number(
    name: str, value: Any, kind: type[float], minimum: float, maximum: float = float("inf")
) -> None:
    """Raise unless `value` is None, or a number of this kind within the bounds."""
    if value is None:
        return
    if (
        not (type(value) is not bool and isinstance(value, (int, kind)))
        or not minimum <= value <= maximum
    ):
        what = "a whole number" if kind is int else "a number"
        bounds = (
            f"of at least {minimum:,}"
            if maximum == float("inf")
            else f"from {minimum} to {maximum}"
        )
        raise InvalidArgumentError(f"{name} must be {what} {bounds}, not {value!r}.")


def as_list(name: str, given: Any) -> tuple[Any, ...]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InvalidArgumentError(f"{name} must be a list, not {given!r}.")
    return tuple(given)


def as_list_of(name: str, given: Any, kind: Any, what: str) -> tuple[Any, ...]:
    items = as_list(name, given)
    for item in items:
        if not isinstance(item, kind):
            raise InvalidArgumentError(f"{name} must hold {what}, not {item!r}.")
    return items
