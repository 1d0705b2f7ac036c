"""Typed values in a store. Each is wrapped with its format version."""

import json
from typing import Any, Generic, TypeVar

import pydantic

from .._agents.types.schemas import explain
from .._shared.errors import FailedPreconditionError, InvalidArgumentError
from ._record import DamagedRecordError

T = TypeVar("T")


def wrap(value: Any, version: int = 1) -> dict[str, Any]:
    return {"version": version, "value": value}


def unwrap(stored: Any, where: str, newest: int = 1) -> Any:
    match stored:
        case {"version": int(version)} if version > newest:
            raise FailedPreconditionError(
                f"{where} has version {version}, and this toolcell reads version {newest}. "
                "Upgrade toolcell."
            )
        case {"version": int(version), "value": value} if version >= 1:
            return value
    raise damaged(where, "it has no version and value fields")


def damaged(where: str, why: str) -> DamagedRecordError:
    return DamagedRecordError(
        f"{where} cannot be read: {why}. It was left as it is. Restore it, or delete it."
    )


class TypedCodec(Generic[T]):
    def __init__(self, kind: type[T] | Any) -> None:
        self._name = getattr(kind, "__name__", str(kind))
        try:
            self._adapter: pydantic.TypeAdapter[T] = pydantic.TypeAdapter(kind)
        except pydantic.PydanticUserError:
            raise InvalidArgumentError(
                f"{kind!r} cannot be stored. Use a pydantic model, a dataclass or a JSON type."
            ) from None

    def dump(self, value: object) -> dict[str, Any]:
        try:
            checked = self._adapter.validate_python(value)
            plain = self._adapter.dump_python(
                checked, mode="json", by_alias=True, round_trip=True, warnings=False
            )
            # Pydantic does not validate an existing instance, so check that this one can be read
            # back.
            self._parse(plain)
        except ValueError as error:
            raise InvalidArgumentError(f"this is not a {self._name}: {explain(error)}.") from None
        return wrap(plain)

    def load(self, stored: Any, where: str) -> T:
        value = unwrap(stored, where)
        try:
            return self._parse(value)
        except ValueError as error:
            raise damaged(where, f"it is not a {self._name}: {explain(error)}") from None

    def _parse(self, plain: Any) -> T:
        return self._adapter.validate_json(json.dumps(plain))
