"""Limits the rate of model requests or tool calls."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Literal

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.types.core import ModelRequest, RunContext, ToolRequest
from .._agents.types.results import ModelReply, ToolResult
from .._agents.types.validation import check_number
from .._shared.errors import InvalidArgumentError


class RateLimit(Interceptor):
    """Lets `count` requests to the model, or tool calls, start in any `per` seconds. The rest wait.

    With `key`, such as `lambda context: context.user`, each key has a limit of its own.
    """

    def __init__(
        self,
        count: int,
        per: float = 60,
        *,
        on: Literal["model", "tool"] = "model",
        key: Callable[[RunContext], Hashable] | None = None,
    ) -> None:
        check_number("count", count, int, 1)
        check_number("per", per, float, 0.001)
        if on not in ("model", "tool"):
            raise InvalidArgumentError(f'`on` must be "model" or "tool", not {on!r}.')
        self._count, self._per, self._on, self._key = count, per, on, key
        # When each key's latest requests started. The least recently used key is first.
        self._starts: dict[Hashable, deque[float]] = {}
        self._lock = threading.Lock()

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        if self._on == "model":
            await self._wait(request.context)
        return await next(request)

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        if self._on == "tool" and request.tool:
            await self._wait(request.context)
        return await next(request)

    async def _wait(self, context: RunContext) -> None:
        key = self._key(context) if self._key else None
        # Nothing is reserved in advance, so a run that is cancelled while it waits uses no quota.
        while pause := self._try_acquire(key):
            await asyncio.sleep(pause)

    def _try_acquire(self, key: Hashable) -> float:
        """Count a start and return 0, or return how long it is until there is room."""
        with self._lock:
            now = time.monotonic()
            while (
                self._starts
                and self._starts[oldest := next(iter(self._starts))][-1] + self._per <= now
            ):
                del self._starts[oldest]
            starts = self._starts.get(key) or deque(maxlen=self._count)
            if len(starts) == self._count and starts[0] + self._per > now:
                return starts[0] + self._per - now
            starts.append(now)
            self._starts.pop(key, None)
            self._starts[key] = starts
            return 0
