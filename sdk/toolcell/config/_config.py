"""Builds models, stores, skills and MCP servers from a configuration file."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from .._agents.tools.registry import Registry
from .._agents.types.core import Model, Toolbox
from .._client.client import AnyClient
from .._executor import Executor
from .._formats.settings import parse, read_small
from .._formats.text import Unreadable
from .._models.lookup import PROVIDERS, provider_model
from .._shared.errors import InvalidArgumentError, NotFoundError
from .._shared.limits import Limits
from .._shared.units import parse_duration
from ..condensing import Condense
from ..mcp import MCPTools
from ..skills import Skills
from ._secrets import PlaintextSecretWarning
from ._sections import ModelSection, Sections, ServerSection, read_sections
from ._values import error_location, resolve

if TYPE_CHECKING:
    from ..stores import Store

_KINDS = {".toml": "toml", ".json": "json", ".yaml": "yaml", ".yml": "yaml"}


@dataclass(frozen=True, kw_only=True)
class Config:
    """A loaded configuration file.

    Loading opens no connections. `limits` apply to the skills' scripts, and can be given to any
    code tool.
    """

    models: Mapping[str, Model]
    stores: Mapping[str, "Store"]
    skills: Skills
    mcp: Mapping[str, MCPTools]
    limits: Limits

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, allow_commands: Sequence[str] = ()) -> Self:
        """A TOML, YAML or JSON file. Its paths are relative to its folder.

        `allow_commands` adds to the allowed MCP commands. The file itself cannot.
        """
        file = Path(path).expanduser().absolute()
        if not file.exists():
            raise NotFoundError(f"there is no configuration file {file}.")
        with error_location(file):
            sections, folder = _read(file), file.parent
            with error_location("limits"):
                limits = Limits(**sections.limits)
            with error_location("skills"):
                skills = Skills(*(_path(folder, each) for each in sections.skills), limits=limits)
            return cls(
                models={name: _model(name, each) for name, each in sections.models.items()},
                stores={
                    name: _store(name, urls, folder)
                    for name, urls in sections.stores.model_dump(exclude_none=True).items()
                },
                skills=skills,
                mcp={
                    name: _server(name, each, folder, allow_commands)
                    for name, each in sections.mcp.items()
                },
                limits=limits,
            )

    def executor(self, client: AnyClient | None = None, **options: Any) -> Executor:
        """An executor that condenses, and uses each store. Its agents can give the file's models,
        skills and MCP servers by name. `options` are those of `Executor`."""
        registry = options.pop("registry", None) or Registry()
        registry.register(*self.skills, *(Toolbox(name, [each]) for name, each in self.mcp.items()))
        models = {**self.models, **options.pop("models", {})}
        executor = Executor(client, registry=registry, models=models, **options)
        if "conversations" in self.stores:
            from ..threads import Threads

            executor = executor.with_interceptors(Threads(self.stores["conversations"]))
        if "memory" in self.stores:
            from ..memory import Memory

            executor = executor.with_interceptors(Memory(self.stores["memory"]))
        if "learning" in self.stores:
            from ..learning import Learning

            executor = executor.with_interceptors(Learning(self.stores["learning"]))
        return executor.with_interceptors(Condense())


def _read(file: Path) -> Sections:
    if not (kind := _KINDS.get(file.suffix.lower())):
        raise InvalidArgumentError(f"its name must end in one of {', '.join(_KINDS)}.")
    plaintext: list[str] = []
    try:
        values = resolve(parse(read_small(file), kind), plaintext)
    except Unreadable as error:
        raise InvalidArgumentError(f"{error}.") from None
    except RecursionError:
        raise InvalidArgumentError("it is nested too deeply.") from None
    for place in plaintext:
        warnings.warn(
            f"{file}: {place} holds a secret in plain text. Write ${{VARIABLE}} there, or "
            "encrypt it with `python -m toolcell.config encrypt`.",
            PlaintextSecretWarning,
            stacklevel=3,
        )
    return read_sections(values)


def _path(folder: Path, written: str) -> Path:
    if not written.strip():
        raise InvalidArgumentError("a path is empty.")
    return folder / Path(written).expanduser()


def _model(name: str, section: ModelSection) -> Model:
    options = section.model_dump(exclude_none=True)
    provider, _, model = options.pop("model").strip().partition(":")
    with error_location(f"models.{name}"):
        if (provider := provider.lower()) not in PROVIDERS or not model.strip():
            raise InvalidArgumentError('a model is "openai:MODEL" or "anthropic:MODEL".')
        if "api" in options and provider != "openai":
            raise InvalidArgumentError('only an "openai:" model has a choice of api.')
        if "timeout" in options:
            options["timeout"] = parse_duration("timeout", options["timeout"])
        return provider_model(provider, model.strip(), **options)


def _store(name: str, urls: list[str], folder: Path) -> "Store":
    """Several URLs make a mirror."""
    from ..stores import Mirror, Store

    relative = re.compile(r"(?i)^(sqlite:///|file:(?://)?+)(?![/~:]|[a-z]:|$)")
    with error_location(f"stores.{name}"):
        start = f"{quote(folder.as_posix(), safe='/:')}/"
        stores = [Store(relative.sub(lambda found: found[1] + start, url.strip())) for url in urls]
        return stores[0] if len(stores) == 1 else Mirror(*stores)


def _server(name: str, section: ServerSection, folder: Path, allowed: Sequence[str]) -> MCPTools:
    options = section.model_dump(exclude_none=True)
    with error_location(f"mcp.{name}"):
        if section.command:
            options["cwd"] = _path(folder, section.cwd or ".")
        return MCPTools(name, allow_commands=allowed, **options)
