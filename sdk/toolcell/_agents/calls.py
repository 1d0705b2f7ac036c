"""One tool call, from what the model wrote to what it is told."""

import contextlib
import time
from dataclasses import replace
from typing import Any

from .._shared.errors import sentence
from .._shared.suggestions import unknown
from .arguments import as_object, decode
from .context import RunContext
from .errors import RunError, ToolError
from .messages import Message, ToolCall
from .reports import MOST_CHARACTERS, excerpt, failure, report
from .schemas import explain
from .tools import ToolRequest, ToolResult
from .toolset import Toolset
from .waiting import settled


class SubAgentPaused(BaseException):
    """Carries a sub-agent's stored run up through the tool that asked it. It is no Exception, so
    that an interceptor does not take it for a failure."""

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored


async def request_for(
    context: RunContext, call: ToolCall, among: Toolset | None = None
) -> ToolRequest:
    """Find the tool, and decode the arguments if they can be."""
    tool = await (among or context._toolset).find(context, call.name)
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
    for objection in request.context._objections:
        if why := await objection(request):
            return why
    return ""


async def perform(request: ToolRequest) -> ToolResult:
    """Through the interceptors."""
    started = time.perf_counter()
    try:
        result = await request.context.executor._tool(request)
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
        if name in context._toolset.names:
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
