"""The loop: model, tools, model, until there is an answer."""

import asyncio
import time
from dataclasses import replace
from typing import Any

from ..types.core import ModelRequest, RunContext, run_services, run_state
from ..types.errors import (
    MaxStepsError,
    ModelError,
    OutputError,
    RefusalError,
    RunError,
    RunTimeoutError,
)
from ..types.images import for_model
from ..types.messages import Message, Messages, new_id
from ..types.results import ModelReply, Run, Step, TextDelta
from ..types.usage import TokenUsage
from .attachments import attach_files
from .refused_images import reply_despite_images
from .stale_pauses import cancel_pause_in_history
from .turn import Turn

_TRUNCATED_CALL = (
    "your reply was cut off at the token limit, so this call did not run. "
    "Make it again with shorter arguments, or in several parts."
)
_TRUNCATED_ANSWER = (
    "Your reply was cut off at the token limit. Give the whole answer again, but shorter."
)
_RETRY = "toolcell.retry"


async def run_agent(context: RunContext) -> Run[Any]:
    """Run an agent through the interceptors, within its timeout, and release what the run
    opened."""
    agent, started = context.agent, time.perf_counter()
    timer = asyncio.timeout(agent.timeout)
    try:
        if not agent.active:
            raise RunError(f'agent "{agent.name}" is not active. Make it with active=True.')
        await cancel_pause_in_history(context)
        try:
            async with timer:
                run = await run_services(context).run(context)
        except TimeoutError:
            if not timer.expired():
                raise
            raise RunTimeoutError(
                f'agent "{agent.name}" did not finish within its timeout of {agent.timeout:g} s.'
            ) from None
    except RunError as error:
        error.messages = Messages(context.history + context.messages).paired()
        error.usage = context.usage
        raise
    finally:
        await run_state(context).release()
    run.duration = time.perf_counter() - started
    return run


async def run_steps(context: RunContext) -> Run[Any]:
    agent = context.agent
    await attach_files(context)
    while context.steps < agent.max_steps or Turn in context.scratch:
        step = await run_services(context).step(context)
        if step.final or step.paused:
            run: Run[Any] = Run(
                agent=agent.name,
                messages=Messages(context.history + context.messages),
                new_messages=context.messages,
                usage=context.usage,
                tool_calls=context.tool_calls,
                steps=context.steps,
                state=context.state,
                paused=step.paused,
            )
            run.output = step.output
            return run
    raise MaxStepsError(
        f'agent "{agent.name}" had no answer after max_steps={agent.max_steps} requests to its '
        "model. Raise max_steps, or look in this error's `messages` for repeated calls."
    )


async def run_step(context: RunContext) -> Step:
    if paused := context.scratch.pop(Turn, None):
        waiting = next(each for each in reversed(context.messages) if each.tool_calls)
        return await Turn(context, waiting).resume(paused)
    context.steps += 1
    reply = await _ask(context)
    message = reply.message
    if reply.finish == "refusal":
        said = f": {message.content}" if message.content else "."
        raise RefusalError(f'the model of agent "{context.agent.name}" declined to answer{said}')
    if message.tool_calls:
        turn = Turn(context, message)
        return turn.refuse(_TRUNCATED_CALL) if reply.finish == "length" else await turn.run()
    if reply.finish == "length":
        retry_answer(context, _TRUNCATED_ANSWER, "was cut off at the token limit. Raise max_tokens")
        return Step(message)
    return Step(message, final=True, output=message.content)


def retry_answer(context: RunContext, advice: str, problem: str) -> None:
    """Ask the model for another answer, or raise `OutputError` if it has no retries left."""
    agent = context.agent
    if sum(_RETRY in message.metadata for message in context.messages) >= agent.output_retries:
        raise OutputError(
            f'with output_retries={agent.output_retries}, the answer of agent "{agent.name}" '
            f"{problem}."
        )
    context.messages.append(Message.user(advice, metadata={_RETRY: True}))
    if emit := run_state(context).emit:
        emit(context.messages[-1])


async def _ask(context: RunContext) -> ModelReply:
    request = ModelRequest(context, Messages(context.history + context.messages))
    if not (emit := run_state(context).emit):
        return await run_services(context).model(request)
    streamed = False

    def on_text(text: str) -> None:
        nonlocal streamed
        streamed = True
        emit(TextDelta(text))

    reply = await run_services(context).model(replace(request, on_text=on_text))
    if reply.message.content and not streamed:  # From a cache, or a model that does not stream.
        on_text(reply.message.content)
    return reply


async def ask_model(request: ModelRequest) -> ModelReply:
    """The innermost model handler.

    It pairs each tool call with a result, since interceptors may have dropped messages.
    """
    if request.model is None:
        raise ModelError("the request has no model. Keep InjectModel in the executor's pipeline.")
    messages = for_model(Messages(request.messages).paired(), request.model)
    reply = await reply_despite_images(request.model, replace(request, messages=messages))
    calls = reply.message.tool_calls
    if len({call.id for call in calls if call.id}) < len(calls):
        # Some local servers repeat or omit ids.
        calls = tuple(replace(call, id=f"call_{new_id()}") for call in calls)
        return replace(reply, message=replace(reply.message, tool_calls=calls))
    return reply


def add_usage(context: RunContext, usage: TokenUsage) -> None:
    """Count it for this run, and for each run that delegated to it."""
    context.usage += usage
    if context.parent:
        add_usage(context.parent, usage)
