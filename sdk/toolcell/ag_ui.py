"""A run's events for a web page, in the AG-UI protocol."""

import asyncio
import base64
import contextlib
import json
import logging
import mimetypes
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ._agents.tools.formatting import as_text
from ._agents.types.messages import Message, ToolCall, new_id
from ._agents.types.paused import PausedRun, PendingCall
from ._agents.types.results import Event, Run, TextDelta, ToolOutput, ToolResult
from ._utils.concurrency import call_off_loop
from ._utils.extras import require

if TYPE_CHECKING:
    import anyio
    import sse_starlette
    from ag_ui import core
else:
    core, sse_starlette, anyio = (
        require(module, "ag-ui", "toolcell.ag_ui")
        for module in ("ag_ui.core", "sse_starlette", "anyio")
    )

__all__ = ["decide", "events", "response"]

_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


async def events(
    stream: AsyncGenerator[Event[Any], None],
    *,
    thread_id: str,
    run_id: str = "",
    on_end: Callable[[Run[Any]], object] | None = None,
) -> AsyncGenerator[core.BaseEvent, None]:
    """Turn `executor.stream(...)` into AG-UI events. Closing them cancels the run.

    `on_end` gets the `Run` before the page hears that it has ended, so that the app can store
    `run.paused`. An exception is logged, and the page is told only its type.
    """
    run_id, translator = run_id or new_id(), _Translator()
    async with contextlib.aclosing(stream):
        yield core.RunStartedEvent(
            thread_id=thread_id, run_id=run_id, protocol_version=core.PROTOCOL_VERSION
        )
        try:
            async for event in stream:
                for each in translator.translate(event):
                    yield each
                if isinstance(event, Run):
                    if on_end:
                        await call_off_loop(on_end, event)
                    yield _finished(event, thread_id, run_id)
        except Exception as error:
            # Its text is for the operator: it may name a host, or quote a provider.
            logging.getLogger("toolcell.ag_ui").exception("run %r failed", run_id)
            for each in translator.end_text():
                yield each
            kind = type(error).__name__
            message = f"The run failed with {kind}. The app's log has the details."
            yield core.RunErrorEvent(message=message, code=kind)


def response(
    stream: AsyncGenerator[Event[Any], None],
    *,
    thread_id: str,
    run_id: str = "",
    on_end: Callable[[Run[Any]], object] | None = None,
) -> sse_starlette.EventSourceResponse:
    """Send `events` as server-sent events, from Starlette or FastAPI.

    If the page disconnects, the run is cancelled.
    """
    translated = events(stream, thread_id=thread_id, run_id=run_id, on_end=on_end)
    return sse_starlette.EventSourceResponse(_as_json(translated), sep="\n")


def decide(paused: PausedRun, resume: Iterable[core.ResumeEntry] | None) -> PausedRun:
    """Apply the `resume` of a page's request. Only `{"approved": true}` approves a call."""
    for entry in resume or ():
        answer = entry.payload if isinstance(entry.payload, dict) else {}
        if entry.status == "resolved" and answer.get("approved") is True:
            paused = paused.approve(entry.interrupt_id)
        else:
            paused = paused.deny(entry.interrupt_id, reason=answer.get("reason") or "")
    return paused


async def _as_json(translated: AsyncGenerator[core.BaseEvent, None]) -> AsyncGenerator[str, None]:
    # After a disconnect, anyio cancels the response's task again at every await. That would stop
    # the run from cleaning up and saving its thread, so it gets a task of its own.
    queue: asyncio.Queue[core.BaseEvent | None] = asyncio.Queue()

    async def fill_queue() -> None:
        async for event in translated:
            queue.put_nowait(event)

    task = asyncio.create_task(fill_queue())
    task.add_done_callback(lambda _: queue.put_nowait(None))
    try:
        while event := await queue.get():
            # Unlike the protocol's encoder, this takes half of a surrogate pair.
            yield json.dumps(event.model_dump(by_alias=True))
    finally:
        task.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([task])


class _Translator:
    """Groups a run's text and calls into the assistant's messages."""

    def __init__(self) -> None:
        self._message_id, self._in_text = new_id(), False
        # A page needs ids that are unique in its thread. Some models use the same in every turn,
        # and a call of a sub-agent that paused comes again when it resumes.
        self._call_ids: dict[str, str] = {}

    def translate(self, event: Event[Any]) -> Iterator[core.BaseEvent]:
        if not isinstance(event, TextDelta):
            yield from self.end_text()
        match event:
            case TextDelta(text) if text:
                if not self._in_text:
                    self._message_id, self._in_text = new_id(), True
                    yield core.TextMessageStartEvent(message_id=self._message_id, role="assistant")
                yield core.TextMessageContentEvent(message_id=self._message_id, delta=text)
            case ToolCall():
                yield from self._call(event)
            case ToolOutput():
                call_id = self._call_ids[event.call_id]
                yield _custom("output", toolCallId=call_id, stream=event.stream, text=event.text)
            case ToolResult():
                yield from self._result(event)
            case Message():
                yield _custom("discard", messageId=self._message_id)
                self._message_id = new_id()

    def end_text(self) -> Iterator[core.BaseEvent]:
        if self._in_text:
            self._in_text = False
            yield core.TextMessageEndEvent(message_id=self._message_id)

    def _call(self, call: ToolCall) -> Iterator[core.BaseEvent]:
        call_id = self._call_ids[call.id] = f"call_{new_id()}"
        yield core.ToolCallStartEvent(
            tool_call_id=call_id, tool_call_name=call.name, parent_message_id=self._message_id
        )
        yield core.ToolCallArgsEvent(tool_call_id=call_id, delta=as_text(call.arguments))
        yield core.ToolCallEndEvent(tool_call_id=call_id)

    def _result(self, result: ToolResult) -> Iterator[core.BaseEvent]:
        call_id = self._call_ids[result.call_id]
        known = result.result.media_types if result.result else {}
        for name, content in result.files.items():
            kind = known.get(name) or mimetypes.guess_type(name)[0] or "application/octet-stream"
            data = base64.b64encode(content).decode()
            yield _custom("file", toolCallId=call_id, name=name, mediaType=kind, data=data)
        yield core.ToolCallResultEvent(
            message_id=new_id(),
            tool_call_id=call_id,
            content=result.content,
            role="tool",
            metadata={"ok": result.ok},
        )
        self._message_id = new_id()


def _custom(kind: str, **value: str) -> core.CustomEvent:
    return core.CustomEvent(name=f"toolcell.{kind}", value=value)


def _finished(run: Run[Any], thread_id: str, run_id: str) -> core.RunFinishedEvent:
    if run.paused:
        outcome = core.RunFinishedInterruptOutcome(interrupts=[*map(_interrupt, run.paused.calls)])
        return core.RunFinishedEvent(thread_id=thread_id, run_id=run_id, outcome=outcome)
    return core.RunFinishedEvent(thread_id=thread_id, run_id=run_id, result=_plain(run.output))


def _interrupt(call: PendingCall) -> core.Interrupt:
    return core.Interrupt(
        id=call.id,
        reason="confirmation",
        message=f"Allow {call.name} to run with {as_text(call.arguments)}?",
        response_schema=_ANSWER,
        metadata={"agent": call.agent, "name": call.name, "arguments": _plain(call.arguments)},
    )


def _plain(value: Any) -> Any:
    """The value as plain JSON, or failing that as text."""
    text = as_text(value)
    with contextlib.suppress(ValueError):
        return text if isinstance(value, str) else json.loads(text)
    return text
