"""What particular hosts and models want."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from fake_providers import Raw, Reply, chunk
from scripting import told
from vendors import KEY, only

from toolcell import Agent, Executor, InvalidArgumentError, Message, ModelError, Tool
from toolcell._models.profiles import profile_of
from toolcell.models import ModelReply, OpenAIModel

ROOT = Path(__file__).parents[2]
CALL = {"index": 0, "id": "x", "function": {"name": "add", "arguments": '{"a": 1}'}}
full = pytest.mark.full


def test_the_one_example_model_is_not_deprecated():
    names = r"\b(gpt-[0-9][a-z0-9.-]*|claude-[a-z]+-[0-9][a-z0-9.-]*)"
    files = ["*.md", "examples", "executor_server", "deploy", "sdk", ":!*/profiles.py"]
    found = subprocess.check_output(
        ["git", "grep", "-Eo", names, "--", *files], cwd=ROOT, text=True
    )
    ((place, model),) = (line.split(":") for line in found.splitlines())
    from openai.types.shared import chat_model

    listed, _, deprecated = Path(chat_model.__file__).read_text().partition("Deprecated values")
    quoted = re.compile(rf"[`\"']{re.escape(model)}[`\"']")
    assert place == "README.md"
    assert quoted.search(listed)
    assert deprecated
    assert not quoted.search(deprecated)


@full
@pytest.mark.parametrize(
    ("model", "url", "api"),
    [
        ("openai:m", None, "responses"),
        ("openai:m", "http://127.0.0.1:1", "chat_completions"),
        (OpenAIModel("m", api="chat"), None, "chat_completions"),
        (OpenAIModel("m", api="responses"), "http://127.0.0.1:1", "responses"),
    ],
)
def test_which_of_openais_apis_is_used(model, url, api, monkeypatch):
    for name in ("responses", "chat_completions"):

        async def exchange(*_, name=name):
            return ModelReply(Message.assistant(name))

        monkeypatch.setattr(f"toolcell._models.{name}.exchange", exchange)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    if url:
        monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert Executor().run_sync(Agent("a", model), "go").output == api


def test_an_unknown_api():
    with pytest.raises(InvalidArgumentError, match="responses"):
        OpenAIModel("m", api="response")


@pytest.mark.parametrize(
    ("model", "binds", "sampling", "max_tokens"),
    [
        ("claude-3-5-haiku-latest", False, True, 8192),
        ("claude-opus-4-1", False, True, 8192),
        ("claude-sonnet-4-20250514", False, True, 8192),
        ("claude-haiku-4-5", False, True, 64_000),
        ("claude-opus-4-7", False, False, 64_000),
        ("us.anthropic.claude-opus-5", True, False, 64_000),
        ("glm-5", False, True, 8192),
    ],
)
def test_claudes_profiles(model, binds, sampling, max_tokens):
    profile = profile_of("api.anthropic.com", model)
    assert (profile.binds_thinking, profile.sampling) == (binds, sampling)
    assert profile.default_max_tokens == max_tokens


@full
@only("openai")
def test_a_current_model_on_chat_completions_says_which_api_to_use(vendor):
    with pytest.raises(ModelError, match='api="responses"'):
        vendor.run(model=vendor.model("gpt-6"))


@full
@only("responses", "anthropic")
def test_sampling_that_a_model_refuses_is_left_out_with_a_warning(vendor):
    model = vendor.model("claude-opus-5" if vendor.anthropic else "gpt-6")
    with pytest.warns(UserWarning, match="refuses temperature"):
        assert vendor.run(Reply("ok"), model=model, options={"temperature": 0}).output == "ok"


@full
@only("responses")
def test_options_written_for_chat_completions(vendor):
    extra = {"reasoning_effort": "low", "max_completion_tokens": 9}
    vendor.run(Reply("ok"), model=vendor.model("gpt-4.1"), options={"extra": extra})
    (request,) = vendor.requests
    assert (request["reasoning"], request["max_output_tokens"]) == ({"effort": "low"}, 9)
    with pytest.raises(ModelError, match=r'no option stop.*api="chat"'):
        vendor.run(options={"stop": ["END"]})


@full
@only("responses", "anthropic")
def test_prompt_caching_is_asked_for_and_can_be_turned_off(vendor):
    field = "cache_control" if vendor.anthropic else "prompt_cache_key"
    vendor.run(Reply(calls=[("add", '{"a": 1}')]), Reply("ok"), user="ann")
    vendor.run(Reply("ok"), options={"extra": {field: None}})
    first, second, third = vendor.requests
    assert first[field] == second[field]
    assert field not in third


@full
@only("responses", "anthropic")
def test_a_vendors_own_tool_joins_the_agents(vendor):
    search = {"type": "web_search", "name": "web_search"}
    vendor.run(Reply("ok"), options={"extra": {"tools": [search]}})
    assert [each["name"] for each in vendor.requests[0]["tools"]] == ["add", "web_search"]


@full
@only("openai", "responses")
def test_arrays_that_name_no_items(vendor):
    def plot(point: tuple[int, str], rest: list):
        return point[1]

    bare = {"type": "object", "properties": {"rest": {"type": "array"}}}
    tools = [plot, Tool("bare", "As PHP describes an array.", bare)]
    call = Reply(calls=[("plot", '{"point": [1, "a"], "rest": []}')])
    assert told(vendor.run(call, Reply("ok"), tools=tools)) == ["a"]


def streamed(*deltas):
    return Raw("".join(map(chunk, deltas)) + chunk({}, "stop"))


@full
@only("openai-stream")
@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_a_servers_reasoning_goes_back_under_its_own_name(vendor, field):
    vendor.run(streamed({field: "H"}, {field: "m."}, {"tool_calls": [CALL]}), Reply("ok"))
    assert vendor.requests[1]["messages"][2][field] == "Hm."


@full
@only("openai-stream")
def test_deepseek_gets_reasoning_content_on_every_later_request(vendor):
    model = vendor.model("deepseek-chat")
    first = vendor.run(
        streamed({"reasoning_content": "Hm."}, {"tool_calls": [CALL]}), Reply("11"), model=model
    )
    assert vendor.run(Reply("ok"), model=model, history=first.messages).output == "ok"


@full
@only("openai-stream")
def test_openrouters_reasoning_details_go_back_whole(vendor):
    text = {"type": "reasoning.text", "index": 0}
    encrypted = {"type": "reasoning.encrypted", "index": 1, "data": "x"}
    pieces = [text | {"text": "H"}, text | {"text": "m."}, text | {"signature": "s"}, encrypted]
    deltas = [{"reasoning_details": [piece]} for piece in pieces]
    vendor.run(streamed(*deltas, {"tool_calls": [CALL]}), Reply("ok"))
    sent = vendor.requests[1]["messages"][2]["reasoning_details"]
    assert sent == [text | {"text": "Hm.", "signature": "s"}, encrypted]


@full
@only("openai")
def test_openrouter_has_the_cause_of_an_error_in_its_metadata(vendor):
    error = {"message": "Provider returned error", "metadata": {"raw": "the real cause"}}
    with pytest.raises(ModelError, match="the real cause"):
        vendor.run(Raw(json.dumps({"error": error}), "application/json"))


@full
@only("openai-stream")
def test_mistrals_content_is_a_list_when_it_thinks(vendor):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    content = [thinking, {"type": "text", "text": "Hi"}]
    first = vendor.run(streamed({"content": content}, {"content": "!"}))
    vendor.run(Reply("ok"), history=first.messages)
    assert (first.output, vendor.requests[1]["messages"][2]["content"][0]) == ("Hi!", thinking)
