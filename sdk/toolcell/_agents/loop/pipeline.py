"""The `Interceptor` base class, and how a list of interceptors becomes a chain of calls."""

import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from ..._shared.errors import InvalidArgumentError
from ..types.core import Agent, ModelRequest, RunContext, ToolRequest
from ..types.messages import Messages
from ..types.results import ModelReply, Run, Step, ToolResult

In = TypeVar("In")
Out = TypeVar("Out")
Next: TypeAlias = Callable[[In], Awaitable[Out]]


@dataclass(frozen=True)
class Handoff:
    """A question for a sub-agent.

    `context` belongs to the run that asks. Of that run, the sub-agent sees only `history` and
    `session_context`.
    """

    context: RunContext
    agent: Agent
    question: str
    history: Messages
    session_context: str | Mapping[str, Any]
    output: Any = None


class Interceptor:
    """Override any of these. Each may change its input, call `next` or not, and change the result.

    One instance serves many runs at once, so keep per-run state in `context.scratch`.
    """

    async def run(self, context: RunContext, next: Next[RunContext, Run[Any]]) -> Run[Any]:
        """Wraps a whole run, and that of each sub-agent."""
        return await next(context)

    async def step(self, context: RunContext, next: Next[RunContext, Step]) -> Step:
        """Wraps a request to the model together with the tool calls that it asks for."""
        return await next(context)

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        """Wraps a request to the model."""
        return await next(request)

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        """Wraps a tool call. A failed call is a result, and not an exception."""
        return await next(request)

    async def delegate(self, handoff: Handoff, next: Next[Handoff, Run[Any]]) -> Run[Any]:
        """Wraps a question to a sub-agent."""
        return await next(handoff)


def chain(interceptors: Sequence[Interceptor], method: str, last: Next[In, Out]) -> Next[In, Out]:
    """The first interceptor is outermost. One that does not override `method` costs nothing."""
    for interceptor in reversed(interceptors):
        if not isinstance(interceptor, Interceptor):
            raise InvalidArgumentError(
                f"{interceptor!r} is not an instance of a subclass of toolcell.Interceptor."
            )
        if getattr(type(interceptor), method) is not getattr(Interceptor, method):
            last = functools.partial(_through, getattr(interceptor, method), last)
    return last


async def _through(method: Any, next: Any, given: Any) -> Any:
    pending = method(given, next)
    if not hasattr(pending, "__await__") or (result := await pending) is None:
        raise InvalidArgumentError(
            f"{method.__qualname__} must be async and return a result, as in "
            "`return await next(...)`."
        )
    return result
