"""An interpreter keeps one session for each thread."""

import asyncio
import subprocess
import sys
from datetime import timedelta

import pytest
from scripting import is_paired, scripted, told
from servers import Server

from toolcell import (
    CodeInterpreter,
    Executor,
    Limits,
    PausedRun,
    ToolCall,
    ToolcellError,
    ToolOutput,
)
from toolcell.threads import Threads

pytestmark = pytest.mark.full

SPIN = "import time; x = 7; print('spinning', flush=True); time.sleep(600)"
HAS_X = "print('x' in globals())"
YES, NO = "stdout:\nTrue\n", "stdout:\nFalse\n"


@pytest.fixture(scope="module")
def server():
    flags = "--prewarm=false", "--max-files-in=1MiB", "--allow-secrets=KEY"
    with Server(*flags, env={"KEY": "hunter2-hunter3"}) as server:
        yield server


@pytest.fixture
def client(server):
    yield server.client
    for session in server.client.list_sessions():
        server.client.session(name=session.name).delete()


@pytest.fixture
def threads(tmp_path):
    return Threads(tmp_path / "threads")


@pytest.fixture
def executor(client, threads):
    return Executor(client).with_interceptors(threads)


def coder(*sources, **options):
    calls = (ToolCall("run_code", {"code": source}) for source in sources)
    return scripted(*calls, "done", tools=[CodeInterpreter(**options)])


async def say(executor, source, thread="t", user=None, **options):
    run = await executor.run(coder(source, **options), "go", thread=thread, user=user)
    return told(run)[-1]


async def test_files_and_variables_reach_a_later_turn_in_another_process(
    executor, client, tmp_path
):
    (large := tmp_path / "large.bin").write_bytes(bytes(5_000_000))
    agent = coder()
    await executor.run(agent, "Keep these", thread="t", files={"in/a.bin": large, "b": b"xy"})
    (request,) = agent.model.requests
    assert "in/a.bin (5,000,000 bytes), b (2 bytes)" in request.messages[0].content
    for promise in ("whole conversation", "%pip install", "display"):
        assert promise in request.tools[0].description
    assert (
        await say(executor, "x = len(open('in/a.bin', 'rb').read())")
        == "It ran, and printed nothing."
    )
    program = f"""
from pathlib import Path
from toolcell import *
from toolcell.threads import Threads
model = ScriptedModel(ToolCall("run_code", {{"code": "x + len(open('b').read())"}}), "done")
executor = Executor(Client({client.address!r})).with_interceptors(Threads(Path("threads")))
run = executor.run_sync(Agent("helper", model, tools=[CodeInterpreter()]), "go", thread="t")
print(run.tool_calls[0].content)
"""
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, timeout=100)
    assert output == b"5000002\n"


async def test_no_other_user_thread_or_store_gets_the_session(executor, client):
    await say(executor, "x = 1", user="ann")
    assert await say(executor, HAS_X, user="bob") == NO
    assert await say(executor, HAS_X, user="ann", thread="u") == NO
    other = Executor(client).with_interceptors(Threads("memory:"))
    assert await say(other, HAS_X, user="ann") == NO
    assert await say(executor, HAS_X, user="ann", session=False) == NO
    assert await say(executor, HAS_X, user="ann") == YES


async def test_first_runs_that_come_together_share_one_session(executor, client):
    await asyncio.gather(*(say(executor, f"x{n} = {n}") for n in range(3)))
    assert await say(executor, "x0 + x1 + x2") == "3"
    assert len(client.list_sessions()) == 1


@pytest.mark.parametrize(
    "delete",
    [
        lambda threads: threads.remove(thread="t"),
        lambda threads: threads.clear(kind="messages"),
        lambda threads: threads.clean(timedelta(0)),
        lambda threads: threads.collection("helper", thread="t").save([]),
    ],
)
async def test_deleting_a_thread_deletes_its_session(executor, threads, client, delete):
    await say(executor, "x = 1")
    await threads.remove(kind="usage")
    await threads.clean(timedelta(days=1))
    assert len(client.list_sessions()) == 1
    await delete(threads)
    assert client.list_sessions() == []
    assert await say(executor, HAS_X) == NO


@pytest.mark.parametrize("has_client", [False, True])
async def test_another_process_can_delete_a_thread(executor, threads, client, has_client):
    await say(executor, "x = 1")
    await Threads(threads.store, client=client if has_client else None).remove(thread="t")
    assert len(client.list_sessions()) == (not has_client)
    assert await say(executor, HAS_X) == NO


async def test_a_pause_keeps_the_session_and_the_files(executor):
    agent = coder("", "x = open('a').read()", "x", needs_approval=True)
    run = await executor.run(agent, "go", thread="t", files={"a": b"kept"})
    while run.paused:
        run = await executor.run(agent, PausedRun.from_json(run.paused.to_json()).approve())
    assert "kept" in told(run)[-1] and "afresh" not in str(told(run))


async def test_the_app_interrupts_the_first_step_and_downloads_a_file(executor, threads, client):
    assert await threads.session_name("helper", thread="t") is None
    agent = coder(SPIN, "open('out', 'w').write(str(x))")
    async for event in executor.stream(agent, "go", thread="t", tool_output=True):
        if isinstance(event, ToolOutput) and "spinning" in event.text:
            name = await Threads(threads.store).session_name("helper", thread="t")
            client.session(name=name).interrupt()
    assert "(cancelled)" in told(event)[0]
    assert client.session(name=name).download("out") == b"7"


async def test_cancelling_a_run_keeps_the_state_and_the_thread(executor, threads):
    stream = executor.stream(coder(SPIN), "go", thread="t", tool_output=True)
    async for event in stream:
        if isinstance(event, ToolOutput):
            break
    await stream.aclose()
    assert await say(executor, "x") == "7"
    assert is_paired(await threads.collection("helper", thread="t").all())


async def test_the_model_is_told_once_that_a_session_has_expired(executor, threads, client):
    await say(executor, "x = 1")
    session = client.session(name=await threads.session_name("helper", thread="t"))
    session.delete()
    first, second = told(await executor.run(coder(HAS_X, HAS_X), "go", thread="t"))[1:]
    assert first.startswith(NO) and "starts afresh" in first and second == NO
    session.delete()
    run = await executor.run(coder(), "go", thread="t", files={"a": b""})
    assert "starts afresh" in run.new_messages[0].content


async def test_the_model_is_told_what_was_cut_left_or_lost(executor):
    sources = (
        "list(range(200_000))",
        "x = open('big', 'w').write('x' * 5000)",
        "import os; os.kill(os.getpid(), 9)",
        "import os; os.path.getsize('big')",
    )
    run = await executor.run(coder(*sources, limits=Limits(files_out=1000)), "go", thread="t")
    value, left, died, after = told(run)
    assert value.startswith(run.tool_calls[0].result.preview) and len(value) < 10_000
    assert "stay in the working directory: big" in left
    assert "variables are gone" in died and after.startswith("5000")


async def test_a_grant_that_the_app_withdraws_does_not_stay_with_the_thread(executor):
    source = "import os; print('KEY' in os.environ)"
    assert await say(executor, source, secrets=["KEY"]) == YES
    assert (await say(executor, source)).startswith(NO)


async def test_each_run_gets_the_interpreters_own_files_as_they_are_now(executor):
    assert await say(executor, "x = 1; open('a').read()", files={"a": "old"}) == "old"
    sources = "print(x, open('a').read()); open('a', 'w').write('mine')", "open('a').read()"
    agent = coder(*sources, files={"a": "new"}, needs_approval=True)
    run = await executor.run(agent, "go", thread="t")
    while run.paused:
        run = await executor.run(agent, run.paused.approve())
    assert "1 new" in told(run)[-2] and told(run)[-1] == "mine"


@pytest.mark.parametrize("flag", ["--sessions=0", "--named-sessions=0"])
async def test_code_still_runs_if_the_server_opens_no_named_session(flag, threads, caplog):
    with Server("--prewarm=false", flag) as server:
        executor = Executor(server.client).with_interceptors(threads)
        agent = coder("x = print(open('a').read())", HAS_X)
        first, second = told(await executor.run(agent, "go", thread="t", files={"a": b"found"}))
        assert "found" in first and second.startswith(NO) and "only for one call" in second
        assert "gets no session" in caplog.text
        if "named" in flag:
            run = await executor.run(coder("x = 1", HAS_X, session=True), "go", thread="t")
            assert told(run)[-1].startswith(YES)


async def test_a_thread_that_the_app_keeps_needs_session_true(client):
    async def run(source, history=(), user=None, **options):
        agent = coder(source, **options)
        return await Executor(client).run(agent, "go", thread="t", user=user, history=history)

    await run("x = 1")
    assert client.list_sessions() == []
    history = (await run("x = 1", session=True)).messages
    assert told(await run(HAS_X, history, session=True))[-1] == YES
    assert told(await run(HAS_X, history, "bob", session=True))[-1].startswith(NO)
    assert told(await run(HAS_X, session=True))[-1] == NO


async def test_the_model_sees_its_chart_and_is_told_how_to_get_a_package(executor):
    chart = "from PIL import Image; Image.new('RGB', (9, 9)).save('a.png')"
    agent = coder(chart, "import absent")
    run = await executor.run(agent, "go", thread="t")
    assert agent.model.requests[1].messages[-1].images == run.tool_calls[0].files != {}
    assert "%pip install" in told(run)[1] and "Nothing can be installed" not in told(run)[1]


async def test_each_language_has_its_own_session_if_it_can(executor, threads):
    interpreter = CodeInterpreter(["python", "lua", "shell"])
    sources = {"python": "open('a').read()", "lua": "return io.open('a'):read()", "shell": "cat a"}
    calls = [ToolCall("run_code", {"language": k, "code": v}) for k, v in sources.items()]
    agent = scripted(calls, "done", tools=[interpreter])
    run = await executor.run(agent, "go", thread="t", files={"a": b"found"})
    assert ["found" in each for each in told(run)] == [True] * 3
    assert "in shell are not kept" in agent.model.requests[0].tools[0].description
    assert await threads.session_name(agent, thread="t", language="py")
    with pytest.raises(ToolcellError, match="Choose with `language`"):
        await threads.session_name(agent, thread="t")
