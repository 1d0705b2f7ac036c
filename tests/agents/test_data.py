"""Agents, messages and the registry."""

import dataclasses
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripting import is_paired, scripted, told
from servers import ROOT

from toolcell import (
    Agent,
    AlreadyExistsError,
    Executor,
    InvalidArgumentError,
    Message,
    Messages,
    NotFoundError,
    Options,
    Registry,
    Toolbox,
    ToolCall,
    ToolLanguage,
    tool,
)


@dataclasses.dataclass
class Skill:
    name: str
    description: str


def ping() -> str:
    return "pong"


def test_an_agent_is_frozen_data_with_defaults():
    notes, metadata = ["a"], {"team": "x"}
    agent = Agent("a", "openai:m", notes=notes, starters=["Hi"], metadata=metadata)
    notes.append("b")
    metadata.clear()
    assert (agent.notes, agent.starters, agent.metadata) == (("a",), ("Hi",), {"team": "x"})
    assert (agent.max_steps, agent.context_window, agent.output_retries) == (20, 200_000, 1)
    assert dataclasses.replace(agent, context_window=1000).notes == ("a",)
    with pytest.raises(dataclasses.FrozenInstanceError):
        agent.name = "b"
    with pytest.raises(TypeError):
        Options(extra={"a": 1}).extra["a"] = 2


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"name": " "}, "the name of an agent"),
        ({"model": ""}, "model must be a name"),
        ({"model": object()}, "model must be a name"),
        ({"instructions": ["a"]}, "instructions must be a str"),
        ({"notes": "one"}, "notes must be a list"),
        ({"starters": [1]}, "starters must hold text"),
        ({"max_steps": 0}, "max_steps must be a whole number of at least 1"),
        ({"max_steps": None}, "max_steps"),
        ({"max_steps": 2.5}, "max_steps"),
        ({"context_window": 999}, "at least 1,000"),
        ({"output_retries": -1}, "output_retries"),
        ({"timeout": float("nan")}, "timeout"),
        ({"options": {"temperature": 3}}, "temperature must be a number from 0 to 2"),
        ({"options": {"max_tokens": True}}, "max_tokens"),
        ({"tools": ping}, "tools must be a list"),
        ({"tools": [1]}, "tools must hold"),
        ({"tools": [ping, tool(ping)]}, 'two tools are named "ping"'),
        ({"sub_agents": ["b", Agent("b", "m")]}, 'two sub-agents are named "b"'),
        ({"skills": [1]}, "skills must hold"),
    ],
)
def test_an_agent_is_checked_when_it_is_made(fields, said):
    with pytest.raises(InvalidArgumentError, match=said):
        Agent(**{"name": "a", "model": "openai:m"} | fields)


def test_the_registry_holds_each_kind_by_name():
    items = Agent("x", "m"), tool(ping), Toolbox("box", []), Skill("x", "")
    registry = Registry(*items)
    catalogs = registry.agents, registry.tools, registry.toolboxes, registry.skills
    for catalog, item in zip(catalogs, items, strict=True):
        assert (catalog.list(), catalog.get(item.name)) == ([item], item)
        assert (catalog.has(item.name), catalog.has("other")) == (True, False)
        with pytest.raises(AlreadyExistsError, match="already registered"):
            registry.register(item)
    with pytest.raises(NotFoundError, match=r'no tool "pnig"\. Did you mean "ping"'):
        registry.tools.get("pnig")
    with pytest.raises(AlreadyExistsError):
        registry.register(Toolbox("ping", []))
    with pytest.raises(InvalidArgumentError):
        registry.register("ping")


def test_an_agent_links_by_name():
    calls = [
        ToolCall("ping"),
        ToolCall("boxed"),
        ToolCall("ask_agent", {"name": "b", "question": "?"}),
    ]
    lead = scripted(calls, "ok", name="a", tools=["ping", "box"], sub_agents=["b"], skills=["pdf"])
    boxed = tool(lambda: "in", name="boxed")
    registry = Registry(
        lead,
        scripted("hi", name="b"),
        ping,
        boxed,
        Toolbox("box", ["boxed", "box"]),
        Skill("pdf", "Reads"),
    )
    assert told(Executor(registry=registry).run_sync("a", "go")) == ["pong", "in", "hi"]
    assert "- pdf: Reads" in lead.model.requests[0].instructions
    with pytest.raises(NotFoundError, match='Did you mean "ping"'):
        Executor(registry=registry).run_sync(scripted(tools=["pin"]), "go")


def test_the_languages_are_those_of_the_runtimes():
    manifests = [tomllib.loads(path.read_text()) for path in ROOT.glob("runtimes/*/runtime.toml")]
    assert {each["name"] for each in manifests} == set(ToolLanguage)
    for each in manifests:
        for name in (*each["aliases"], *each["extensions"], *each["mime_types"]):
            assert ToolLanguage(name.upper()) == each["name"]
        assert ToolLanguage(each["name"]).mime_type == each["mime_types"][0]


EVERY_KIND = Messages(
    [
        Message.system("s"),
        Message.developer("d"),
        Message.user("u 🎉", metadata={"n": 9007199254740993, "f": 12.0}),
        Message.tool_call("add", {"a": 1}, "c1", metadata={"k": None}),
        Message.tool_result("no", "c1", "add", is_error=True, metadata={"k": []}),
        Message.assistant("a"),
    ]
)


def test_messages_of_version_1_can_always_be_read():
    stored = Messages.from_json(Path(__file__).with_name("messages-v1.json").read_text())
    assert stored == EVERY_KIND
    assert (stored.first.role, stored.last.role, Messages().last) == ("system", "assistant", None)


text = st.text(st.characters(exclude_categories=["Cs"]) | st.just("\udcff"), max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)
objects = st.dictionaries(text, values, max_size=2)
calls = st.lists(st.builds(ToolCall, text, objects | text, text), max_size=2).map(tuple)
roles = st.sampled_from(["user", "assistant", "system", "developer", "tool"])


@given(
    st.lists(
        st.builds(Message, roles, text, calls, text, text, st.booleans(), objects, objects),
        max_size=3,
    )
)
def test_the_round_trip_loses_nothing(messages):
    read = Messages.from_json(Messages(messages).to_json())
    assert [repr(vars(each)) for each in read] == [repr(vars(each)) for each in messages]


@pytest.mark.parametrize("metadata", [{"when": (1, 2)}, {"when": {1: 2}}, {"when": b"x"}])
def test_what_would_not_come_back_the_same_is_refused(metadata):
    with pytest.raises(InvalidArgumentError, match=r"metadata\.when cannot be stored"):
        Messages([Message.user("a", metadata=metadata)]).to_json()


@pytest.mark.parametrize(
    ("stored", "said"),
    [
        (EVERY_KIND.to_json()[:-9], "damaged"),
        ("[]", "damaged"),
        (EVERY_KIND.to_json().replace('"user"', '"robot"'), "robot"),
        (EVERY_KIND.to_json().replace('"version": 1', '"version": 3'), "Upgrade toolcell"),
    ],
    ids=["cut", "list", "role", "version"],
)
def test_a_damaged_document_is_reported(stored, said):
    with pytest.raises(InvalidArgumentError, match=said):
        Messages.from_json(stored)


@given(st.integers(0, 8), st.integers(0, 8))
def test_a_history_cut_anywhere_can_be_paired(start, end):
    turn = lambda said: [
        Message.user(said),
        Message.assistant("", [ToolCall("t", {}, "0"), ToolCall("t", {}, "1")]),
        Message.tool_result(said, "0", "t"),
        Message.tool_result(said, "1", "t"),
    ]
    whole = Messages(turn("a") + turn("b"))
    assert is_paired(Messages(whole[start:end]).paired())
    assert whole.paired() == whole
