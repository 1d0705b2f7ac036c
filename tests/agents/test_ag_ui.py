"""A run's events reach a page in the AG-UI protocol, through a real web server."""

import asyncio
import base64
import contextlib
import json
import socket

import httpx
import pytest
import uvicorn
from ag_ui.core import Event, RunAgentInput
from pydantic import BaseModel, TypeAdapter
from scripting import scripted
from starlette.applications import Starlette
from starlette.routing import Route

from toolcell import (
    CodeInterpreter,
    Executor,
    Message,
    ModelError,
    ToolCall,
    ag_ui,
    tool,
)
from toolcell.threads import Threads

EVENT = TypeAdapter(Event)
CALL = ["TOOL_CALL_START", "TOOL_CALL_ARGS", "TOOL_CALL_END"]
TEXT = ["TEXT_MESSAGE_START", "TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_END"]


@contextlib.asynccontextmanager
async def page(agent, executor=None, **options):
    """Serves an agent. Yields a function that starts a run, and yields its validated events."""
    executor, runs = executor or Executor(), []

    async def chat(request):
        asked = RunAgentInput.model_validate_json(await request.body())
        prompt = ag_ui.decide(runs[-1].paused, asked.resume) if asked.resume else "go"
        stream = executor.stream(agent, prompt, thread=asked.thread_id, tool_output=True, **options)
        return ag_ui.response(
            stream, thread_id=asked.thread_id, run_id=asked.run_id, on_end=runs.append
        )

    async def ask(**fields):
        body = {"threadId": "t", "runId": "r", "messages": [], **fields}
        async with http.stream("POST", "/", json=body) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            async for line in response.aiter_lines():
                if line.startswith("data: "):
                    yield EVENT.validate_python(json.loads(line.removeprefix("data: ")))

    app = Starlette(routes=[Route("/", chat, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
                yield ask
        finally:
            server.should_exit = True
            await serving


async def all_of(events):
    return [event async for event in events]


def kinds(events):
    """In order, without repeats."""
    names = [getattr(event, "name", None) or event.type.value for event in events]
    return [name for at, name in enumerate(names) if names[at - 1 : at] != [name]]


def of(kind, events):
    return [event for event in events if kinds([event]) == [kind]]


async def test_text_calls_output_and_files_come_in_order(client):
    code = "print('working', flush=True)\nopen('a.csv', 'w').write('x,y')"
    first = Message.assistant("Let me see.", [ToolCall("run_code", {"code": code}, "0")])
    failing = ToolCall("run_code", {}, "0")
    agent = scripted(first, failing, "Two\n\nlines \ud83d", tools=[CodeInterpreter()])
    async with page(agent, Executor(client)) as ask:
        events = await all_of(ask())
    assert kinds(events) == [
        *("RUN_STARTED", *TEXT, *CALL, "toolcell.output", "toolcell.file", "TOOL_CALL_RESULT"),
        *(*CALL, "TOOL_CALL_RESULT", *TEXT, "RUN_FINISHED"),
    ]
    assert {(each.thread_id, each.run_id) for each in (events[0], events[-1])} == {("t", "r")}
    said = "".join(each.delta for each in of("TEXT_MESSAGE_CONTENT", events))
    assert said == "Let me see.Two\n\nlines \ud83d"
    assert json.loads(of("TOOL_CALL_ARGS", events)[0].delta) == {"code": code}

    one, two = of("TOOL_CALL_START", events)
    assert one.parent_message_id == events[1].message_id != two.parent_message_id
    assert one.tool_call_id != two.tool_call_id
    results = [(each.tool_call_id, each.metadata["ok"]) for each in of("TOOL_CALL_RESULT", events)]
    assert results == [(one.tool_call_id, True), (two.tool_call_id, False)]
    output = [each.value for each in of("toolcell.output", events)]
    assert {(each["toolCallId"], each["stream"]) for each in output} == {
        (one.tool_call_id, "stdout")
    }
    assert "".join(each["text"] for each in output) == "working\n"
    assert of("toolcell.file", events)[0].value == {
        "toolCallId": one.tool_call_id,
        "name": "a.csv",
        "mediaType": "text/csv",
        "data": base64.b64encode(b"x,y").decode(),
    }


async def test_an_invalid_answer_is_discarded_and_a_typed_one_is_the_result():
    class City(BaseModel):
        name: str

    async with page(scripted("Oslo", '{"name": "Oslo"}'), output=City) as ask:
        events = await all_of(ask())
    assert kinds(events) == ["RUN_STARTED", *TEXT, "toolcell.discard", *TEXT, "RUN_FINISHED"]
    assert of("toolcell.discard", events)[0].value == {"messageId": events[1].message_id}
    assert events[-1].result == {"name": "Oslo"}


async def test_a_failure_ends_the_run_and_only_the_log_has_its_text(caplog):
    def breaks(request):
        request.on_text("Half")
        raise ModelError("db.internal refused the key")

    async with page(scripted(breaks)) as ask:
        events = await all_of(ask())
    assert kinds(events) == ["RUN_STARTED", *TEXT, "RUN_ERROR"]
    assert events[-1].code == "ModelError"
    assert "db.internal" in caplog.text and "db.internal" not in str(events)


@pytest.mark.parametrize(
    ("status", "payload", "told"),
    [
        ("resolved", {"approved": True}, "paid 5"),
        ("resolved", {"approved": "no", "reason": "Too dear."}, "did not run. Too dear."),
        ("cancelled", {"approved": True}, "did not run."),
    ],
)
async def test_a_pause_is_an_interrupt_that_the_page_answers(status, payload, told):
    @tool(needs_approval=True)
    def pay(euros: int) -> str:
        return f"paid {euros}"

    async with page(scripted(ToolCall("pay", {"euros": 5}), "Done.", tools=[pay])) as ask:
        _, finished = await all_of(ask())
        (waiting,) = finished.outcome.interrupts
        assert waiting.metadata == {"agent": "helper", "name": "pay", "arguments": {"euros": 5}}
        answer = {"interruptId": waiting.id, "status": status, "payload": payload}
        events = await all_of(ask(resume=[answer]))
    assert kinds(events) == ["RUN_STARTED", *CALL, "TOOL_CALL_RESULT", *TEXT, "RUN_FINISHED"]
    assert of("TOOL_CALL_RESULT", events)[0].content.endswith(told)


async def test_a_disconnect_cancels_the_run_which_still_cleans_up_and_saves(tmp_path):
    started, cleaned = asyncio.Event(), []

    @tool
    async def wait() -> None:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.05)
            cleaned.append(True)

    threads, agent = (
        Threads(f"sqlite:///{tmp_path}/threads.db"),
        scripted(ToolCall("wait"), tools=[wait]),
    )
    async with page(agent, Executor().with_interceptors(threads)) as ask:
        async with contextlib.aclosing(ask()) as events:
            await anext(events)
            await started.wait()
        async with asyncio.timeout(20):
            while not (saved := await threads.collection(agent, thread="t").all()):
                await asyncio.sleep(0.02)
    assert cleaned
    assert [message.role for message in saved] == ["user", "assistant", "tool"]
