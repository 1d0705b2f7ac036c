"""Each adapter, with the real library and the real server."""

import json
import sys

import anthropic
import openai
import pydantic_ai
import pytest
from fake_providers import FakeProvider, Reply
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from servers import Server

from toolcell import FailedPreconditionError, InvalidArgumentError, NotFoundError, UnavailableError
from toolcell.adapters import ServerTools

pytestmark = pytest.mark.full

CALLS = [("calculate", '{"a": 6, "b": 7}'), ("calculate", '{"a": 6}')]
ASKED = {"role": "user", "content": "go"}


def check(right, wrong):
    assert json.loads(right)["product"] == 42
    assert "/b is required" in wrong


def test_openai(client):
    tools = ServerTools(client)
    with (
        FakeProvider(Reply(calls=CALLS), Reply("42")) as server,
        openai.OpenAI(base_url=server.url, api_key="none") as library,
    ):
        ask = lambda *messages: (
            library.chat.completions.create(model="m", messages=messages, tools=tools.for_openai())
            .choices[0]
            .message
        )
        reply = ask(ASKED)
        results = [tools.dispatch(call) for call in reply.tool_calls]
        assert ask(ASKED, reply, *results).content == "42"
    check(*(result["content"] for result in results))
    assert len(server.requests[0]["tools"]) == len(client.list_tools())


def test_openais_responses(client):
    tools = ServerTools(client, ["calculate"])
    (definition,) = tools.for_openai_responses()
    assert openai.types.responses.FunctionTool.model_validate(definition).strict
    item = openai.types.responses.ResponseFunctionToolCall
    results = [
        tools.dispatch(item(type="function_call", id="i", call_id="c", name=name, arguments=text))
        for name, text in CALLS
    ]
    check(*(result.pop("output") for result in results))
    assert results[0] == {"type": "function_call_output", "call_id": "c"}


async def test_anthropic(client):
    tools = ServerTools(client)
    with FakeProvider(Reply(calls=CALLS), Reply("42")) as server:
        async with anthropic.AsyncAnthropic(base_url=server.url, api_key="none") as library:
            ask = lambda *messages: library.messages.create(
                model="m", max_tokens=99, messages=messages, tools=tools.for_anthropic()
            )
            reply = await ask(ASKED)
            results = [await tools.dispatch_async(block) for block in reply.content]
            turns = (
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
            )
            assert (await ask(ASKED, *turns)).content[0].text == "42"
    check(*(result["content"] for result in results))
    assert [result["is_error"] for result in results] == [False, True]


async def test_langchain(client):
    (calculate,) = ServerTools(client, ["calculate"]).for_langchain()
    assert convert_to_openai_tool(calculate)["function"]["parameters"]["required"] == ["a", "b"]
    calls = [
        {"type": "tool_call", "id": "c", "name": name, "args": json.loads(text)}
        for name, text in CALLS
    ]
    right, wrong = calculate.invoke(calls[0]), await calculate.ainvoke(calls[1])
    check(right.content, wrong.content)
    assert (right.status, wrong.status, right.artifact.value["sum"]) == ("success", "error", 13)


def test_pydantic_ai(client):
    def model(messages, info):
        if len(messages) == 1:
            assert [each.name for each in info.function_tools] == ["calculate"]
            return ModelResponse([ToolCallPart(name, text) for name, text in CALLS])
        check(*(part.content for part in messages[-1].parts))
        return ModelResponse([TextPart("42")])

    tools = ServerTools(client, ["calculate"]).for_pydantic_ai()
    assert pydantic_ai.Agent(FunctionModel(model), tools=tools).run_sync("go").output == "42"


def test_a_model_reaches_only_the_tools_that_were_chosen(client):
    tools = ServerTools(client, ["calculate"])
    call = {"type": "tool_use", "id": "c", "name": "process_text", "input": {"text": "a"}}
    assert 'no tool "process_text"' in tools.dispatch(call)["content"]
    with pytest.raises(InvalidArgumentError, match="dispatch takes"):
        tools.dispatch({"type": "text", "text": "hello"})
    with pytest.raises(NotFoundError, match="calculate"):
        ServerTools(client, ["calculat"])


def test_a_tool_with_no_schema_and_files_and_a_server_that_stops():
    seen, arguments = [], {"config": 1, "run_manager": 2, "self": 3}
    with Server("--prewarm=false") as server:
        server.client.register_tool("echo", "shell", "tee copy")
        (echo,) = ServerTools(server.client, on_result=seen.append).for_langchain()
        assert "copy" in echo.invoke(arguments)
    assert json.loads(seen[0].files["copy"]) == arguments
    with pytest.raises(UnavailableError):
        echo.invoke({})


def test_a_missing_library_names_its_extra(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydantic_ai", None)
    with pytest.raises(FailedPreconditionError, match=r"toolcell\[pydantic-ai\]"):
        ServerTools(client).for_pydantic_ai()
