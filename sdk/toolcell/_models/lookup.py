"""Models that are named as "provider:model"."""

import functools
from collections.abc import Mapping
from typing import Any

from .._agents.types.core import Model
from .._agents.types.errors import ModelError
from .._shared.suggestions import unknown

PROVIDERS = ("anthropic", "openai")


def find_model(given: Model | str, aliases: Mapping[str, Model | str]) -> Model:
    if isinstance(given, str):
        given = aliases.get(given, given)
    if not isinstance(given, str):
        return given
    provider, _, name = given.partition(":")
    if provider not in PROVIDERS or not name.strip():
        known = [*aliases, *(f"{each}:{name or provider}" for each in PROVIDERS)]
        raise ModelError(
            f'{unknown("model", given, known)} A name is "openai:MODEL", "anthropic:MODEL", or '
            "one of the executor's `models`."
        )
    return _cached_model(provider, name)


def provider_model(provider: str, name: str, **options: Any) -> Model:
    from .anthropic import AnthropicModel
    from .openai import OpenAIModel

    return (OpenAIModel if provider == "openai" else AnthropicModel)(name, **options)


# Cached, so that runs share connections.
_cached_model = functools.lru_cache(maxsize=64)(provider_model)
