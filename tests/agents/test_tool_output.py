"""What a tool prints, as events of a streamed run."""

import asyncio

import pytest
from scripting import scripted
from servers import Server

from toolcell import CodeInterpreter, CodeTool, Executor, ToolCall, ToolOutput, ToolResult
from toolcell.skills import Skill


async def events_of(client, tool, *turns, **options):
    agent = scripted(*turns, "done", tools=[tool])
    return [event async for event in Executor(client).stream(agent, "go", **options)]


def printed(events, call, stream="stdout"):
    pieces = [each for each in events if isinstance(each, ToolOutput)]
    return "".join(each.text for each in pieces if (each.call_id, each.stream) == (call.id, stream))


@pytest.mark.parametrize("session", [False, pytest.param(True, marks=pytest.mark.full)])
async def test_output_comes_while_the_code_still_runs(client, session):
    seen = asyncio.Event()

    async def wait() -> None:
        await seen.wait()

    source = "print('a', flush=True); call_tool('wait', {}); open('f', 'w').write('x'); print('b')"
    call, events = ToolCall("run_code", {"code": source}), []
    agent = scripted(call, "done", tools=[CodeInterpreter(session=session, tools=[wait])])
    async for event in Executor(client).stream(agent, "go", tool_output=True):
        events.append(event)
        if isinstance(event, ToolOutput):
            seen.set()
    assert printed(events, call) == "a\nb\n"
    assert isinstance(events[-3], ToolResult) and events[-3].files == {"f": b"x"}


async def test_each_of_a_turns_calls_has_its_own_output_and_only_if_asked(client):
    source = "import sys\ndef main(x): print(x['n']); print('!', file=sys.stderr)"
    tool, calls = CodeTool("say", "python", source), [ToolCall("say", {"n": n}) for n in (1, 2)]
    events = await events_of(client, tool, calls, tool_output=True)
    assert [printed(events, call) for call in calls] == ["1\n", "2\n"]
    assert printed(events, calls[0], "stderr") == "!\n"
    assert ToolOutput not in map(type, await events_of(client, tool, calls))


@pytest.mark.full
async def test_a_skills_script_streams_too(client, tmp_path):
    (folder := tmp_path / "greet").mkdir()
    (folder / "SKILL.md").write_text("---\nname: greet\ndescription: Greets.\n---\nGreet.")
    (folder / "a.py").write_text("print('hello')")
    call = ToolCall("run_skill_script", {"skill": "greet", "script": "a.py"})
    load = ToolCall("load_skill", {"name": "greet"})
    agent = scripted(load, call, "done", skills=[Skill.from_path(folder)])
    events = [event async for event in Executor(client).stream(agent, "go", tool_output=True)]
    assert printed(events, call) == "hello\n"


@pytest.mark.full
async def test_a_secret_is_masked_even_if_it_is_written_in_pieces():
    source = "import os\nfor c in os.environ['KEY']: print(c, end='', flush=True)"
    call = ToolCall("run_code", {"code": source})
    with Server("--prewarm=false", "--allow-secrets=KEY", env={"KEY": "hunter2-hunter3"}) as server:
        tool = CodeInterpreter(secrets=["KEY"])
        events = await events_of(server.client, tool, call, tool_output=True)
    assert printed(events, call) == events[-3].result.stdout != ""
    assert "hunter" not in printed(events, call)
