"""Retries model requests and tool calls, where that is safe."""

import asyncio
import random
from dataclasses import replace

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.tools.code_tool import CodeTool
from .._agents.tools.interpreter import CodeInterpreter
from .._agents.types.core import ModelRequest, ToolRequest
from .._agents.types.errors import ModelError, ServerUnavailableError, ToolError
from .._agents.types.results import ModelReply, ToolResult
from .._agents.types.validation import check_number
from .._shared.errors import ResourceExhaustedError
from .._shared.result import Status


class Retry(Interceptor):
    """Up to `attempts` tries in all, with a pause that starts at `delay` seconds and doubles.

    The model is asked again after a 429, a 5xx or a broken connection, unless some of its text
    has been streamed, or its Retry-After is over `max_delay`. A tool is called again only if it
    is `idempotent`, or if the server's queue was full and so nothing ran.
    """

    def __init__(self, attempts: int = 3, *, delay: float = 0.5, max_delay: float = 60) -> None:
        check_number("attempts", attempts, int, 1)
        check_number("delay", delay, float, 0)
        check_number("max_delay", max_delay, float, 0)
        self._attempts, self._delay, self._max_delay = attempts, delay, max_delay

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        shown = False
        if show := request.on_text:

            def on_text(text: str) -> None:
                nonlocal shown
                shown = True
                show(text)

            request = replace(request, on_text=on_text)
        for attempt in range(self._attempts - 1):
            try:
                return await next(request)
            except ModelError as error:
                if shown or not error.retryable or (error.retry_after or 0) > self._max_delay:
                    raise
                await self._back_off(attempt, error.retry_after or 0)
        return await next(request)

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        repeatable = request.tool is not None and request.tool.idempotent
        for attempt in range(self._attempts - 1):
            try:
                result = await next(request)
            except ServerUnavailableError:
                if not repeatable:
                    raise
            else:
                if not (
                    _was_not_started(request, result) or (repeatable and _is_retryable(result))
                ):
                    return result
            await self._back_off(attempt)
        return await next(request)

    async def _back_off(self, attempt: int, minimum: float = 0) -> None:
        backoff = min(self._delay * 2 ** min(attempt, 30), self._max_delay)
        await asyncio.sleep(max(minimum, backoff * random.uniform(0.75, 1)))


def _was_not_started(request: ToolRequest, result: ToolResult) -> bool:
    # Only for sandboxed tools: an app's function may have had side effects before the server
    # refused it.
    sandboxed = isinstance(request.tool, CodeTool | CodeInterpreter)
    return sandboxed and isinstance(result.error, ResourceExhaustedError)


def _is_retryable(result: ToolResult) -> bool:
    """Whether the same arguments might succeed next time."""
    if result.ok or isinstance(result.error, ToolError):
        return False
    return result.result is None or result.result.status is not Status.INVALID_INPUT
