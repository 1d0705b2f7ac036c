import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel
from scripting import is_paired, scripted, told

from toolcell import (
    Agent,
    ApprovalError,
    Executor,
    InvalidArgumentError,
    NotFoundError,
    PausedRun,
    ScriptedModel,
    ToolCall,
    ToolResult,
    tool,
)
from toolcell.threads import Threads


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(needs_approval=lambda context, arguments: arguments["amount"] > 10)
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay


def payments(*amounts):
    return [ToolCall("pay", {"amount": amount}) for amount in amounts]


def stored(paused):
    return PausedRun.from_json(paused.to_json())


def test_a_run_stops_and_resumes_with_a_yes_and_a_no(pay, paid):
    agent = scripted(payments(50, 5, 70), "done", tools=[pay])
    options = {
        "user": "ann",
        "thread": "t",
        "state": {"a": 1},
        "context": {"plan": "pro"},
        "options": {"top_p": 0.5},
    }
    run = Executor().run_sync(agent, "go", **options)
    assert paid == [5]
    with pytest.raises(ApprovalError, match="waits for approval of pay, pay"):
        _ = run.output
    first, second = run.paused.calls
    assert (first.agent, first.name, first.arguments) == ("helper", "pay", {"amount": 50})
    run = Executor().run_sync(agent, stored(run.paused.deny(second, reason="Too much.").approve()))
    assert (run.output, paid, run.steps, run.usage.requests) == ("done", [5, 50], 2, 2)
    assert told(run)[:2] == ["paid 50", "paid 5"]
    assert told(run)[2].endswith("did not run. Too much.")
    assert is_paired(run.messages)
    before, after = agent.model.requests
    assert (after.instructions, after.options) == (before.instructions, before.options)
    assert (after.context.user, after.context.thread, run.state) == ("ann", "t", {"a": 1})


def test_a_decision_is_acted_on_once(pay, paid):
    agent = scripted(payments(50), "done", tools=[pay])
    paused = Executor().run_sync(agent, "go").paused
    Executor().run_sync(agent, paused.approve())
    for again in (paused.approve(), stored(paused).approve(), paused.deny()):
        with pytest.raises(ApprovalError, match="resumed before"):
            Executor().run_sync(agent, again)
    assert paid == [50]


RESUME = """
import sys
from toolcell import *

@tool(needs_approval=True)
def pay(amount: int) -> None:
    print("paid", amount)

paused = PausedRun.from_json(open(sys.argv[1]).read())
agent = Agent("helper", ScriptedModel("done"), tools=[pay])
try:
    print(Executor().run_sync(agent, paused.approve()).output)
except ApprovalError:
    print("refused")
"""


def test_of_four_processes_that_resume_a_run_of_version_1_one_runs_the_call():
    command = [sys.executable, "-c", RESUME, Path(__file__).with_name("paused-run-v1.json")]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(4)]
    assert (
        sorted(each.communicate()[0] for each in racers) == ["paid 50\ndone\n"] + ["refused\n"] * 3
    )


def test_the_app_may_keep_the_record_itself(pay, paid, tmp_path):
    keys = []

    async def claim(key):
        keys.append(key)
        return keys.count(key) == 1

    agent = scripted(payments(50), "done", tools=[pay])
    approved = Executor().run_sync(agent, "go").paused.approve()
    (tmp_path / "file").touch()
    with pytest.raises(ApprovalError, match="cannot record the decision"):
        Executor(approvals=tmp_path / "file").run_sync(agent, approved)
    Executor(approvals=claim).run_sync(agent, approved)
    with pytest.raises(ApprovalError):
        Executor(approvals=claim).run_sync(agent, approved)
    assert (paid, len(keys)) == ([50], 2)


def test_a_yes_does_not_cover_a_later_call_with_the_same_id(pay, paid):
    call = ToolCall("pay", {"amount": 50}, "call_0")
    agent = scripted(call, call, tools=[pay])
    run = Executor().run_sync(agent, Executor().run_sync(agent, "go").paused.approve())
    assert (paid, len(run.paused.calls)) == ([50], 1)


def test_a_mistake_in_resuming_uses_nothing_up(pay, paid):
    class Receipt(BaseModel):
        total: int

    agent, executor = scripted(payments(50), '{"total": 50}', tools=[pay]), Executor()
    paused = executor.run_sync(agent, "go", output=Receipt, user="ann").paused
    mistakes = {
        "no decision yet on pay": (agent, paused, {"output": Receipt}),
        "Give it again": (agent, paused.approve(), {}),
        'paused by agent "helper"': (scripted(name="other"), paused.approve(), {}),
        "does not belong to user 'bob'": (agent, paused.approve(), {"user": "bob"}),
    }
    for said, (who, prompt, options) in mistakes.items():
        with pytest.raises(InvalidArgumentError, match=said):
            executor.run_sync(who, prompt, **options)
    with pytest.raises(NotFoundError):
        paused.approve("no-such-id")
    with pytest.raises(InvalidArgumentError, match="'steps' is missing"):
        PausedRun.from_json(paused.to_json().replace('"steps"', '"stops"'))
    assert executor.run_sync(agent, paused.approve(), output=Receipt).output == Receipt(total=50)


def test_nobody_is_asked_about_a_call_that_cannot_run(pay):
    run = Executor().run_sync(scripted(payments("all"), "sorry", tools=[pay]), "go")
    assert (run.paused, run.output) == (None, "sorry")


def test_a_gate_that_closed_in_the_meantime_wins_over_a_yes(paid):
    pay = tool(
        lambda: paid.append(1), name="pay", needs_approval=True, gate=lambda c: c.state["open"]
    )
    agent = scripted(ToolCall("pay"), "sorry", tools=[pay])
    paused = Executor().run_sync(agent, "go", state={"open": True}).paused
    run = Executor().run_sync(agent, paused.approve(), state={"open": False})
    assert (paid, told(run)) == ([], ['Error: you are not allowed to use the tool "pay".'])


async def test_a_sub_agents_call_pauses_the_whole_run(pay, paid):
    clerk = scripted(payments(50), payments(60), "both paid", name="clerk", tools=[pay])
    calls = [ToolCall("ask_agent", {"name": "clerk", "question": "Pay"}), *payments(1)]
    lead = Agent("lead", ScriptedModel(calls, "done"), tools=[pay], sub_agents=[clerk])
    run = await Executor().run(lead, "go")
    assert [(call.agent, call.arguments) for call in run.paused.calls] == [
        ("clerk", {"amount": 50})
    ]
    run = await Executor().run(lead, stored(run.paused).approve())
    *events, run = [event async for event in Executor().stream(lead, stored(run.paused).approve())]
    assert (paid, told(run), run.usage.requests) == ([1, 50, 60], ["both paid", "paid 1"], 5)
    assert [event.name for event in events if isinstance(event, ToolResult)] == ["ask_agent"]


@pytest.mark.parametrize("kept_in", ["a thread", "history"])
def test_a_pause_that_its_conversation_has_moved_past_is_refused(pay, paid, kept_in):
    agent = scripted(payments(50), "Cancelled.", tools=[pay])
    executor, who = Executor(), {"user": "ann", "thread": "t"}
    if kept_in == "a thread":
        executor = executor.with_interceptors(Threads("memory:"))
    first = executor.run_sync(agent, "Refund it.", **who)
    history = first.messages if kept_in == "history" else None
    executor.run_sync(agent, "Cancel that.", history=history, **who)
    with pytest.raises(ApprovalError, match="moved on"):
        executor.run_sync(agent, stored(first.paused).approve())
    assert paid == []


def test_a_pause_outlives_talk_in_another_thread(pay, paid):
    agent = scripted(payments(50), "Hello.", "Paid.", tools=[pay])
    executor = Executor().with_interceptors(Threads("memory:"))
    paused = executor.run_sync(agent, "Refund it.", user="ann", thread="t").paused
    executor.run_sync(agent, "Hi.", user="ann", thread="other")
    assert (executor.run_sync(agent, paused.approve()).output, paid) == ("Paid.", [50])
