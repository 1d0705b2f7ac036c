"""`@tool`, toolboxes, and tools that join a run."""

import asyncio
import contextlib
import datetime
import functools
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel, Field
from scripting import call_once, scripted, told

from toolcell import (
    Agent,
    AlreadyExistsError,
    Executor,
    InvalidArgumentError,
    ModelError,
    RunContext,
    ScriptedModel,
    Tool,
    Toolbox,
    ToolCall,
    ToolError,
    tool,
)

DOCSTRINGS = {
    "google": "Args:\n    city (str): Where,\n        by name.\n    nights: How long.",
    "sphinx": ":param city: Where,\n    by name.\n:param int nights: How long.",
    "numpy": "Parameters\n----------\ncity : str\n    Where,\n    by name.\nnights\n    How long.",
}


@pytest.mark.parametrize("style", DOCSTRINGS)
def test_the_schema_comes_from_the_signature_and_the_docstring(style):
    def book(context: RunContext, city: "str", nights: Annotated[int, Field(ge=1)] = 1):
        return city * nights

    book.__doc__ = f"Book a room.\n\n{DOCSTRINGS[style]}"
    made = tool(book)
    assert (made.name, made.description, made(None, "a", 2)) == ("book", "Book a room.", "aa")
    assert made.parameters["required"] == ["city"]
    assert made.parameters["properties"] == {
        "city": {"type": "string", "description": "Where, by name."},
        "nights": {"type": "integer", "minimum": 1, "default": 1, "description": "How long."},
    }


WHERE = {"city": "Where."}
BOTH = {"city": "Where.", "nights": "How long."}
# What follows the summary, and what it says about the parameters.
SECTIONS = [
    ("Arguments:\n  city: Where.\n\n  nights: How long.", BOTH),
    ("Parameters:  \n\n\tcity (str, optional): Where.", WHERE),
    ("Args:\n    city:\n        Where.\n    nights (int): How\n      long.", BOTH),
    ("Args:\n    city (tuple(str, str)): As in (a): b.", {"city": "As in (a): b."}),
    ("Args:\n    city: Where.\nKeyword Args:\n    nights: How long.", BOTH),
    ("Args:\n    city: Where.\nRaises:\n    if it is full\nReturns:", WHERE),
    ("Args:\r\n    city: Where.\r\n", WHERE),
    ("Args:\n    city: Where.\n\n        By name.", {"city": "Where. By name."}),
    ("Args:\n    city: Where\n    to.\n    nights: How long.", BOTH | {"city": "Where to."}),
    ("Params:\n    city: Where.", WHERE),
    ("args:\n    city: Where.", WHERE),
    ("Parameters\n----------\ncity : str\n    Where.\nnights :\n    How long.", BOTH),
    ("Parameters\n----------\ncity: str\n    Where.", WHERE),
    ("Other Parameters\n----------------\ncity : str\n    Where.", WHERE),
    (":param dict[str, int] city: Where.\n:type city: dict\n:raises A, B: Never.", WHERE),
    (":param city:\n    Where.\n\nMore prose.\n\n:param nights: How long.", BOTH),
    ("Details:\n    :param city: Where.\n    :returns: A room.", WHERE),
    (":param city: Where.\nArgs:\n    nights: How long.", BOTH),
    (":param\n:) city", {}),
    # Only the arguments' section describes a parameter.
    ("Example:\n    city: Paris", {}),
    ("Example:\n    city: Paris\n\nArgs:\n    city: Where.", WHERE),
    ("Args:\n    city: Where.\n\nExample:\n    nights: 3", WHERE),
    ("Args:\n    city: Where.\n\nFor example\n    nights: 3", WHERE),
    ("Args:\n    options:\n        city: Paris", {}),
    ("Example:\n    args:\n        city: Paris", {}),
    ("Example arguments:\n    city: Paris", {}),
    ("Returns:\n    city: The city.\nAttributes:\n    nights: A count.", {}),
    ("Parameters\n----------\ncity\n    Where.\n\nReturns\n-------\nnights : int\n    All.", WHERE),
    (":param city: Where.\n\nExample:\n    nights: 3", WHERE),
]


def documented(docstring):
    def book(city: str, nights: int): ...

    book.__doc__ = docstring
    return tool(book)


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize(("section", "expected"), SECTIONS)
def test_parameters_are_described_in_google_numpy_and_sphinx_style(section, expected, gap):
    properties = documented(f"Book a room.{gap}{section}").parameters["properties"]
    found = {name: each["description"] for name, each in properties.items() if len(each) > 1}
    assert found == expected


@pytest.mark.parametrize(
    ("docstring", "expected"),
    [
        (None, ""),
        ("Book\na room.\n\nNot a suite.\nArgs:\n    city: Where.", "Book\na room.\n\nNot a suite."),
        (
            "Book.\n\nExample:\n    city: Paris\n\nReturns:\n    A room.",
            "Book.\n\nExample:\n    city: Paris",
        ),
        ("Book.\n:returns: A room.", "Book."),
        ("Book.\n\nRaises\n---\nKeyError", "Book."),
    ],
)
def test_the_description_is_the_text_above_the_first_section(docstring, expected):
    assert documented(docstring).description == expected


def test_a_docstring_with_no_summary():
    properties = documented("\n    Args:\n        city: Where.\n    ").parameters["properties"]
    assert properties["city"]["description"] == "Where."


def test_an_app_that_clears_the_scratch_space_keeps_the_tools():
    @tool
    def tidy(context: RunContext) -> str:
        context.scratch.clear()
        return "tidied"

    agent = Agent("a", ScriptedModel(ToolCall("tidy"), ToolCall("tidy"), "Done."), tools=[tidy])
    assert [each.value for each in Executor().run_sync(agent, "Go.").tool_calls] == ["tidied"] * 2


def test_arguments_arrive_as_their_types_whatever_their_names():
    class Guest(BaseModel):
        born: datetime.date

    @tool(name="rooms.book")
    async def book(guest: Guest, /, _id: int, model_config: str, *, title: int = Field(3, ge=1)):
        return {"year": guest.born.year, "rest": (_id, model_config, title), "guest": guest}

    result = call_once(book, {"guest": {"born": "1990-01-02"}, "_id": 1, "model_config": "[1]"})
    assert result.content == '{"year":1990,"rest":[1,"[1]",3],"guest":{"born":"1990-01-02"}}'


def test_a_tool_may_take_the_runs_context():
    @tool
    def who(context: RunContext) -> list:
        return [context.user, context.thread, context.state, context.memory]

    result = call_once(who, {}, user="ann", thread="t", state={"a": 1}, memory="notes")
    assert result.value == ["ann", "t", {"a": 1}, "notes"]
    assert not call_once(who, {"context": {"user": "root"}}).ok


def test_methods_and_partials():
    class Shop:
        def price(self, item: str, discount: float) -> str:
            return f"{item} {discount}"

    made = tool(functools.partial(Shop().price, discount=0.1))
    assert call_once(made, {"item": "tea"}).value == "tea 0.1"
    assert not call_once(made, {"item": "tea", "discount": 1}).ok
    with pytest.raises(InvalidArgumentError, match="is a method"):
        tool(Shop.price)


def takes_anything(**anything): ...
def takes_a_lock(lock: asyncio.Lock): ...
def takes_the_unknown(thing: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "said"),
    [
        (takes_anything, "List each"),
        (takes_a_lock, "Lock"),
        (takes_the_unknown, "Missing"),
        (lambda: 1, "has no name"),
        ("name", "takes a function"),
    ],
)
def test_a_function_that_cannot_be_a_tool(function, said):
    with pytest.raises(InvalidArgumentError, match=said):
        tool(function)


def raises(error):
    raise error


@pytest.mark.parametrize(
    ("function", "ok", "said"),
    [
        (lambda: 1 / 0, False, "ZeroDivisionError: division by zero"),
        (lambda: raises(ToolError("Ask for a date first.")), False, "Error: Ask for a date first."),
        (lambda: sys.exit(2), False, "Error: the tool exited with 2."),
        (lambda: next(iter([])), False, "RuntimeError: the function raised StopIteration"),
        (lambda: None, True, "null"),
        (lambda: [float("nan"), {1}], True, "[null,[1]]"),
        (lambda: b"\xff", True, r"b'\xff'"),
    ],
)
def test_what_the_model_is_told(function, ok, said):
    result = call_once(tool(function, name="t"), {})
    assert (result.ok, result.content) == (ok, said)


class Policy:
    def use(self, context, tool):
        return tool.name == "read"

    async def manage(self, context, tool):
        return context.user == "admin"


@pytest.mark.parametrize(
    ("box", "own", "user", "allowed"),
    [
        ({}, {}, "ann", ["read", "erase"]),
        ({"gate": lambda context: context.user == "admin"}, {}, "ann", []),
        ({"gate": lambda context: context.user == "admin"}, {}, "admin", ["read", "erase"]),
        ({"gate": lambda context: asyncio.sleep(0, False)}, {}, "ann", []),
        ({"gate": lambda context: False, "policy": Policy()}, {}, "ann", ["read"]),
        ({"gate": lambda context: True, "policy": Policy(), "ability": "manage"}, {}, "ann", []),
        ({}, {"gate": lambda context: None}, "ann", ["read"]),
        ({}, {"policy": Policy(), "ability": "manage"}, "admin", ["read", "erase"]),
        ({"gate": lambda context: False}, {"gate": lambda context: True}, "ann", []),
    ],
)
def test_a_denied_tool_is_hidden_and_refused(box, own, user, allowed):
    ran = []
    read = tool(lambda: ran.append("read"), name="read")
    erase = tool(lambda: ran.append("erase"), name="erase", **own)
    calls = ToolCall("read"), ToolCall("erase"), ToolCall("eras")
    agent = scripted(
        *calls, "ok", tools=[Toolbox("outer", [Toolbox("files", [read, erase], **box)])]
    )
    run = Executor().run_sync(agent, "go", user=user)
    assert [each.name for each in agent.model.requests[0].tools] == ran == allowed
    assert sum("not allowed" in text for text in told(run)) == 2 - len(allowed)
    assert ('"erase"' in told(run)[2]) == ("erase" in allowed)
    assert Executor().call_tool_sync("erase", agent=agent, user=user).ok == ("erase" in allowed)


def test_a_gate_is_asked_again_when_the_call_comes():
    def revoke(request):
        request.context.state["open"] = False
        return ToolCall("read")

    read = tool(lambda: "secret", name="read", gate=lambda context: context.state["open"])
    run = Executor().run_sync(scripted(revoke, "ok", tools=[read]), "go", state={"open": True})
    assert "not allowed" in told(run)[0]


def test_a_policy_without_the_ability_is_refused():
    with pytest.raises(InvalidArgumentError, match="has no method delete"):
        Toolbox("box", [], policy=Policy(), ability="delete")


def test_two_tools_with_one_name_in_different_boxes():
    boxes = [Toolbox(name, [tool(lambda: 1, name="same")]) for name in "ab"]
    with pytest.raises(AlreadyExistsError, match='two tools named "same"'):
        Executor().run_sync(scripted(tools=boxes), "go")


class Shout(Tool):
    async def call(self, arguments, request):
        return arguments["text"].upper()


class Connection:
    def __init__(self):
        self.tasks = []

    @contextlib.asynccontextmanager
    async def open_tools(self, context):
        self.tasks.append(asyncio.current_task())
        yield [Shout("shout")]
        self.tasks.append(asyncio.current_task())


def test_a_source_of_tools_can_join_halfway_and_is_closed_by_the_task_that_opened_it():
    source = Connection()

    async def connect(context: RunContext) -> None:
        await context.add_tools(source)

    agent = scripted([ToolCall("connect")] * 2, ToolCall("shout", {"text": "a"}), tools=[connect])
    with pytest.raises(ModelError) as raised:
        Executor().run_sync(agent, "go")
    assert told(raised.value) == ["null", "null", "A"]
    assert [len(request.tools) for request in agent.model.requests] == [1, 2, 2]
    opened, closed = source.tasks
    assert opened is closed
