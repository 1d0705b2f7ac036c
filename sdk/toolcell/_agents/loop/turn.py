"""The tool calls of one message from the model: run together, or held for approval."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ..._shared.errors import InvalidArgumentError
from ..._utils.concurrency import call_off_loop
from ..tools.formatting import as_text
from ..tools.invocation import (
    SubAgentPaused,
    as_message,
    build_tool_request,
    call_through_interceptors,
    error_result,
    needs_approval,
    run_prechecks,
    with_call_details,
)
from ..types.core import RunContext, run_services, run_state
from ..types.messages import (
    Message,
    Messages,
    ToolCall,
    message_from_dict,
    message_to_dict,
    missing_result,
    new_id,
)
from ..types.options import as_options, options_to_dict
from ..types.paused import PausedRun, decisions_of, finished_results, snapshot_of
from ..types.results import Step, ToolOutput, ToolResult
from ..types.usage import TokenUsage
from .stale_pauses import check_not_moved_on, pause_id, stale


class Turn:
    def __init__(self, context: RunContext, message: Message) -> None:
        self._context, self._message = context, message
        self._results: dict[str, ToolResult] = {}
        self._resumed = False
        # These are keyed by call id.
        self._answered: dict[str, Message] = {}
        self._decisions: dict[str, bool | str] = {}
        self._waiting: dict[str, dict[str, Any]] = {}
        self._children: dict[str, dict[str, Any]] = {}

    async def resume(self, paused: PausedRun) -> Step:
        stored, self._resumed = snapshot_of(paused), True
        # Only the top-level run claims the approval, since a sub-agent's snapshot is inside its
        # parent's.
        if not self._context.parent and not await call_off_loop(
            run_services(self._context).claim_approval, stored["id"]
        ):
            raise stale(self._context)
        self._answered = {message.call_id: message for message in finished_results(paused)}
        self._decisions = {
            call_id: decisions_of(paused)[each["id"]] for call_id, each in stored["waiting"].items()
        }
        self._context.scratch[PausedRun] = {
            call_id: PausedRun(child, decisions_of(paused))
            for call_id, child in stored["children"].items()
        }
        return await self.run()

    def refuse(self, why: str) -> Step:
        for call in self._message.tool_calls:
            self._emit(call)
            self._record(with_call_details(error_result(why), call))
        return self._finish()

    async def run(self) -> Step:
        calls = [call for call in self._message.tool_calls if call.id not in self._answered]
        try:
            await (self._run_call(calls[0]) if len(calls) == 1 else self._run_in_parallel(calls))
        except BaseException:
            self._finish()
            raise
        if self._waiting or self._children:
            return Step(self._message, self._collect(), paused=self._pause())
        return self._finish()

    async def _run_in_parallel(self, calls: Sequence[ToolCall]) -> None:
        tasks = [asyncio.create_task(self._run_call(call)) for call in calls]
        try:
            await asyncio.gather(*tasks)
        except BaseException:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            raise

    async def _run_call(self, written: ToolCall) -> None:
        request = await build_tool_request(self._context, written)
        call, decision = request.call, self._decisions.get(written.id)
        why = ""
        if decision is None and await needs_approval(request):
            if not (why := await run_prechecks(request)):
                pending = {"id": new_id(), "name": call.name, "arguments": call.arguments}
                self._waiting[call.id] = pending
                return
        elif decision is not None and decision is not True:
            why = f"the user did not approve this call, so it did not run. {decision or ''}"
        self._emit(call)
        if why:
            self._record(with_call_details(error_result(why.strip()), call))
            return
        if run_state(self._context).emits_tool_output:
            request = replace(
                request, on_log=lambda stream, text: self._emit(ToolOutput(text, stream, call.id))
            )
        try:
            self._record(await call_through_interceptors(request))
        except SubAgentPaused as paused:
            self._children[call.id] = paused.stored

    def _emit(self, event: ToolCall | ToolOutput | ToolResult) -> None:
        if emit := run_state(self._context).emit:
            emit(event)

    def _record(self, result: ToolResult) -> None:
        self._results[result.call_id] = result
        self._answered[result.call_id] = as_message(self._context, result)
        self._emit(result)

    def _collect(self) -> list[ToolResult]:
        calls = self._message.tool_calls
        results = [self._results[call.id] for call in calls if call.id in self._results]
        self._context.tool_calls += results
        return results

    def _finish(self) -> Step:
        for call in self._message.tool_calls:
            self._context.messages.append(self._answered.get(call.id) or missing_result(call))
        return Step(self._message, self._collect())

    def _pause(self) -> PausedRun:
        context = self._context
        order = [call.id for call in self._message.tool_calls]
        given = context.session_context
        stored = {
            # A turn that pauses again has used up the id that its messages give.
            "id": new_id() if self._resumed else pause_id(context.messages),
            "agent": context.agent.name,
            "user": context.user,
            "thread": context.thread,
            "state": dict(context.state),
            "context": given if isinstance(given, str) else json.loads(as_text(dict(given))),
            "options": options_to_dict(context.options),
            "output": run_state(context).output is not None,
            "history": [*map(message_to_dict, context.history)],
            "messages": [*map(message_to_dict, context.messages)],
            "delegated": run_state(context).delegated,
            "steps": context.steps,
            "usage": dict(vars(context.usage)),
            "answered": [*map(message_to_dict, self._answered.values())],
            "waiting": {each: self._waiting[each] for each in order if each in self._waiting},
            "children": {each: self._children[each] for each in order if each in self._children},
        }
        return PausedRun(stored, {})


def restore(context: RunContext, paused: PausedRun) -> None:
    """Load a paused run's snapshot into a new context."""
    stored, name = snapshot_of(paused), context.agent.name
    if stored["agent"] != name:
        raise InvalidArgumentError(
            f'this run was paused by agent "{stored["agent"]}", not "{name}".'
        )
    for owner, given in {"user": context.user, "thread": context.thread}.items():
        if given not in (None, stored[owner]):
            raise InvalidArgumentError(f"this paused run does not belong to {owner} {given!r}.")
    if stored["output"] and run_state(context).output is None:
        raise InvalidArgumentError("this run was started with `output=`. Give it again to resume.")
    if undecided := [call.name for call in paused.calls if call.id not in decisions_of(paused)]:
        raise InvalidArgumentError(
            f"there is no decision yet on {', '.join(undecided)}. "
            "Resume with paused.approve() or paused.deny()."
        )
    context.user, context.thread = stored["user"], stored["thread"]
    context.state = stored["state"] | context.state
    context.session_context = context.session_context or stored["context"]
    context.options = as_options(stored["options"]) | context.options
    given_history = context.history
    context.history = Messages(map(message_from_dict, stored["history"]))
    context.messages = Messages(map(message_from_dict, stored["messages"]))
    check_not_moved_on(context, given_history)
    context.steps, context.usage = stored["steps"], TokenUsage(**stored["usage"])
    run_state(context).resumed_from = paused
    run_state(context).delegated |= bool(stored.get("delegated"))
    context.scratch[Turn] = paused
