"""One tool call, from what the model wrote to what it is told."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from ..._shared.errors import sentence
from ..._shared.suggestions import unknown
from ..._utils.concurrency import settled
from ..types.arguments import as_object, decode
from ..types.core import RunContext, ToolRequest
from ..types.errors import RunError, ToolError
from ..types.messages import Message, ToolCall
from ..types.results import ToolResult
from ..types.schemas import explain
from .formatting import MOST_CHARACTERS, excerpt, failure, report
from .toolset import Toolset, toolset_of

# The `scratch` key of a list of async functions, each of which returns a reason to refuse a call,
# or "". They run before approval is requested, so that nobody approves a call that cannot run.
PRECHECKS = object()


class SubAgentPaused(BaseException):
    """Carries a sub-agent's stored run up through the tool that asked it. It is no Exception, so
    that an interceptor does not take it for a failure."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored


async def request_for(
    context: RunContext, call: ToolCall, among: Toolset | None = None
) -> ToolRequest:
    """Find the tool, and decode the arguments if they can be."""
    tool = await (among or toolset_of(context)).find(context, call.name)
    if tool:
        with contextlib.suppress(ValueError):  # `invoke` tells the model.
            call = ToolCall(call.name, decode(as_object(call.arguments), tool.parameters), call.id)
    return ToolRequest(context, call, tool)


async def needs_approval(request: ToolRequest) -> bool:
    tool, arguments = request.tool, request.call.arguments
    if tool is None or not tool.needs_approval:
        return False
    try:
        tool.check(as_object(arguments))
    except ValueError:  # Nobody is asked about a call that cannot run.
        return False
    rule = tool.needs_approval
    return bool(await settled(rule(request.context, arguments))) if callable(rule) else True


async def objection_to(request: ToolRequest) -> str:
    checks: list[Callable[[ToolRequest], Awaitable[str]]]
    checks = request.context.scratch.get(PRECHECKS, [])
    for objection in checks:
        if why := await objection(request):
            return why
    return ""


async def perform(request: ToolRequest) -> ToolResult:
    """Through the interceptors."""
    started = time.perf_counter()
    try:
        result = await request.context.executor.services.tool(request)
    except ToolError as error:  # An interceptor's own refusal.
        result = failure(error)
    return labelled(result, request.call, time.perf_counter() - started)


def labelled(result: ToolResult, call: ToolCall, duration: float = 0.0) -> ToolResult:
    return replace(
        result, name=call.name, arguments=call.arguments, call_id=call.id, duration=duration
    )


async def invoke(request: ToolRequest) -> ToolResult:
    """The end of the chain."""
    context, tool, name = request.context, request.tool, request.call.name
    if tool is None:
        if name in toolset_of(context).names:
            return refused(f'you are not allowed to use the tool "{name}".')
        return refused(unknown("tool", name, [each.name for each in await context.tools()]))
    try:
        try:
            arguments = tool.check(as_object(request.call.arguments))
        except ValueError as error:
            return refused(
                f'"{name}" did not run, because its arguments are wrong: '
                f"{sentence(explain(error))} Correct them and call it again."
            )
        return report(await tool.call(arguments, request))
    except RunError:
        raise
    except Exception as error:
        return failure(error)
    except SystemExit as error:  # As from argparse. In a task it would stop the event loop.
        return refused(f"the tool exited with {error.code!r}.")


def refused(why: str) -> ToolResult:
    return failure(ToolError(why))


def as_message(context: RunContext, result: ToolResult) -> Message:
    # As many characters as the window has tokens is about a quarter of it.
    content = excerpt(result.content, min(MOST_CHARACTERS, context.agent.context_window))
    return Message.tool_result(content, result.call_id, result.name, is_error=not result.ok)
