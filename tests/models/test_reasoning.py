"""Reasoning that a vendor signs, and wants back only where it still belongs."""

from dataclasses import replace

import pytest
from fake_providers import Reply
from pydantic import BaseModel
from scripting import told
from vendors import only

from toolcell import Executor, Message, Messages
from toolcell.condensing import Condense
from toolcell.interceptors import Hooks, Redact
from toolcell.memory import Memory
from toolcell.skills import Skills
from toolcell.threads import Threads

pytestmark = pytest.mark.full

signing = only("responses", "responses-stream", "anthropic")


def calling(name="add", arguments='{"a": 1}'):
    return Reply(calls=[(name, arguments)], thinks=True)


def saying(text="ok"):
    return Reply(text, thinks=True)


def run(vendor, *replies, **options):
    """Runs a current model, and checks that no request had to be sent twice."""
    model = vendor.model("claude-opus-5" if vendor.anthropic else "gpt-6")
    finished = vendor.run(*replies, model=model, **options)
    assert vendor.server.refusals == []
    return finished


def thoughts(vendor):
    """How many pieces of reasoning each request sent back."""
    return [str(request).count("sealed:") for request in vendor.requests]


@signing
def test_reasoning_goes_back_in_the_run_and_after_it_is_stored(vendor):
    first = run(vendor, calling(), calling(), saying())
    run(vendor, saying(), history=Messages.from_json(first.messages.to_json()))
    assert thoughts(vendor) == [0, 1, 2, 3]


@signing
def test_loading_a_skill(vendor, tmp_path):
    (tmp_path / "shout.md").write_text("---\ndescription: Be loud.\n---\nUse capitals.")
    load = calling("load_skill", '{"name": "shout"}')
    assert run(vendor, load, calling(), saying(), skills=Skills(tmp_path)).output == "ok"
    assert "Use capitals." in str(vendor.requests[-1])
    assert thoughts(vendor)[-1] >= 1


@signing
def test_saving_a_memory_in_a_stored_thread(vendor):
    executor = Executor().with_interceptors(Threads("memory:"), Memory("memory:"))
    save = calling("save_memory", '{"content": "French", "type": "preference", "key": "language"}')
    run(vendor, save, saying(), executor=executor, user="ann", thread="t")
    assert told(run(vendor, calling(), saying(), executor=executor, user="ann", thread="t"))
    assert thoughts(vendor)[-1] >= 1


@signing
def test_another_context_or_output_type(vendor):
    class Answer(BaseModel):
        number: int

    history = run(vendor, calling(), saying(), context="Monday").messages
    history = run(vendor, calling(), saying(), context="Tuesday", history=history).messages
    assert run(vendor, saying('{"number": 1}'), history=history, output=Answer).output.number == 1


@signing
@pytest.mark.parametrize("strategy", ["truncate", "relevance"])
def test_condensing(vendor, strategy):
    history, long = [], Message.user("word " * 60_000)
    for _ in range(3):
        history = run(vendor, calling(), saying(), history=[*history, long]).messages
    executor = Executor().with_interceptors(Condense(strategy))
    assert run(vendor, calling(), saying(), history=history, executor=executor).output == "ok"
    assert str(vendor.requests[-1]).count("word ") < 180_000


@signing
def test_a_reply_that_an_interceptor_edits(vendor):
    edit = Hooks(
        after_model=lambda _, reply: replace(reply, message=replace(reply.message, content="New"))
    )
    executor = Executor().with_interceptors(edit, Redact())
    assert run(vendor, calling(), calling(), saying(), executor=executor).output == "New"


@only("anthropic")
@pytest.mark.parametrize(("name", "refusals"), [("claude-opus-5", 0), ("a-gateways-alias", 1)])
def test_a_thread_that_the_last_release_broke_recovers(vendor, name, refusals):
    stale = {"type": "thinking", "thinking": "Hm.", "signature": "sealed:under another prompt"}
    blocks = [stale, {"type": "text", "text": "Saved."}]
    history = [
        Message.user("Hi"),
        Message("assistant", "Saved.", provider_data={"anthropic": blocks}),
    ]
    finished = vendor.run(calling(), calling(), saying(), model=vendor.model(name), history=history)
    assert (finished.output, len(vendor.server.refusals), thoughts(vendor)[-1]) == (
        "ok",
        refusals,
        2,
    )


@only("responses")
def test_reasoning_from_another_account_is_left_out(vendor):
    history = run(vendor, saying("earlier")).messages
    history[1].provider_data["openai_responses"][0]["encrypted_content"] = "foreign"
    assert vendor.run(saying(), history=history).output == "ok"
    assert {"role": "assistant", "content": "earlier"} in vendor.requests[-1]["input"]


@only("responses", "responses-stream")
def test_remarks_along_the_way_are_no_part_of_the_answer(vendor):
    def message(phase, text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return {
            "type": "message",
            "id": phase,
            "role": "assistant",
            "phase": phase,
            "content": content,
        }

    items = [message("commentary", "Let me see."), message("final_answer", "[1]")]
    first = run(vendor, Reply(thinking=items), output=list[int])
    run(vendor, saying(), history=first.messages)
    assert (first.output, vendor.requests[1]["input"][1:3]) == ([1], items)
