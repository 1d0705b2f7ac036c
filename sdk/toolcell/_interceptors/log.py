"""Logs each run, model reply and tool call."""

import json
import logging
import time
from typing import Any

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.types.core import ModelRequest, RunContext, ToolRequest
from .._agents.types.results import ModelReply, Run, ToolResult
from .redact import Redact

MAX_LOGGED_CHARACTERS = 500
# Text is redacted before it is truncated, so that truncation cannot leave half of a secret.
MAX_SCANNED_CHARACTERS = 10_000


class Log(Interceptor):
    """Logs runs, replies and tool calls, to the logger "toolcell" unless another is given.

    Text is shortened and redacted. With `content=False` there is none: only names and figures.
    """

    def __init__(
        self,
        logger: logging.Logger | None = None,
        *,
        level: int = logging.INFO,
        content: bool = True,
    ) -> None:
        self._logger, self._level = logger or logging.getLogger("toolcell"), level
        self._content, self._redact = content, Redact()

    async def run(self, context: RunContext, next: Next[RunContext, Run[Any]]) -> Run[Any]:
        prompt = context.messages[0].content if context.messages else ""
        self._log(context, "run resumed" if context.resumed else "run started", prompt)
        try:
            run = await next(context)
        except BaseException as error:
            self._log(context, f"run failed with {type(error).__name__}", str(error), failed=True)
            raise
        ended = "paused" if run.paused else "ended"
        self._log(context, f"run {ended} after {run.steps} steps, {run.usage.total_tokens} tokens")
        return run

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        started = time.perf_counter()
        reply = await next(request)
        name = request.model.name if request.model else ""
        said = f"model {name} replied in {_since(started)}, {reply.usage.total_tokens} tokens"
        self._log(request.context, said, reply.message.content)
        return reply

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        started, context = time.perf_counter(), request.context
        name = request.tool.name if request.tool else "(unknown or denied)"
        self._log(context, f"tool {name} called", request.call.arguments)
        result = await next(request)
        ended = "returned" if result.ok else "failed"
        said = f"tool {name} {ended} in {_since(started)}"
        self._log(context, said, result.content, failed=not result.ok)
        return result

    def _log(self, context: RunContext, what: str, detail: Any = "", failed: bool = False) -> None:
        level = max(self._level, logging.WARNING) if failed else self._level
        if not self._logger.isEnabledFor(level):
            return
        if detail and self._content:
            own = [each for each in context.executor.pipeline if isinstance(each, Redact)]
            text = _masked(detail, own or [self._redact])
            # Escape line breaks, so that a model or a tool cannot forge a log line.
            text = "".join(
                c if c.isprintable() else repr(c)[1:-1] for c in text[: MAX_LOGGED_CHARACTERS + 1]
            )
            what += f": {text[:MAX_LOGGED_CHARACTERS]}{'...' * (len(text) > MAX_LOGGED_CHARACTERS)}"
        self._logger.log(level, "%s [%s] %s", context.agent.name, context.id[:8], what)


def _masked(detail: Any, redactors: list[Redact]) -> str:
    def mask(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: mask(item) for key, item in value.items()}
        if isinstance(value, list):
            return [*map(mask, value[:MAX_LOGGED_CHARACTERS])]
        if isinstance(value, str):
            value = value[:MAX_SCANNED_CHARACTERS]
            for redact in redactors:
                value = redact(value)
        return value

    if isinstance(detail, str):
        return str(mask(detail))
    # Redact each string before JSON escaping disguises it, and then the whole, to catch
    # `"password": ...` pairs.
    return str(mask(json.dumps(mask(detail), ensure_ascii=False, default=repr)))


def _since(started: float) -> str:
    return f"{(time.perf_counter() - started) * 1000:.0f} ms"
