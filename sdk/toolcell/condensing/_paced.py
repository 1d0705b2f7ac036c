"""The model that writes a run's summaries, under that run's retries and rate limits."""

from collections.abc import Sequence
from dataclasses import replace

from .._agents.loop.pipeline import chain
from .._agents.loop.steps import ask_model
from .._agents.types.core import Model, ModelRequest, RunContext
from .._agents.types.results import ModelReply
from .._interceptors.rate_limit import RateLimit
from .._interceptors.retry import Retry


class Paced:
    """`around` are the interceptors that the run is within, whose retries must not multiply."""

    def __init__(self, model: Model, context: RunContext, around: Sequence[object]) -> None:
        self.name, self._model, self._context = model.name, model, context
        pacing = [
            each
            for each in context.executor.pipeline
            if isinstance(each, RateLimit) or (isinstance(each, Retry) and each not in around)
        ]
        self._ask = chain(pacing, "model", ask_model)

    async def reply(self, request: ModelRequest) -> ModelReply:
        # With the run's own context, from which a limit takes its key.
        return await self._ask(replace(request, context=self._context, model=self._model))
