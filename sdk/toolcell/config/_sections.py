"""What a configuration file may hold."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from .._shared.errors import InvalidArgumentError, sentence
from .._shared.limits import PARSERS
from .._shared.suggestions import unknown

_OneOrMore = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


def _check_keys(given: Any, known: Mapping[str, Any]) -> Any:
    if not isinstance(given, dict):
        raise ValueError("it must hold keys with values")
    for key in given:
        if key not in known:
            raise ValueError(unknown("key", str(key), known))
    return given


class _Section(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        return _check_keys(given, cls.model_fields)


class ModelSection(_Section):
    model: str
    base_url: str | None = None
    api_key: str | None = None
    headers: dict[str, str] | None = None
    strict: bool | None = None
    max_retries: int | None = None
    timeout: str | None = None
    api: str | None = None
    accepts_images: bool | None = None


class StoresSection(_Section):
    conversations: _OneOrMore | None = None
    memory: _OneOrMore | None = None
    learning: _OneOrMore | None = None


class ServerSection(_Section):
    command: str | None = None
    args: list[str] | None = None
    env: dict[str, str] | None = None
    cwd: str | None = None
    url: str | None = None
    transport: Literal["http", "sse"] | None = None
    token: str | None = None
    headers: dict[str, str] | None = None
    allow_private: bool | None = None
    only: _OneOrMore | None = None
    prefix: str | None = None
    timeout: str | None = None
    needs_approval: bool | None = None


_Model = Annotated[
    ModelSection, BeforeValidator(lambda v: {"model": v} if isinstance(v, str) else v)
]


class Sections(_Section):
    version: int = 1
    models: dict[str, _Model] = {}
    stores: StoresSection = StoresSection()
    skills: _OneOrMore = []
    mcp: dict[str, ServerSection] = {}
    limits: Annotated[dict[str, Any], BeforeValidator(lambda v: _check_keys(v, PARSERS))] = {}


def read_sections(values: dict[str, Any]) -> Sections:
    if str(version := values.get("version", 1)) != "1":
        raise InvalidArgumentError(
            f"it has version {version}, and this toolcell reads version 1. Upgrade toolcell."
        )
    try:
        return Sections.model_validate(values)
    except ValidationError as error:
        # pydantic's own message is not used, because it quotes the values, which may be secrets.
        first = error.errors()[0]
        place, why = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise InvalidArgumentError(f"{place}: {sentence(why)}".removeprefix(": ")) from None
