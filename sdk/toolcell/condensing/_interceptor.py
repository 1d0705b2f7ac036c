"""Keeps each request within the agent's context window.

Stored and returned messages are not changed.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from .._agents.loop.pipeline import Handoff, Interceptor, Next
from .._agents.loop.steps import add_usage
from .._agents.tools.formatting import as_text
from .._agents.types.core import Model, ModelRequest, RunContext, run_services, run_state
from .._agents.types.errors import RunError
from .._agents.types.images import for_model
from .._agents.types.messages import Message, Messages
from .._agents.types.results import ModelReply, Run
from .._agents.types.usage import EXTRA_USAGE
from .._agents.types.validation import check_number
from .._models.lookup import find_model
from .._shared.errors import InvalidArgumentError
from ._condense import Condensed, condense
from ._rate_limited import RateLimitedModel
from ._strategies import STRATEGY_KEY, Strategy, as_strategy
from ._tokens import Count, estimate_tokens, tokens_of, truncate_to_tokens

MAX_CACHED_SUMMARIES = 256


def _fingerprint(messages: Sequence[Message]) -> int:
    return hash(tuple((each.id, each.content) for each in messages))


class Condense(Interceptor):
    """Condenses a request that passes the agent's `context_window`, and what a sub-agent is handed
    if that passes `handoff_window`. `model` writes the summaries; by default the agent's own does.

    With `share_history`, a sub-agent that the model asks is handed the conversation too.
    """

    def __init__(
        self,
        strategy: Strategy = "hierarchical",
        *,
        model: Model | str | None = None,
        count_tokens: Count = estimate_tokens,
        handoff_window: int = 150_000,
        share_history: bool = False,
    ) -> None:
        check_number("handoff_window", handoff_window, int, 1000)
        self._strategy, self._model, self._count = as_strategy(strategy), model, count_tokens
        self._handoff_window, self._share_history = handoff_window, share_history
        # Summaries are cached, so that each step and run of a conversation does not pay for one
        # again. An entry has the number of messages that it replaces, and their fingerprint.
        self._summarised: dict[tuple[str, str], tuple[int, int, Messages]] = {}
        self._lock = threading.Lock()

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        context, budget = request.context, self._budget(request)
        whole = for_model(request.messages, request.model)  # Only images that are sent count.
        if tokens_of(whole, self._count) <= budget:
            return await next(request)
        key = context.agent.name, whole[0].id
        length, fingerprint, start = self._summarised.get(key, (0, 0, Messages()))
        known = fingerprint == _fingerprint(whole[:length])
        messages = Messages(start + whole[length:]) if known else whole
        if tokens_of(messages, self._count) <= budget:
            return await next(replace(request, messages=messages))
        task = context.messages[0].content
        done = await self._condense(context, request, messages, task, budget)
        if done.summary or done.key_facts:
            with self._lock:
                self._summarised.pop(key, None)
                self._summarised[key] = len(whole), _fingerprint(whole), done.messages
                for oldest in list(self._summarised)[:-MAX_CACHED_SUMMARIES]:
                    del self._summarised[oldest]
        return await next(replace(request, messages=done.messages))

    def _budget(self, request: ModelRequest) -> int:
        """The tokens left for messages, after the system prompt, the tools and the answer."""
        window = request.context.agent.context_window
        tools = [(each.name, each.description, each.parameters) for each in request.tools]
        answer = request.options.max_tokens or window // 10
        return window - answer - self._count(request.instructions + as_text(tools))

    async def delegate(self, handoff: Handoff, next: Next[Handoff, Run[Any]]) -> Run[Any]:
        context, history, given = handoff.context, handoff.history, handoff.session_context
        if self._share_history and not history:
            history = Messages(context.history + context.messages)
            if history and history[-1].tool_calls:  # The `ask_agent` call itself.
                history.pop()
        window = min(self._handoff_window, handoff.agent.context_window)
        share = window // 2 if history else window * 3 // 4
        if self._count(as_text(given)) > share:
            given = truncate_to_tokens(as_text(given), share, self._count)
        budget = window - self._count(as_text(given) + handoff.question)
        if history and tokens_of(history, self._count) > budget:
            done = await self._condense(context, None, history, handoff.question, budget)
            history = done.messages
        return await next(replace(handoff, history=history, session_context=given))

    def _writer(self, context: RunContext, request: ModelRequest | None) -> Model:
        executor = context.executor
        model = self._model or (request and request.model) or context.agent.model
        around = takewhile(lambda each: each is not self, executor.pipeline if request else ())
        return RateLimitedModel(
            find_model(model, run_services(context).model_aliases), context, list(around)
        )

    async def _condense(
        self,
        context: RunContext,
        request: ModelRequest | None,
        messages: Messages,
        task: str,
        budget: int,
    ) -> Condensed:
        agent, strategy = context.agent, context.scratch.get(STRATEGY_KEY, self._strategy)
        writer = None
        if strategy in ("summarise", "hierarchical"):
            writer = self._writer(context, request)
        try:
            done = await condense(
                messages,
                task,
                budget,
                strategy,
                model=writer,
                model_window=agent.context_window,
                count_tokens=self._count,
            )
        except InvalidArgumentError:
            raise RunError(
                f'agent "{agent.name}": the prompt, tools and max_tokens leave no room for '
                f"messages in a context_window of {agent.context_window:,}. Raise it, or cut them."
            ) from None
        if writer and done.usage.requests:
            add_usage(context, done.usage)
            run_state(context).slots.setdefault(EXTRA_USAGE, []).append((writer.name, done.usage))
        return done
