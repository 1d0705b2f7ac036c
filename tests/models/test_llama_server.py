"""An opt-in check of the wire format, against a real model under llama.cpp.

    LLAMA_SERVER=path/to/llama-server LLAMA_MODEL=SmolLM2-135M-Instruct.gguf pytest -s THIS_FILE

A model that small cannot choose tools, so it is shown an example and told that it must call one.
"""

import os
import socket
import subprocess
import urllib.request
from dataclasses import replace
from typing import Literal

import pytest
from pydantic import BaseModel
from servers import eventually

from toolcell import Agent, CodeTool, Executor, Message, Options, TextDelta
from toolcell.interceptors import Hooks
from toolcell.models import AnthropicModel, OpenAIModel

pytestmark = pytest.mark.skipif(
    not os.environ.get("LLAMA_MODEL"), reason="opt-in: set LLAMA_MODEL to a GGUF file"
)
OPTIONS = Options(temperature=0, max_tokens=60)
# ChatML with tools. The server makes no tool calls with a template that has none, as SmolLM2's.
TEMPLATE = """\
{% if tools %}<|im_start|>system
Tools: {% for tool in tools %}{{ tool.function | tojson }}{% endfor %}<|im_end|>
{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}
{{ "" + (message.content or "") }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


@pytest.fixture(scope="module")
def url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [os.environ.get("LLAMA_SERVER", "llama-server"), "-m", os.environ["LLAMA_MODEL"]]
    flags = ["--host", "127.0.0.1", "--port", str(port), "--jinja", "-c", "4096", "-t", "1"]
    flags += ["--chat-template", TEMPLATE]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ready():
        assert server.poll() is None, "llama-server stopped"
        try:
            return direct.open(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    with subprocess.Popen([*command, *flags], stderr=subprocess.DEVNULL) as server:
        try:
            eventually(ready, 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.mark.parametrize(("kind", "path"), [(OpenAIModel, "/v1"), (AnthropicModel, "")])
async def test_a_stream(url, kind, path):
    helpful = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
    agent = Agent("a", kind("local", base_url=url + path), helpful, options=OPTIONS)
    *deltas, run = [
        event async for event in Executor().stream(agent, "What is the capital of France?")
    ]
    print(len(deltas), "pieces:", run.output, run.usage)
    assert all(isinstance(each, TextDelta) for each in deltas)
    assert "".join(each.text for each in deltas) == run.output
    assert "Paris" in run.output
    assert run.usage.input_tokens > 0 < run.usage.output_tokens


def test_structured_output(url):
    class Capital(BaseModel):
        city: Literal["Paris", "Rome", "Oslo"]
        in_europe: bool

    agent = Agent("a", OpenAIModel("local", base_url=f"{url}/v1"), options=OPTIONS)
    run = Executor().run_sync(agent, "What is the capital of France?", output=Capital)
    print(repr(run.output), run.usage)
    assert isinstance(run.output, Capital)


async def test_a_tool_call_reaches_the_sandbox(url, client):
    class Place(BaseModel):
        city: Literal["Paris", "Rome"]

    def insist(request):
        choice = "none" if request.context.tool_calls else "required"
        extra = {"tool_choice": choice, "parallel_tool_calls": False}
        return replace(request, options=request.options | Options(extra=extra))

    weather = CodeTool(
        "weather",
        "ruby",
        'def main(x) = "Sunny in #{x["city"]}"',
        description="The weather",
        input=Place,
    )
    agent = Agent("a", OpenAIModel("local", base_url=f"{url}/v1"), tools=[weather], options=OPTIONS)
    executor = Executor(client).with_interceptors(Hooks(before_model=insist))
    example = [
        Message.user("What is the weather in Rome?"),
        Message.tool_call("weather", {"city": "Rome"}, "call_1"),
        Message.tool_result("Rainy in Rome", "call_1", "weather"),
        Message.assistant("It is rainy in Rome."),
    ]
    events = executor.stream(agent, "What is the weather in Paris?", history=example)
    *_, run = [event async for event in events]
    print(run.tool_calls, run.output, run.usage)
    assert run.tool_calls[0].value.startswith("Sunny in")
