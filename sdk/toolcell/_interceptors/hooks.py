"""Plain functions around the model and the tools."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.types.core import ModelRequest, ToolRequest
from .._agents.types.results import ModelReply, ToolResult
from .._utils.concurrency import maybe_await


@dataclass(frozen=True, kw_only=True, eq=False)
class Hooks(Interceptor):
    """Each may be sync or async, and finds the run's state in `request.context.state`.

    A `before` hook may return another request, or a reply or result to use in place of the call.
    An `after` hook may return another reply or result. Anything else changes nothing.
    """

    before_model: Callable[[ModelRequest], object] | None = None
    after_model: Callable[[ModelRequest, ModelReply], object] | None = None
    before_tool: Callable[[ToolRequest], object] | None = None
    after_tool: Callable[[ToolRequest, ToolResult], object] | None = None

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        reply: ModelReply = await _around(
            self.before_model, self.after_model, ModelReply, request, next
        )
        return reply

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        result: ToolResult = await _around(
            self.before_tool, self.after_tool, ToolResult, request, next
        )
        return result


async def _around(before: Any, after: Any, kind: type, request: Any, next: Any) -> Any:
    said = before and await maybe_await(before(request))
    if isinstance(said, type(request)):
        request = said
    result = said if isinstance(said, kind) else await next(request)
    said = after and await maybe_await(after(request, result))
    return said if isinstance(said, kind) else result
