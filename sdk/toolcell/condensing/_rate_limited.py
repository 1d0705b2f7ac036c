"""The model that writes a run's summaries, under that run's retries and rate limits."""

from collections.abc import Sequence
from dataclasses import replace

from .._agents.loop.pipeline import chain
from .._agents.loop.steps import ask_model
from .._agents.types.core import Model, ModelRequest, RunContext
from .._agents.types.results import ModelReply
from .._interceptors.rate_limit import RateLimit
from .._interceptors.retry import Retry


class RateLimitedModel:
    """`around` are the interceptors that already wrap this request.

    Their retries are skipped, or they would multiply.
    """

    def __init__(self, model: Model, context: RunContext, around: Sequence[object]) -> None:
        self.name, self._model, self._context = model.name, model, context
        limiters = [
            each
            for each in context.executor.pipeline
            if isinstance(each, RateLimit) or (isinstance(each, Retry) and each not in around)
        ]
        self._ask = chain(limiters, "model", ask_model)

    async def reply(self, request: ModelRequest) -> ModelReply:
        # Use the outer run's context, because `RateLimit` takes its key from it.
        return await self._ask(replace(request, context=self._context, model=self._model))
