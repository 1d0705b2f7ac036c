"""How a model should answer."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any

from ..._shared.errors import InvalidArgumentError
from ..._shared.suggestions import unknown
from .validation import check_number


@dataclass(frozen=True, kw_only=True)
class Options:
    """Sampling options.

    The provider's default applies to any left out. `extra` is added to the request.
    """

    temperature: float | None = None
    max_tokens: int | None = None
    top_p: float | None = None
    stop: Sequence[str] = ()
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature, float, 0, 2)
        check_number("top_p", self.top_p, float, 0, 1)
        check_number("max_tokens", self.max_tokens, int, 1)
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop)
        object.__setattr__(self, "stop", stop)
        object.__setattr__(self, "extra", MappingProxyType(copy.deepcopy(dict(self.extra))))

    def __or__(self, other: "Options") -> "Options":
        """Merge two sets of options. Where both set one, `other` wins."""
        if other is NO_OPTIONS:
            return self
        extra = {**self.extra, **other.extra}
        return as_options(options_to_dict(self) | options_to_dict(other) | {"extra": extra})


def options_to_dict(options: Options) -> dict[str, Any]:
    plain = vars(options) | {"stop": list(options.stop), "extra": dict(options.extra)}
    return {name: value for name, value in plain.items() if value not in (None, [], {})}


def as_options(given: Options | Mapping[str, Any] | None) -> Options:
    if isinstance(given, Options):
        return given
    if not given:
        return NO_OPTIONS
    if not isinstance(given, Mapping):
        raise InvalidArgumentError(f"options must be an Options or a dict, not {given!r}.")
    known = [each.name for each in fields(Options)]
    for name in given:
        if name not in known:
            raise InvalidArgumentError(
                f"{unknown('option', name, known)} A provider's own options go in `extra`."
            )
    return Options(**given)


NO_OPTIONS = Options()
