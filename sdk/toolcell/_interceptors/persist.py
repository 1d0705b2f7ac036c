"""Where a conversation is loaded and saved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.loop.stale_pauses import check_not_moved_on
from .._agents.types.core import RunContext
from .._agents.types.errors import SaveError
from .._agents.types.messages import Message, Messages
from .._agents.types.results import Run, Step


class Persist(Interceptor):
    """The base class for saving conversations. It does nothing until `load` and `save` are
    overridden.

    It loads before the run, and with `reread` before each step. It saves after each step, or
    with `each_step=False` only when the run ends, however it ends. A message is saved once, and
    a tool call only together with its result.
    """

    def __init__(self, *, reread: bool = False, each_step: bool = True) -> None:
        self.reread, self.each_step = reread, each_step

    async def load(self, context: RunContext) -> Sequence[Message]:
        """The stored conversation of `context.agent`, `context.user` and `context.thread`."""
        return ()

    async def save(self, context: RunContext, messages: Messages) -> None:
        """Append these messages to the stored conversation."""

    async def run(self, context: RunContext, next: Next[RunContext, Run[Any]]) -> Run[Any]:
        if type(self) is Persist:
            return await next(context)
        # A resumed run has already saved its complete messages, and its snapshot has the history.
        context.scratch[self] = {m.id for m in _complete(context.messages) if context.resumed}
        if not context.resumed:
            await self._load(context)
        elif not context.parent:
            check_not_moved_on(context, await self.load(context))
        try:
            return await next(context)
        finally:
            await self._save(context)

    async def step(self, context: RunContext, next: Next[RunContext, Step]) -> Step:
        if self not in context.scratch:
            return await next(context)
        if self.reread and context.steps:
            await self._load(context)
        step = await next(context)
        if self.each_step:
            await self._save(context)
        return step

    async def _load(self, context: RunContext) -> None:
        own = {message.id for message in context.messages}
        earlier = {each.id: each for each in (*await self.load(context), *context.history)}
        context.history = Messages(each for each in earlier.values() if each.id not in own)

    async def _save(self, context: RunContext) -> None:
        saved = context.scratch[self]
        if new := Messages(each for each in _complete(context.messages) if each.id not in saved):
            # Mark them as saved first: a save that fails or is cancelled may still have been
            # written.
            saved.update(each.id for each in new)
            with saving(context, "messages"):
                await self.save(context, new)


@contextmanager
def saving(context: RunContext, what: str) -> Iterator[None]:
    """Turn a store's failure into a `SaveError`.

    That carries the messages, which the app needs because tools may already have run.
    """
    try:
        yield
    except Exception as error:
        raise SaveError(
            f'cannot save the {what} of agent "{context.agent.name}": '
            f"{str(error).rstrip('.') or type(error).__name__}. "
            "The conversation so far is in this error's `messages`."
        ) from error


def _complete(messages: Messages) -> list[Message]:
    """The messages, without the last if its tool calls have no results yet."""
    return messages[:-1] if messages and messages[-1].tool_calls else messages
