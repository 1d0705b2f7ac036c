"""The examples, and the code in the docs, run as they are written."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from fake_providers import FakeProvider, Reply
from servers import ROOT

pytestmark = pytest.mark.full

GUIDES = ["agents", "agent-pipeline", "adapters", "state", "knowledge", "clients", "grants"]
PAGES = ["README.md", *(f"docs/guides/{name}.md" for name in GUIDES)]


def printed_by(*arguments, cwd, env=None):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=cwd,
        env=os.environ | {"TOOLCELL_PREWARM": "false"} | (env or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("three_languages", "The mean is €1,890.00 a day, and the trend is ▄▅▃▇█."),
        ("delegation", "You will run 42.2 km, and pay 336.67 a month."),
        ("custom_interceptor", "'Tromsø'}) -> Error: the budget is spent"),
    ],
)
def test_an_example_needs_no_key(name, said, tmp_path):
    assert said in printed_by(ROOT / f"examples/agents/{name}.py", cwd=tmp_path)


def test_the_analyst_sees_its_error_and_returns_a_chart(tmp_path):
    printed = printed_by(ROOT / "examples/agents/data_analyst.py", cwd=tmp_path)
    assert re.search(r"KeyError.*The north leads, with 260", printed, re.S)
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_an_example_uses_a_model_that_is_configured(tmp_path):
    with FakeProvider(Reply(calls=[("stats", '{"numbers": [1, 2]}')]), Reply("Steady.")) as server:
        env = {"TOOLCELL_MODEL": "openai:m", "OPENAI_BASE_URL": server.url}
        printed = printed_by(ROOT / "examples/agents/three_languages.py", cwd=tmp_path, env=env)
    assert '"mean":1.5' in printed
    assert printed.endswith("analyst: Steady.\n")


def follow_the_docs(request):
    """What a real model might say to the pages' questions."""
    offered = [each.get("function", each)["name"] for each in request.get("tools", ())]
    if re.search("tool_call_id|tool_use_id|function_call_output", str(request)) or not offered:
        return Reply("The mean is 5.")
    arguments = {"mean": '{"input": [3, 4, 8]}', "calculate": '{"a": 6, "b": 7}'}
    return Reply(calls=[(name, arguments[name]) for name in offered if name in arguments])


@pytest.mark.parametrize("page", PAGES)
def test_a_pages_code_prints_what_it_says(page, tmp_path):
    """A page's blocks are one program."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.S)
    program = tmp_path / "page.py"
    # A base URL means Chat Completions, where OpenAI's current models take no tools.
    program.write_text(re.sub(r"openai:gpt[^\"]+", "openai:MODEL", "\n".join(blocks)))
    shutil.copytree(ROOT / "examples/tools", tmp_path / "examples/tools")
    with FakeProvider(*[follow_the_docs] * 20) as server:
        env = {f"{name}_BASE_URL": server.url for name in ("OPENAI", "ANTHROPIC")}
        env |= {f"{name}_API_KEY": "none" for name in ("OPENAI", "ANTHROPIC")}
        printed = printed_by(program, cwd=tmp_path, env=env)
    assert printed.splitlines() == re.findall(r"# prints (.*)", program.read_text()) != []


def test_the_types_follow_the_output(tmp_path):
    (tmp_path / "typed.py").write_text("""
from typing import assert_type
from pydantic import BaseModel
from toolcell import Agent, Executor, ScriptedModel, tool
from toolcell.models import OpenAIModel

class City(BaseModel):
    name: str

@tool(needs_approval=True)
def add(a: int, b: int) -> int:
    return a + b

helper = Agent("b", ScriptedModel("x"))
agent = Agent("a", OpenAIModel("m"), tools=[add, "calculate"], sub_agents=[helper])
assert_type(add(1, 2), int)
assert_type(Executor().run_sync(agent, "go").output, str)
assert_type(Executor().run_sync(agent, "go", output=list[City]).output, list[City])
Executor().run_sync(agent, "go", usr="ann")  # type: ignore[call-overload]
""")
    env = {"MYPYPATH": str(ROOT / "sdk")}
    flags = ["--strict", "--follow-imports=silent"]
    assert "Success" in printed_by("-m", "mypy", *flags, "typed.py", cwd=tmp_path, env=env)
