import asyncio
import contextvars
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripting import is_paired, scripted, told

import toolcell
from toolcell import (
    Agent,
    Executor,
    InvalidArgumentError,
    MaxStepsError,
    Message,
    ModelError,
    Options,
    OutputError,
    Run,
    RunContext,
    RunError,
    RunTimeoutError,
    ScriptedModel,
    TextDelta,
    TokenUsage,
    ToolCall,
    ToolResult,
    tool,
)
from toolcell.models import ModelReply


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def hang() -> None:
    await asyncio.Event().wait()


def test_a_run_loops_until_there_is_an_answer():
    agent = scripted(ToolCall("add", {"a": 1, "b": 2}), "It is 3.", tools=[add])
    run = Executor().run_sync(agent, "Add them")
    assert run.output == run.message.content == "It is 3."
    assert [m.role for m in run.messages] == ["user", "assistant", "tool", "assistant"]
    assert [(c.name, c.arguments, c.value) for c in run.tool_calls] == [
        ("add", {"a": 1, "b": 2}, 3)
    ]
    assert (run.steps, run.usage, run.usage.total_tokens) == (2, TokenUsage(5, 3, 2), 8)
    assert run.duration > run.tool_calls[0].duration > 0


def test_history_comes_first_and_is_not_changed():
    agent = scripted("one", "two")
    first = Executor().run_sync(agent, "a")
    second = Executor().run_sync(
        agent, Message.user("b", metadata={"k": 1}), history=first.messages
    )
    assert [m.content for m in agent.model.requests[1].messages] == ["a", "one", "b"]
    assert [m.content for m in second.new_messages] == ["b", "two"]
    assert (len(first.messages), len(second.messages)) == (2, 4)


def test_a_cut_history_reaches_the_model_with_every_call_paired():
    history = [Message.tool_result("3", "gone", "add"), Message.tool_call("add", {}, "open")]
    agent = scripted("fine")
    Executor().run_sync(agent, "go on", history=history)
    sent = agent.model.requests[0].messages
    assert [(m.role, m.call_id) for m in sent] == [
        ("assistant", ""),
        ("tool", "open"),
        ("user", ""),
    ]


def test_a_runs_options_override_the_agents():
    agent = scripted("ok", options={"temperature": 0.5, "max_tokens": 9, "extra": {"seed": 1}})
    Executor().run_sync(agent, "go", options=Options(temperature=0, extra={"user": "u"}))
    wanted = Options(temperature=0, max_tokens=9, extra={"seed": 1, "user": "u"})
    assert agent.model.requests[0].options == wanted


def test_one_turns_calls_run_together_and_are_answered_in_order():
    count = 40
    everyone = threading.Barrier(count, timeout=20)

    def meet(number: int) -> int:
        everyone.wait()
        return number

    calls = [ToolCall("meet", {"number": number}) for number in range(count)]
    run = Executor().run_sync(scripted(calls, "done", tools=[meet]), "go")
    assert told(run) == [*map(str, range(count))]


@pytest.mark.parametrize("call_id", ["", "call_0"])
def test_calls_with_no_id_of_their_own_get_one(call_id):
    calls = [ToolCall("add", {"a": a, "b": 1}, call_id) for a in (1, 2)]
    run = Executor().run_sync(scripted(calls, "done", tools=[add]), "go")
    assert told(run) == ["2", "3"]
    assert is_paired(run.messages)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (ToolCall("ad"), 'there is no tool "ad". Did you mean "add"?'),
        (ToolCall("zzz"), "Choose from: add."),
        (ToolCall("add", {"a": "x"}), "a: Input should be a valid integer"),
        (ToolCall("add", {"a": 1}), "b: Field required"),
        (ToolCall("add", {"a": 1, "b": 2, "c": 3}), "c: Extra inputs"),
        (ToolCall("add", '{"a": 1, "b'), "not valid JSON"),
        (ToolCall("add", "[1, 2]"), "must be a JSON object"),
        (ToolCall("add", "[" * 100_000), "nested too deeply"),
    ],
)
def test_the_model_is_told_what_was_wrong(call, said):
    run = Executor().run_sync(scripted(call, "sorry", tools=[add]), "go")
    assert said in told(run)[0]
    assert run.messages[2].is_error
    assert not run.tool_calls[0].ok


def test_a_call_that_was_cut_off_never_runs():
    ran = []
    erase = tool(lambda path="/": ran.append(path), name="erase")
    cut = ModelReply(Message.tool_call("erase", {}), finish="length")
    run = Executor().run_sync(scripted(cut, "sorry", tools=[erase]), "go")
    assert not ran
    assert "cut off at the token limit" in told(run)[0]


def test_an_answer_that_was_cut_off_is_asked_for_again():
    cut = ModelReply(Message.assistant("It was a dark and"), finish="length")
    run = Executor().run_sync(scripted(cut, "Short."), "go")
    assert run.output == "Short."
    assert "cut off" in run.messages[2].content
    with pytest.raises(OutputError, match="Raise max_tokens") as raised:
        Executor().run_sync(scripted(cut, cut), "go")
    assert raised.value.messages.last.content == "It was a dark and"


@pytest.mark.parametrize(("window", "most"), [(200_000, 50_100), (1000, 1100)])
def test_the_model_gets_an_excerpt_of_megabytes_and_the_app_gets_all(window, most):
    text = "head" + "x" * 5_000_000 + "tail"
    big = tool(lambda: text, name="big")
    agent = scripted(ToolCall("big"), "done", tools=[big], context_window=window)
    run = Executor().run_sync(agent, "go")
    (excerpt,) = told(run)
    assert len(excerpt) < most
    assert (excerpt[:4], excerpt[-4:]) == ("head", "tail")
    assert "of 5,000,008 characters left out" in excerpt
    assert run.tool_calls[0].value == run.tool_calls[0].content == text


def test_passing_max_steps_raises_with_the_messages():
    model = ScriptedModel(ToolCall("add", {"a": 1, "b": 1}), repeat=True)
    with pytest.raises(MaxStepsError, match="max_steps=3") as raised:
        Executor().run_sync(Agent("looper", model, tools=[add], max_steps=3), "go")
    assert (len(raised.value.messages), raised.value.usage.requests) == (7, 3)
    assert is_paired(raised.value.messages)
    assert Executor().run_sync(scripted("just", max_steps=1), "go").output == "just"


def test_a_timeout_keeps_the_results_that_came_and_marks_the_rest():
    async def quick() -> str:
        return "here"

    agent = scripted([ToolCall("hang"), ToolCall("quick")], tools=[hang, quick], timeout=0.3)
    with pytest.raises(RunTimeoutError, match=r"timeout of 0\.3 s") as raised:
        Executor().run_sync(agent, "go")
    assert is_paired(raised.value.messages)
    assert [text[:23] for text in told(raised.value)] == ["This call has no result", "here"]


def test_an_inactive_agent_refuses_to_run():
    agent = scripted("hello", active=False)
    with pytest.raises(RunError, match="is not active"):
        Executor().run_sync(agent, "go")
    assert not agent.model.requests


@pytest.mark.parametrize(
    ("name", "said"),
    [("gpt-4o", '"openai:gpt-4o"'), ("opneai:gpt-4o", '"openai:gpt-4o"'), ("fsat", '"fast"')],
)
def test_an_unknown_model_raises_with_the_messages(name, said):
    with pytest.raises(ModelError, match=f"Did you mean {said}") as raised:
        Executor(models={"fast": ScriptedModel()}).run_sync(Agent("a", name), "hello")
    assert raised.value.messages == [Message.user("hello")]


def test_a_model_may_have_a_name_of_the_apps():
    executor = Executor(models={"fast": ScriptedModel("hi")})
    assert executor.run_sync(Agent("a", "fast"), "hello").output == "hi"


@pytest.mark.parametrize(
    ("prompt", "options", "said"),
    [
        (" ", {}, "the prompt must be"),
        ([Message.user("a")], {}, "go in `history`"),
        ("go", {"histroy": []}, 'Did you mean "history"'),
        ("go", {"history": [{"role": "user"}]}, "Message objects"),
        ("go", {"user": 7}, "user must be text"),
        ("go", {"output": "json"}, "output must be a pydantic model"),
        ("go", {"options": {"temprature": 1}}, 'Did you mean "temperature"'),
    ],
)
def test_bad_arguments_are_refused_before_the_model_is_asked(prompt, options, said):
    with pytest.raises(InvalidArgumentError, match=said):
        Executor().run_sync(scripted(), prompt, **options)


async def test_a_stream_gives_text_calls_results_and_then_the_run():
    first = Message.assistant("Let me see.", [ToolCall("add", '{"a": 1, "b": 2}')])
    agent = scripted(first, "It is 3.", tools=[add])
    events = [event async for event in Executor().stream(agent, "go")]
    text = [TextDelta] * 3
    assert [*map(type, events)] == [*text, ToolCall, ToolResult, *text, Run]
    assert (events[3].arguments, events[4].value) == ({"a": 1, "b": 2}, 3)
    assert "".join(event.text for event in events[5:8]) == events[-1].output


async def test_a_stream_says_when_an_answer_is_asked_for_again():
    events = [event async for event in Executor().stream(scripted("x", "4"), "go", output=int)]
    assert [*map(type, events)] == [TextDelta, Message, TextDelta, Run]
    assert events[-1].output == 4


async def test_a_stream_raises_the_runs_error():
    with pytest.raises(ModelError, match="Add a reply"):
        async for _ in Executor().stream(scripted(), "go"):
            pass


async def test_leaving_a_stream_cancels_the_run():
    cancelled = asyncio.Event()

    async def wait() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    async for event in Executor().stream(scripted(ToolCall("wait"), tools=[wait]), "go"):
        if isinstance(event, ToolCall):
            break
    await asyncio.wait_for(cancelled.wait(), 20)


async def test_sync_calls_work_inside_a_running_loop_and_inside_tools():
    async def inner() -> str:
        return Executor().run_sync(scripted("deep"), "go").output

    def outer() -> str:
        return told(Executor().run_sync(scripted(ToolCall("inner"), "", tools=[inner]), "go"))[0]

    assert told(Executor().run_sync(scripted(ToolCall("outer"), "", tools=[outer]), "go")) == [
        "deep"
    ]


def test_tools_see_the_callers_context_variables():
    request = contextvars.ContextVar("request")
    request.set("r-1")
    assert Executor().call_tool_sync(tool(lambda: request.get(), name="which")).value == "r-1"


def test_threads_share_an_executor_and_each_run_keeps_its_own_state():
    def mark(context: RunContext) -> str:
        context.state["seen"] = context.user
        return context.user

    reply = lambda request: (
        request.messages.last.content if request.context.tool_calls else ToolCall("mark")
    )
    agent, executor = Agent("a", ScriptedModel(reply, repeat=True), tools=[mark]), Executor()
    users, shared = [f"user{number}" for number in range(32)], {}
    with ThreadPoolExecutor(16) as pool:
        runs = list(pool.map(lambda u: executor.run_sync(agent, "go", user=u, state=shared), users))
    assert [run.output for run in runs] == [run.state["seen"] for run in runs] == users
    assert not shared


def test_ctrl_c_cancels_a_sync_run():
    program = """
import asyncio
from toolcell import *
async def wait():
    try:
        print("waiting", flush=True)
        await asyncio.sleep(100)
    finally:
        print("cancelled", flush=True)
try:
    Executor().run_sync(Agent("a", ScriptedModel(ToolCall("wait")), tools=[wait]), "go")
except KeyboardInterrupt:
    print("interrupted")
"""
    # A run in the background inherits an ignored SIGINT.
    allow = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", allow + program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        assert app.stdout.readline() == "waiting\n"
        app.send_signal(signal.SIGINT)
        assert app.stdout.read() == "cancelled\ninterrupted\n"


def test_ctrl_c_cancels_a_sync_run_that_has_only_just_started(monkeypatch):
    started, cancelled = threading.Event(), threading.Event()
    schedule, caller = asyncio.BaseEventLoop.call_soon_threadsafe, threading.current_thread()

    async def wait():
        try:
            started.set()
            await asyncio.sleep(100)
        finally:
            cancelled.set()

    def interrupted(*args, **options):
        handle = schedule(*args, **options)
        if threading.current_thread() is not caller:
            return handle
        monkeypatch.undo()
        assert started.wait(30)
        raise KeyboardInterrupt

    monkeypatch.setattr(asyncio.BaseEventLoop, "call_soon_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Executor().run_sync(Agent("a", ScriptedModel(ToolCall("wait")), tools=[wait]), "go")
    assert cancelled.wait(30)


def test_importing_loads_no_library_that_is_not_needed():
    program = """
import sys, toolcell
assert "toolcell._agents" not in sys.modules
import toolcell.models, toolcell.interceptors
from toolcell import *
toolcell.models.OpenAIModel("m"), toolcell.models.AnthropicModel("m")
print(*{name.partition(".")[0] for name in sys.modules})
"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    heavy = {"openai", "anthropic", "langchain_core", "pydantic_ai", "jsonschema_rs", "pydantic"}
    assert not {*heavy, "executor_server"} & set(loaded)
    assert set(toolcell.__all__) <= set(dir(toolcell))
