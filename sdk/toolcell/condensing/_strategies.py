"""The names of the strategies. A skill may choose one for the run that loads it."""

from typing import Literal, cast, get_args

from .._shared.errors import InvalidArgumentError
from .._shared.suggestions import unknown

Strategy = Literal["truncate", "relevance", "summarise", "hierarchical"]

# The key in a run's scratch under which a skill puts its strategy.
STRATEGY_KEY = object()


def as_strategy(name: str) -> Strategy:
    plain = str(name).strip().lower().replace("summarize", "summarise")
    if plain not in get_args(Strategy):
        raise InvalidArgumentError(unknown("context strategy", str(name), get_args(Strategy)))
    return cast(Strategy, plain)
