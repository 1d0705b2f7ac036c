"""The vendors' own libraries, against a local server."""

import asyncio
import json
import socket
import sys
from dataclasses import replace
from typing import Literal

import pytest
from fake_providers import Failure, FakeProvider, Raw, Reply, chunk, event
from pydantic import BaseModel, Field
from scripting import told
from vendors import KEY, add, only

from toolcell import (
    Agent,
    Executor,
    Message,
    Messages,
    ModelError,
    RefusalError,
    TextDelta,
    TokenUsage,
    ToolCall,
    tool,
)
from toolcell.interceptors import Hooks, Retry
from toolcell.models import AnthropicModel, OpenAIModel

pytestmark = pytest.mark.full


def test_parallel_calls_and_an_answer(vendor):
    calls = [("add", '{"a": 1, "b": 2}'), ("add", '{"a": 30, "b": 40}')]
    run = vendor.run(
        Reply("Adding…", calls),
        Reply("3 and 70 🎉"),
        options={"temperature": 0, "max_tokens": 99, "extra": {"top_k": 4}},
    )
    assert (run.output, told(run), run.usage) == ("3 and 70 🎉", ["3", "70"], TokenUsage(20, 10, 2))
    first, second = vendor.requests
    limit = "max_output_tokens" if vendor.responses else "max_tokens"
    assert [first[key] for key in ("temperature", limit, "top_k")] == [0, 99, 4]
    prompt = first.get("system") or first.get("instructions") or first["messages"][0]["content"]
    assert prompt == "Be brief."
    assert '"70"' in json.dumps((second.get("input") or second["messages"])[-1])
    assert KEY in str(vendor.server.headers[0])
    if vendor.streams:
        texts = [event.text for event in vendor.events if isinstance(event, TextDelta)]
        assert texts == ["Addi", "ng…", "3 an", "d 70", " 🎉"]


@pytest.mark.parametrize(
    ("written", "value"),
    [("", None), ("{}", None), ('"{\\"items\\": [1]}"', [1]), ('{"items": "[1, 2]"}', [1, 2])],
)
def test_arguments_that_are_empty_or_inside_a_string(vendor, written, value):
    def echo(items: list[int] | None = None):
        return items

    (call,) = vendor.run(Reply(calls=[("echo", written)]), Reply("ok"), tools=[echo]).tool_calls
    assert (call.ok, call.value) == (True, value)


def test_strict_modes_null_means_the_default(vendor):
    assert told(vendor.run(Reply(calls=[("add", '{"a": 1, "b": null}')]), Reply("ok"))) == ["11"]


@pytest.mark.parametrize(("finish", "said"), [("length", "cut off"), ("stop", "not valid JSON")])
def test_a_half_written_call_never_runs(vendor, finish, said):
    run = vendor.run(Reply(calls=[("add", '{"a": 1, "b": 2')], finish=finish), Reply("sorry"))
    assert said in told(run)[0]
    assert (run.output, run.tool_calls[0].value) == ("sorry", None)


def test_odd_names_and_schemas_pass_strict_mode(vendor):
    class Place(BaseModel):
        city: str = Field(min_length=2)
        floor: int | None = None

    def visit(place: Place, others: list[Place] = ()) -> str:
        return place.city

    names = ["maps.visit", "maps_visit", "x" * 70 + "a", "x" * 70 + "b", "città"]
    tools = [*(tool(visit, name=name) for name in names), tool(lambda: 1, name="nothing")]
    vendor.run(Reply("ok"), tools=tools)
    sent = [each.get("function", each) for each in vendor.requests[0]["tools"]]
    assert all(each["strict"] for each in sent)
    calls = [(each["name"], '{"place": {"city": "Oslo"}}') for each in sent[:5]]
    run = vendor.run(Reply(calls=calls), Reply("ok"), tools=tools)
    assert [(call.name, call.value) for call in run.tool_calls] == [
        (name, "Oslo") for name in names
    ]


@only("anthropic")
def test_tools_past_anthropics_limits_for_strict_mode_go_as_they_are(vendor):
    vendor.run(Reply("ok"), tools=[tool(add.function, name=f"add{n}") for n in range(30)])
    assert ["strict" in each for each in vendor.requests[0]["tools"]] == [True] * 20 + [False] * 10


@pytest.mark.parametrize("strict", [True, False])
def test_structured_output_uses_the_providers_own_format(vendor, strict):
    class Answer(BaseModel):
        number: int = Field(gt=0)
        unit: str = "m"

    run = vendor.run(
        Reply('{"number": 4, "unit": null}'),
        model=vendor.model(strict=strict),
        tools=(),
        output=Answer,
    )
    assert run.output == Answer(number=4)
    assert bool(vendor.requests[0].keys() & {"response_format", "output_config", "text"}) == strict


def test_any_history_is_one_that_the_api_takes(vendor):
    history = [
        Message.tool_result("orphan", "gone", "add"),
        Message.assistant("earlier"),
        Message.system("Rule one."),
        Message.developer("Rule two."),
        Message.user("a \udcff file", metadata={"private": "app-only"}),
        Message.assistant(""),
        Message.assistant(
            " ", [ToolCall("a.b", "{", "functions.a.b:0" * 5), ToolCall("add", {}, "x")]
        ),
        Message.tool_result("", "x", "add"),
        Message.tool_call("add", {}, "x"),  # Some servers use the same ids in every turn.
        Message.tool_result(" ", "x", "add", is_error=True),
    ]
    assert vendor.run(Reply("ok"), history=history).output == "ok"
    sent = json.dumps(vendor.requests[0])
    assert [text in sent for text in ("Rule one", "Rule two", "app-only", "orphan")] == [
        True,
        True,
        False,
        False,
    ]


THINKING = [
    {"type": "thinking", "thinking": "  Let me\nthink… ", "signature": "c2lnbmVk=="},
    {"type": "redacted_thinking", "data": "b3BhcXVl"},
]


@only("anthropic")
def test_thinking_goes_back_unchanged_even_after_it_is_stored(vendor):
    run = vendor.run(Reply("Hm.", [("add", '{"a": 1}')], thinking=THINKING), Reply("11"))
    vendor.run(Reply("ok"), history=Messages.from_json(run.messages.to_json()))
    call = {"type": "tool_use", "id": "toolu_1_0", "name": "add", "input": {"a": 1}}
    for request in vendor.requests[1:]:
        assert request["messages"][1]["content"] == [
            *THINKING,
            {"type": "text", "text": "Hm."},
            call,
        ]
    assert run.messages[1].content == "Hm."


@only("anthropic")
def test_a_message_that_was_edited_keeps_its_thinking(vendor):
    edit = Hooks(
        after_model=lambda _, reply: replace(reply, message=replace(reply.message, content="New"))
    )
    vendor.run(
        Reply("Old", [("add", '{"a": 1}')], thinking=THINKING),
        Reply("11"),
        executor=Executor().with_interceptors(edit),
    )
    assert vendor.requests[1]["messages"][1]["content"][:3] == [
        *THINKING,
        {"type": "text", "text": "New"},
    ]


@only("openai-stream")
def test_a_compatible_servers_own_habits(vendor):
    """Whole calls under one index, thinking that must come back, and no usage."""
    signed = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    call = lambda id, a: {
        "index": 0,
        "id": id,
        "function": {"name": "add", "arguments": f'{{"a": {a}}}'},
    }
    deltas = [{"reasoning_content": "Hm."}, {"tool_calls": [call("x", 1) | signed, call("y", 2)]}]
    run = vendor.run(Raw("".join(map(chunk, deltas)) + chunk({}, "stop")), Reply("ok"))
    assert told(run) == ["11", "12"]
    sent = vendor.requests[1]["messages"][2]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == (
        "Hm.",
        signed["extra_content"],
    )


def test_a_refusal(vendor):
    with pytest.raises(RefusalError, match="declined to answer: I cannot help") as raised:
        vendor.run(Reply("I cannot help.", finish="refusal"))
    assert [message.role for message in raised.value.messages] == ["user", "assistant"]


@only("anthropic")
def test_a_refusal_with_no_text_gives_its_explanation(vendor):
    details = {"type": "refusal", "explanation": "Not that."}
    stop = event("message_delta", delta={"stop_reason": "refusal", "stop_details": details})
    with pytest.raises(RefusalError, match="declined to answer: Not that"):
        vendor.run(Raw(stop))


def test_an_empty_answer_ends_the_run_and_can_be_history(vendor):
    run = vendor.run(Reply(calls=[("add", '{"a": 1}')]), Reply(""))
    assert run.output == ""
    assert vendor.run(Reply("ok"), history=run.messages).output == "ok"


def test_a_reply_that_the_provider_disowns_runs_nothing(vendor):
    reason = "schema_enforcement_failed" if vendor.anthropic else "error"
    with pytest.raises(ModelError, match=reason) as raised:
        vendor.run(Reply(calls=[("add", '{"a": 1}')], finish=reason))
    assert (raised.value.retryable, raised.value.messages) == (True, [Message.user("go")])


@only("openai")
def test_an_error_in_place_of_the_choices(vendor):
    with pytest.raises(ModelError, match="upstream is busy") as raised:
        vendor.run(Raw('{"error": {"message": "upstream is busy"}}', "application/json"))
    assert raised.value.retryable


@only("anthropic")
def test_a_paused_turn_is_carried_on(vendor):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    run = vendor.run(Reply("Let me see. ", thinking=[search], finish="pause_turn"), Reply("Paris."))
    assert (run.output, run.usage) == ("Let me see. Paris.", TokenUsage(20, 10, 2))
    assert vendor.requests[1]["messages"][1:] == [
        {"role": "assistant", "content": [search, {"type": "text", "text": "Let me see. "}]}
    ]
    with pytest.raises(ModelError, match="still paused"):
        vendor.run(*[Reply("More. ", finish="pause_turn")] * 10)


@only("anthropic")
def test_the_default_max_tokens_leaves_room_for_thinking(vendor):
    thinking = {"type": "enabled", "budget_tokens": 10_000}
    vendor.run(Reply("ok"), options={"extra": {"thinking": thinking}})
    assert vendor.requests[0]["max_tokens"] == 18_192


@pytest.mark.parametrize(
    ("count", "length", "strict"),
    [(1000, 15, True), (1001, 4, False), (251, 60, False), (250, 400, True), (250, 481, False)],
)
@only("openai")
def test_a_long_enum_goes_without_strict_mode(vendor, count, length, strict):
    def pick(code: Literal[tuple(f"{n:0{length}}" for n in range(count))]):
        pass

    vendor.run(Reply("ok"), tools=[pick])
    assert ("strict" in vendor.requests[0]["tools"][0]["function"]) == strict


@pytest.mark.parametrize("kind", [OpenAIModel, AnthropicModel])
def test_connecting_does_not_get_the_whole_timeout(kind, monkeypatch):
    monkeypatch.setattr("toolcell._models.provider._CONNECT_SECONDS", 0.2)
    # With its queue full, a listener ignores further attempts.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
        host, port = full.getsockname()
        with socket.create_connection((host, port)):
            model = kind("m", base_url=f"http://{host}:{port}", max_retries=0)
            with pytest.raises(ModelError, match="that the server is running"):
                Executor().run_sync(Agent("a", model, timeout=60), "go")


def test_the_library_waits_out_a_429(vendor):
    busy = Failure(429, headers={"retry-after": "0.01"})
    assert vendor.run(busy, busy, Reply("ok"), model=vendor.model(max_retries=2)).output == "ok"


@pytest.mark.parametrize(
    ("failure", "said", "retryable", "after"),
    [
        (Failure(429, "slow down", {"retry-after": "7"}), "429: slow down. Try again", True, 7),
        (Failure(429, "no", {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}), "429", True, 0),
        (Failure(429, "no", {"retry-after": "2", "retry-after-ms": "1500"}), "429", True, 1.5),
        (Failure(429, "no credit", type="insufficient_quota"), "no credit. Check the", False, None),
        (Failure(503, "gone", {"x-should-retry": "false"}), "503: gone.", False, None),
        (Failure(400, "soon", {"x-should-retry": "true"}), "400: soon. Try again", True, None),
        (Failure(400, "The compiled grammar is too large"), "strict=False", False, None),
        (Failure(400, "prompt is too long: 9 tokens > 8"), "Condense", False, None),
        (Failure(400, "This model's maximum context length is 8"), "Condense", False, None),
        (Failure(500), "500: it failed", True, None),
        (Failure(529, "Overloaded", {"retry-after": "soon"}), "529: Overloaded", True, None),
        (Failure(404, "model: m"), "Check the model's name", False, None),
        (Failure(401, f"bad key {KEY}"), "bad key [key]. Check api_key", False, None),
        (Failure(400, "strict is not supported"), "strict=False", False, None),
    ],
)
def test_a_failure_says_what_to_do_and_carries_the_messages(
    vendor, failure, said, retryable, after
):
    with pytest.raises(ModelError) as raised:
        vendor.run(Reply(calls=[("add", '{"a": 1}')]), failure)
    error = raised.value
    assert said in str(error)
    assert (error.status, error.retryable, error.retry_after) == (failure.status, retryable, after)
    assert (told(error), error.usage.requests) == (["11"], 1)


@only("openai-stream", "responses-stream", "anthropic")
@pytest.mark.parametrize("cut", ["ends", "drops", "error"])
def test_a_stream_cut_halfway_runs_nothing(vendor, cut):
    reply = Reply(calls=[("add", '{"a": 1}'), ("add", '{"a": 1234567890123456789012345}')], cut=cut)
    with pytest.raises(ModelError, match=r"broke off|connection") as raised:
        vendor.run(reply)
    assert raised.value.retryable
    assert raised.value.messages == [Message.user("go")]
    run = vendor.run(
        reply, Failure(503), Reply("ok"), executor=Executor().with_interceptors(Retry(delay=0))
    )
    assert (run.output, run.tool_calls) == ("ok", [])


@only("openai-stream", "responses-stream", "anthropic")
def test_text_that_was_shown_is_not_streamed_again(vendor):
    with pytest.raises(ModelError):
        vendor.run(
            Reply("word " * 20, cut="drops"), executor=Executor().with_interceptors(Retry(delay=0))
        )
    assert len(vendor.requests) == 1


def test_a_web_page_in_place_of_the_api(vendor):
    with pytest.raises(ModelError, match=vendor.server.url):
        vendor.run(Raw("<html>Welcome</html>", "text/html"))


@pytest.mark.parametrize("kind", [OpenAIModel, AnthropicModel])
def test_a_provider_that_is_down(kind):
    with FakeProvider() as stopped:
        model = kind("m", base_url=stopped.url, max_retries=0)
    with pytest.raises(ModelError, match=f"{stopped.url}.*that the server is running") as raised:
        Executor().run_sync(Agent("a", model), "go")
    assert raised.value.messages == [Message.user("go")]


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_name_takes_its_url_and_key_from_the_environment(name, monkeypatch):
    with FakeProvider(Reply("one"), Reply("two"), Reply("three")) as server:
        monkeypatch.setenv(f"{name.upper()}_BASE_URL", server.url)
        monkeypatch.setenv(f"{name.upper()}_API_KEY", f"{KEY}\n")
        agent = Agent("a", f"{name}:small:1b")
        assert Executor().run_sync(agent, "go").output == "one"
        # On other event loops too.
        assert [asyncio.run(Executor().run(agent, "go")).output for _ in "ab"] == ["two", "three"]
    assert server.requests[0]["model"] == "small:1b"
    assert KEY in str(server.headers[0])


def test_the_environments_key_is_not_sent_to_another_server(vendor, monkeypatch):
    for name in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
        monkeypatch.setenv(f"{name}_ORG_ID", KEY)
        monkeypatch.setenv(f"{name}_PROJECT_ID", KEY)
        monkeypatch.setenv(f"{name}_CUSTOM_HEADERS", f"Authorization: {KEY}\nX-Gateway-Key: {KEY}")
    with pytest.raises(ModelError, match="No key was sent: set api_key"):
        vendor.run(Failure(401), model=vendor.model(api_key=None))
    assert KEY not in str(vendor.server.headers[0])


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_missing_key_or_library(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)  # So nothing can be sent anywhere.
    agent = Agent("a", f"{name}:m")
    with pytest.raises(ModelError, match=f"needs a key. Set {name.upper()}_API_KEY") as raised:
        Executor().run_sync(agent, "go")
    assert raised.value.messages == [Message.user("go")]
    monkeypatch.setenv(f"{name.upper()}_API_KEY", KEY)
    with pytest.raises(ModelError, match=rf"toolcell\[{name}\]"):
        Executor().run_sync(agent, "go")
