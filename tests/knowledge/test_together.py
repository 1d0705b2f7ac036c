"""Where the parts meet: skills, threads, approval, delegation, condensing and the judge."""

import asyncio
import contextlib
from datetime import date

import pytest

from toolcell import (
    Agent,
    Executor,
    InvalidArgumentError,
    Message,
    ModelError,
    PausedRun,
    Registry,
    Run,
    RunContext,
    ScriptedModel,
    TextDelta,
    Toolbox,
    ToolCall,
    ToolResult,
    tool,
)
from toolcell._agents.types.arguments import read_arguments
from toolcell.condensing import Condense
from toolcell.interceptors import Cache, RateLimit, Retry
from toolcell.judge import Judge
from toolcell.learning import Learning
from toolcell.memory import Memory
from toolcell.skills import Skill, Skills
from toolcell.threads import Threads

LOAD = ToolCall("load_skill", {"name": "banking"})
BANKING = Skill("banking", "Move money.", "Count twice.", tools=["bank"])


@tool
def balance() -> int:
    return 120


@tool(needs_approval=True)
def pay() -> str:
    return "paid"


@tool
def draw() -> ToolResult:
    return ToolResult("Drawn.", files={"chart.png": b"chart"})


class Connection:
    """Tools that are opened for each run, as an MCP server's are."""

    opened = 0

    @contextlib.asynccontextmanager
    async def open_tools(self, context):
        self.opened += 1
        await asyncio.sleep(0)
        yield [balance]


def long_chat():
    return [Message.user(f"Note {number}. " + "word " * 100) for number in range(40)]


def stored(run):
    return PausedRun.from_json(run.paused.to_json())


def test_a_skill_whose_tools_need_a_connection_is_loaded_again_in_the_next_run():
    connection = Connection()
    executor = Executor(registry=Registry(Toolbox("bank", [connection])))
    executor = executor.with_interceptors(Threads("memory:"))
    twice = [LOAD, ToolCall("load_skill", {"name": "banking"})]
    model = ScriptedModel(twice, "Ready.", ToolCall("balance"), "120.")
    agent = Agent("a", model, skills=[BANKING], timeout=10)
    executor.run_sync(agent, "Get ready.", user="ann")
    assert executor.run_sync(agent, "How much?", user="ann").tool_calls[0].value == 120
    assert connection.opened == 2


def test_a_skill_that_names_a_toolbox_does_not_open_the_gate_around_it():
    executor = Executor(registry=Registry(Toolbox("bank", [balance])))
    staff = Toolbox("staff", ["bank"], gate=lambda context: context.user == "teller")
    model = ScriptedModel(LOAD, ToolCall("balance"), "Done.", repeat=True)
    agent = Agent("a", model, tools=[staff], skills=[BANKING])
    assert "not allowed" in executor.run_sync(agent, "Go.", user="ann").tool_calls[1].content
    assert executor.run_sync(agent, "Go.", user="teller").tool_calls[1].value == 120


def test_a_skill_that_was_loaded_in_the_turn_that_paused_stays_loaded():
    executor = Executor(registry=Registry(Toolbox("bank", [balance])))
    model = ScriptedModel([LOAD, ToolCall("pay")], ToolCall("balance"), "Done.")
    agent = Agent("a", model, tools=[pay], skills=[BANKING])
    run = executor.run_sync(agent, stored(executor.run_sync(agent, "Go.")).approve())
    assert "Count twice." in model.requests[1].instructions
    assert [call.value for call in run.tool_calls] == ["paid", 120]


def test_all_the_parts_in_one_executor(tmp_path):
    store = f"sqlite:///{tmp_path}/state.db"

    def restarted():
        writer = ScriptedModel("They talked.", repeat=True)
        return Executor(registry=Registry(Toolbox("bank", [balance]))).with_interceptors(
            Threads(store, reread=True), Memory(store), Learning(store), Condense(model=writer)
        )

    async def streamed(prompt, **options):
        events = [event async for event in restarted().stream(lead, prompt, **options)]
        assert isinstance(events[-1], Run)
        return "".join(each.text for each in events if isinstance(each, TextDelta)), events[-1]

    clerk = Agent("clerk", ScriptedModel(ToolCall("pay"), "It is paid."), tools=[pay])
    turn = [
        LOAD,
        ToolCall("save_memory", {"content": "Banks in Lyon"}),
        ToolCall("ask_agent", {"name": "clerk", "question": "Pay."}),
    ]
    model = ScriptedModel(turn, ToolCall("balance"), "Paid.", "Hello.")
    lead = Agent("lead", model, skills=[BANKING], sub_agents=[clerk], context_window=4000)
    thread = Threads(store).collection(lead, user="ann")
    asyncio.run(thread.add(*long_chat()))

    _, first = asyncio.run(streamed("Pay the rent.", user="ann"))
    text, run = asyncio.run(streamed(stored(first).approve()))
    assert (text, run.tool_calls[-1].value) == ("Paid.", 120)
    assert asyncio.run(thread.all()) == run.messages == run.messages.paired()
    assert asyncio.run(Threads(store).usage(by="user")) == {"ann": run.usage}
    assert len(model.requests[-1].messages) < len(long_chat())
    assert all(each in model.requests[-1].instructions for each in ("Lyon", "Count twice."))

    restarted().run_sync(lead, "Where do I bank? In Lyon?", user="bob")
    assert len(model.requests[-1].messages) == 1
    assert not any(each in model.requests[-1].instructions for each in ("Lyon", "Count twice."))


def test_the_files_of_a_sub_agent_that_pauses_reach_the_app():
    model = ScriptedModel(ToolCall("draw"), ToolCall("pay"), "Done.")
    artist = Agent("artist", model, tools=[draw, pay])
    ask = ToolCall("ask_agent", {"name": "artist", "question": "Draw."})
    run = Executor().run_sync(Agent("lead", ScriptedModel(ask), sub_agents=[artist]), "Go.")
    assert run.paused
    assert run.files == {"chart.png": b"chart"}


def test_one_message_can_be_the_prompt_of_many_runs_of_a_thread():
    executor = Executor().with_interceptors(Threads("memory:"))
    agent, more = Agent("a", ScriptedModel("1", "2", "3")), Message.user("More.")
    *_, run = [executor.run_sync(agent, more, user="ann") for _ in range(3)]
    assert [each.content for each in run.messages] == ["More.", "1", "More.", "2", "More.", "3"]


def test_a_number_that_no_store_can_hold_goes_back_to_the_model():
    def double(x: float) -> float:
        return 2 * x

    threads = Threads("memory:")
    call = ToolCall("double", read_arguments('{"x": 1e999}'))  # As a provider reads it.
    agent = Agent("a", ScriptedModel(call, "Sorry."), tools=[double])
    run = Executor().with_interceptors(threads).run_sync(agent, "Go.", user="ann")
    assert "1e999 is too large" in run.tool_calls[0].content
    assert asyncio.run(threads.collection(agent, user="ann").all()) == run.messages


def test_a_prompt_that_cannot_be_stored_is_refused_before_anything_runs():
    model, prompt = ScriptedModel("Hello."), Message.user("Hi.", metadata={"on": date(2030, 1, 1)})
    executor = Executor().with_interceptors(Threads("memory:"))
    with pytest.raises(InvalidArgumentError, match=r"metadata\.on cannot be stored"):
        executor.run_sync(Agent("a", model), prompt, user="ann")
    assert not model.requests


def test_each_summary_is_counted_under_the_model_that_wrote_it():
    threads, writer = Threads("memory:"), ScriptedModel("They talked.", repeat=True, name="cheap")
    condense = Condense(model=writer, handoff_window=2000, share_history=True)
    ask = ToolCall("ask_agent", {"name": "expert", "question": "Well?"})
    expert = Agent("expert", ScriptedModel("Yes.", name="dear"))
    model = ScriptedModel(ask, "Done.", name="dear")
    lead = Agent("lead", model, sub_agents=[expert], context_window=3000)
    executor = Executor().with_interceptors(threads, condense)
    run = executor.run_sync(lead, "Go.", user="ann", history=long_chat())
    totals = asyncio.run(threads.usage(by="model"))
    assert totals["dear"] + totals["cheap"] == run.usage
    assert (totals["dear"].requests, totals["cheap"].requests) == (3, len(writer.requests))


def test_a_judge_can_use_an_executor_that_keeps_threads():
    threads, model = Threads("memory:"), ScriptedModel('{"reason": "Fine.", "score": 1}')
    executor = Executor(models={"smart": model}).with_interceptors(threads, Learning("memory:"))
    assert Judge("smart", executor=executor).grade_sync("Hi", rubric="Polite")
    assert not model.requests[0].tools
    assert asyncio.run(threads.count()) == 0


def test_a_paused_run_cannot_be_resumed_from_another_thread():
    agent = Agent("a", ScriptedModel(ToolCall("pay"), "Paid."), tools=[pay])
    approved = Executor().run_sync(agent, "Go.", thread="one").paused.approve()
    with pytest.raises(InvalidArgumentError, match="does not belong to thread 'two'"):
        Executor().run_sync(agent, approved, thread="two")
    assert Executor().run_sync(agent, approved, thread="one").output == "Paid."


def test_runs_and_sub_agents_do_not_share_the_lists_in_a_state():
    def buy(context: RunContext) -> None:
        context.state["cart"]["items"].append(f"{context.agent.name} for {context.user}")

    helper = Agent("helper", ScriptedModel(ToolCall("buy"), "Done.", repeat=True), tools=[buy])
    ask = ToolCall("ask_agent", {"name": "helper", "question": "Buy."})
    model = ScriptedModel(ToolCall("buy"), ask, "Done.", repeat=True)
    lead = Agent("lead", model, tools=[buy], sub_agents=[helper])
    start = {"cart": {"items": []}, "connection": Connection()}
    for user in ("ann", "bob"):
        run = Executor().run_sync(lead, "Go.", user=user, state=start)
        assert run.state == {**start, "cart": {"items": [f"lead for {user}"]}}


@pytest.mark.parametrize(
    ("shared", "thread", "finds"), [(False, "1", 1), (False, "2", 0), (True, "2", 1)]
)
def test_visitors_with_only_a_thread_learn_apart(shared, thread, finds):
    learning = Learning("memory:", shared=shared)
    executor = Executor().with_interceptors(learning)
    search = ToolCall("search_knowledge", {"query": "balance"})
    agent = Agent("a", ScriptedModel(ToolCall("balance"), "120.", search, "Done."), tools=[balance])
    executor.run_sync(agent, "Can I afford a divorce?", thread="1")
    assert len(executor.run_sync(agent, "Go.", thread=thread).tool_calls[0].value["found"]) == finds
    assert len(asyncio.run(learning.of(agent, thread=thread).success_rates())) == finds


def test_visitors_with_only_a_thread_do_not_share_cached_results():
    @tool
    def mine(context: RunContext) -> str:
        return context.thread

    executor = Executor().with_interceptors(Cache(tools=["mine"]))
    assert [executor.call_tool_sync(mine, thread=each).value for each in "12"] == ["1", "2"]


@pytest.mark.parametrize("query", ["cafes", "city"])
def test_skills_are_found_by_the_same_words_as_memories(query):
    skill, memory = Skill("guide", "Cafés in many cities"), Memory("memory:").of("ann")
    asyncio.run(memory.save(skill.description))
    assert asyncio.run(memory.recall(query))
    assert Skills(skill).search(query) == [skill]


def test_two_skills_that_name_one_server_tool_load_in_one_turn(client):
    client.register_tool("for_two_skills", "python", "def main(input): return 1")
    skills = [Skill(name, "Counts.", tools=["for_two_skills"]) for name in "ab"]
    loads = [ToolCall("load_skill", {"name": skill.name}) for skill in skills]
    agent = Agent("a", ScriptedModel(loads, ToolCall("for_two_skills"), "Done."), skills=skills)
    try:
        run = Executor(client).run_sync(agent, "Go.")
    finally:
        client.delete_tool("for_two_skills")
    assert [call.content for call in run.tool_calls if not call.ok] == []


@pytest.mark.parametrize("retry_is_outside", [False, True])
@pytest.mark.parametrize("handed_over", [False, True])
def test_a_summary_is_retried_and_counts_against_the_rate_limit(retry_is_outside, handed_over):
    history = [Message.user("word " * 200) for _ in range(6)]
    busy = ModelError("busy", retryable=True)

    def attempt(failures):
        counted = []
        writer = ScriptedModel(*[busy] * failures, *["A summary."] * 9)
        both = [Condense("summarise", model=writer, handoff_window=1000), Retry(2, delay=0)]
        limit = RateLimit(100, key=lambda context: counted.append(context.user))
        executor = Executor().with_interceptors(*both[:: -1 if retry_is_outside else 1], limit)
        agent = Agent("a", ScriptedModel("Done."), context_window=10**5 if handed_over else 1000)
        if handed_over:
            executor.delegate_sync(agent, agent, "Go.", history=history, user="ann")
        else:
            executor.run_sync(agent, "Go.", history=history, user="ann")
        return counted, len(writer.requests)

    counted, summaries = attempt(failures=1)
    assert summaries > 1 and counted == ["ann"] * (summaries + 1)
    with pytest.raises(ModelError, match="busy"):
        attempt(failures=2)
