"""Runs one tool call: finds the tool, checks the arguments, and calls it through the
interceptors."""

import contextlib
import time
from dataclasses import replace
from typing import Any

from ..._shared.errors import sentence
from ..._shared.suggestions import unknown
from ..._utils.concurrency import maybe_await
from ..types.arguments import as_object, decode
from ..types.core import RunContext, ToolRequest, run_services, run_state
from ..types.errors import RunError, ToolError
from ..types.images import with_images
from ..types.messages import Message, ToolCall
from ..types.results import ToolResult
from ..types.schemas import explain
from .formatting import MAX_RESULT_CHARACTERS, failure, to_tool_result, truncate_middle
from .toolset import Toolset, toolset_of

# The key, in `slots`, of a list of async functions, each returning a reason to refuse a call,
# or "". They run before approval is requested, so that nobody approves a call that cannot run.
PRECHECKS = object()


class SubAgentPaused(BaseException):
    """Carries a paused sub-agent's snapshot up through the tool that called it.

    It is not an Exception, so that interceptors do not treat it as a failure.
    """

    def __init__(self, stored: dict[str, Any]) -> None:
        self.stored = stored


async def build_tool_request(
    context: RunContext, call: ToolCall, among: Toolset | None = None
) -> ToolRequest:
    """Find the tool, and decode the arguments if they can be."""
    tool = await (among or toolset_of(context)).find(context, call.name)
    if tool:
        with contextlib.suppress(ValueError):  # `invoke` reports it to the model.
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
    return bool(await maybe_await(rule(request.context, arguments))) if callable(rule) else True


async def run_prechecks(request: ToolRequest) -> str:
    for check in run_state(request.context).slots.get(PRECHECKS, ()):
        if why := await check(request):
            return str(why)
    return ""


async def call_through_interceptors(request: ToolRequest) -> ToolResult:
    """Call a tool through the interceptors, and time the call."""
    started = time.perf_counter()
    try:
        result = await run_services(request.context).tool(request)
    except ToolError as error:  # An interceptor refused the call.
        result = failure(error)
    return with_call_details(result, request.call, time.perf_counter() - started)


def with_call_details(result: ToolResult, call: ToolCall, duration: float = 0.0) -> ToolResult:
    return replace(
        result, name=call.name, arguments=call.arguments, call_id=call.id, duration=duration
    )


async def invoke(request: ToolRequest) -> ToolResult:
    """The innermost tool handler: check the arguments, and call the tool."""
    context, tool, name = request.context, request.tool, request.call.name
    if tool is None:
        if name in toolset_of(context).names:
            return error_result(f'you are not allowed to use the tool "{name}".')
        return error_result(unknown("tool", name, [each.name for each in await context.tools()]))
    try:
        try:
            arguments = tool.check(as_object(request.call.arguments))
        except ValueError as error:
            return error_result(
                f'"{name}" did not run, because its arguments are wrong: '
                f"{sentence(explain(error))} Correct them and call it again."
            )
        return to_tool_result(await tool.call(arguments, request))
    except RunError:
        raise
    except Exception as error:
        return failure(error)
    except SystemExit as error:  # argparse raises it. It would stop the event loop.
        return error_result(f"the tool exited with {error.code!r}.")


def error_result(why: str) -> ToolResult:
    return failure(ToolError(why))


def as_message(context: RunContext, result: ToolResult) -> Message:
    # At about four characters to a token, this is at most a quarter of the context window.
    content = truncate_middle(
        result.content, min(MAX_RESULT_CHARACTERS, context.agent.context_window)
    )
    message = Message.tool_result(content, result.call_id, result.name, is_error=not result.ok)
    return with_images(message, result.files)
