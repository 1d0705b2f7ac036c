"""Condenses a list of messages, with one of four strategies."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .._agents.types.core import Model
from .._agents.types.messages import Message, Messages
from .._agents.types.usage import TokenUsage
from .._agents.types.validation import check_number
from .._shared.errors import InvalidArgumentError
from .._utils.concurrency import block_on, call_off_loop
from ._selection import Selection
from ._strategies import Strategy, as_strategy
from ._summary import Summary, extract, summarise
from ._tokens import Count, estimate_tokens, tokens_of

_RECENT_MESSAGES = 5
_OLDER_TOKENS = 10_000
_SUMMARY_TOKENS = 2000


@dataclass(frozen=True, kw_only=True)
class Condensed:
    """`messages` holds the summary and the facts too. `usage` is what the summary cost."""

    messages: Messages
    summary: str = ""
    key_facts: tuple[str, ...] = ()
    tokens_before: int
    tokens_after: int
    usage: TokenUsage = field(default_factory=TokenUsage)


async def condense(
    messages: Iterable[Message],
    task: str = "",
    max_tokens: int = 150_000,
    strategy: Strategy = "hierarchical",
    *,
    model: Model | str | None = None,
    model_window: int = 100_000,
    count_tokens: Count = estimate_tokens,
) -> Condensed:
    """At most `max_tokens`, and no tool call without its result.

    `model` writes the summary, in parts that fit `model_window`. With no model, the summary is
    made of the messages' own sentences.
    """
    strategy, count = as_strategy(strategy), count_tokens
    check_number("max_tokens", max_tokens, int, 1)
    check_number("model_window", model_window, int, 1000)
    given = Messages(messages)
    if not all(isinstance(each, Message) for each in given):
        raise InvalidArgumentError("messages must hold Message objects, as run.messages does.")
    whole, before = given.paired(), tokens_of(given, count)

    def result(kept: Messages, summary: Summary) -> Condensed:
        return Condensed(
            messages=kept,
            summary=summary.text,
            key_facts=summary.facts,
            tokens_before=before,
            tokens_after=tokens_of(kept, count),
            usage=summary.usage,
        )

    older = whole[:-_RECENT_MESSAGES] if strategy == "hierarchical" else []
    if tokens_of(whole, count) <= max_tokens and tokens_of(older, count) <= _OLDER_TOKENS:
        return result(whole, Summary(facts=extract(older, task).facts))
    # On a thread, since a long conversation would stall other runs.
    chosen: Selection = await call_off_loop(_select, whole, task, max_tokens, strategy, count)
    if strategy in ("truncate", "relevance") or not chosen.dropped:
        return result(chosen.kept, Summary())
    budget = min(max_tokens - chosen.tokens, _SUMMARY_TOKENS, model_window // 5)
    if model is None:
        summary = await call_off_loop(extract, chosen.dropped, task)
    else:
        summary = await summarise(model, chosen.dropped, task, budget, model_window * 2 // 5, count)
    summary, kept = summary.fitted(budget, count), chosen.kept
    if tokens_of([message := summary.message()], count) > budget:
        return result(kept, Summary(usage=summary.usage))
    leading = (n for n, each in enumerate(kept) if each.role not in ("system", "developer"))
    kept.insert(next(leading, len(kept)), message)
    return result(kept, summary)


def _select(
    messages: Messages, task: str, budget: int, strategy: Strategy, count: Count
) -> Selection:
    if strategy in ("summarise", "hierarchical"):
        budget -= min(budget // 4, _SUMMARY_TOKENS)
    chosen = Selection(messages, budget, count)
    if strategy == "truncate":
        chosen.take_newest(budget)
    elif strategy == "relevance":
        chosen.take_relevant(task, budget)
    elif strategy == "hierarchical":
        chosen.take_last(_RECENT_MESSAGES, budget)
    return chosen


def condense_sync(
    messages: Iterable[Message],
    task: str = "",
    max_tokens: int = 150_000,
    strategy: Strategy = "hierarchical",
    *,
    model: Model | str | None = None,
    model_window: int = 100_000,
    count_tokens: Count = estimate_tokens,
) -> Condensed:
    work = condense(
        messages,
        task,
        max_tokens,
        strategy,
        model=model,
        model_window=model_window,
        count_tokens=count_tokens,
    )
    return block_on(work)
