"""The rules for answers that pydantic lacks. Use them in `Annotated`, beside pydantic's own."""

from dataclasses import dataclass
from typing import Any

from ._shared.errors import InvalidArgumentError

__all__ = ["NotEqual", "WordCount"]


class _Rule:
    def _allows(self, value: Any) -> bool:
        raise NotImplementedError

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        def check(value: Any) -> Any:
            if not self._allows(value):
                raise ValueError(f"it must {self}")
            return value

        return core_schema.no_info_after_validator_function(check, handler(source))

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Any:
        # A separate key, so that a field's description does not overwrite it.
        schema = handler(core)
        return schema | {"rules": [*schema.get("rules", ()), f"It must {self}."]}


@dataclass(frozen=True)
class WordCount(_Rule):
    """Text of `min` to `max` words, which are separated by white space."""

    min: int = 0
    max: int | None = None

    def __post_init__(self) -> None:
        if self.min < 0 or (self.max is not None and self.max < self.min):
            raise InvalidArgumentError(f"{self!r} allows no text: it needs 0 <= min <= max.")

    def _allows(self, value: Any) -> bool:
        if value is None:
            return True
        count = len(str(value).split())
        return count >= self.min and (self.max is None or count <= self.max)

    def __str__(self) -> str:
        span = f"at least {self.min}" if self.max is None else f"{self.min} to {self.max}"
        return f"have {span} words"


@dataclass(frozen=True)
class NotEqual(_Rule):
    """Anything but `value`."""

    value: Any

    def _allows(self, value: Any) -> bool:
        return bool(value != self.value)

    def __str__(self) -> str:
        return f"not be {self.value!r}"
