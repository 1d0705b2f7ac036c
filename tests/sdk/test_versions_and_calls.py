"""The clients' methods for versions, mounts, background calls and the history."""

import asyncio
import inspect
import json
import os

import pytest
from servers import Server, eventually

from toolcell import (
    Agent,
    AsyncClient,
    Client,
    CodeInterpreter,
    CodeTool,
    Executor,
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    ScriptedModel,
    ToolCall,
    ToolFailedError,
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    folder.chmod(0o755)
    (folder / "n").write_text("7")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server("--prewarm=false", "--history-values", f"--allow-mounts={folder}") as server:
        yield server


@pytest.fixture(params=[Client, AsyncClient])
def ask(request, server):
    """Calls a method of either client, by name."""
    client = request.param(server.address)
    with asyncio.Runner() as runner:

        def ask(method, *args, **options):
            reply = getattr(client, method)(*args, **options)
            return runner.run(reply) if inspect.iscoroutine(reply) else reply

        yield ask
        ask("close")


@pytest.fixture
def price(server):
    """The name of a tool whose versions 1 and 2 return their number."""
    name = f"price_{os.urandom(4).hex()}"
    for n in (1, 2):
        source = f"def main(x): return {n}"
        server.client.register_tool(name, "python", source, replace=True)
    return name


@pytest.mark.full
def test_versions(ask, price):
    assert [each.version for each in ask("tool_versions", price)] == [1, 2]
    assert ask("get_tool", price, version=1).source.endswith("return 1")
    results = [
        ask("call", price, version=1),
        ask("call", price, version=1, on_log=print),
        *ask("call_batch", price, [None], version=1),
        ask("wait", ask("submit", price, version=1)),
    ]
    assert {(each.value, each.version) for each in results} == {(1, 1)}
    assert ask("call", price).version == 2
    assert ask("rollback_tool", price, 1).version == ask("call", price).value == 1
    with pytest.raises(NotFoundError, match="version"):
        ask("call", price, version=3)


@pytest.mark.full
def test_a_failure_names_its_version(server):
    server.client.register_tool("strict", "shell", "exit 1", input_schema={"type": "integer"})
    results = [server.client.call("strict", input, version=1) for input in (1, "one")]
    assert [(r.status, r.version) for r in results] == [("error", 1), ("invalid_input", 1)]
    too_deep = json.loads("[" * 600 + "]" * 600)
    assert server.client.call_batch("strict", [too_deep], version=1)[0].status == "invalid_input"


@pytest.mark.full
def test_an_agent_stays_on_its_tools_version(server, price):
    current = server.client.get_tool(price)
    for given, version, value in [(price, 1, 1), (current, 1, 1), (current, None, 2)]:
        tool = CodeTool.from_server(given, version=version)
        agent = Agent("a", ScriptedModel([ToolCall(price, {})], "Done."), tools=[tool])
        assert Executor(server.client).run_sync(agent, "Go.").tool_calls[0].value == value


@pytest.mark.full
def test_mounts_go_wherever_network_does(server, folder):
    client, mounts, cat = server.client, {"/data": folder}, "cat /data/n"
    assert client.register_tool("n", "shell", cat, mounts=mounts).mounts == {"/data": str(folder)}
    results = [
        client.call("n"),
        client.execute("shell", cat, mounts=mounts),
        client.run("shell", cat, mounts=mounts),
        *client.execute_batch("shell", [cat], mounts=mounts),
        *client.run_batch("shell", [cat], mounts=mounts),
    ]
    for name in (None, "named"):
        with client.session("shell", name=name, mounts=mounts) as session:
            results.append(session.run(cat))
    assert [each.stdout or each.text for each in results] == ["7"] * 7

    tools = [CodeTool("n", "shell", cat, mounts=mounts), CodeInterpreter("shell", mounts=mounts)]
    assert "Read-only folders: /data." in tools[1].description
    model = ScriptedModel([ToolCall("n", {}), ToolCall("run_code", {"code": cat})], "Done.")
    run = Executor(client).run_sync(Agent("a", model, tools=tools), "Go.")
    assert [call.result.stdout or call.result.text for call in run.tool_calls] == ["7", "7"]


@pytest.mark.full
def test_a_wait_that_times_out_leaves_the_call_running(server, ask):
    server.client.register_tool("slow", "shell", "sleep 7303", replace=True)
    call_id = ask("submit", "slow", limits=Limits(timeout=1000))
    eventually(lambda: server.running("sleep 7303"))
    with Client(server.address, deadline=30) as client:
        waited = client.wait(call_id, timeout="50ms")
    assert waited.status == ask("wait", call_id, 0).status == ask("get_call", call_id).status
    with pytest.raises(ToolFailedError, match="running: the call has not ended"):
        waited.raise_for_status()
    ask("cancel", call_id)
    assert ask("wait", call_id).status == "cancelled"


@pytest.mark.full
def test_records_come_in_pages_with_what_was_kept(server, ask, request):
    name = f"echo-{request.node.callspec.indices['ask']}"
    server.client.register_tool(name, "python", "def main(x): return x")
    ids = [ask("call", name, input).call_id for input in (None, 1, [2])]
    eventually(lambda: len(ask("list_calls", tool=name)) == 3)
    first = ask("list_calls", tool=name, status="ok", limit=2)
    rest = ask("list_calls", tool=name, before=first[-1].call_id)
    assert [(r.input, r.value) for r in first + rest] == [([2], [2]), (1, 1), (None, None)]
    assert ask("get_call", ids[0]) == rest[0] and rest[0].tool == name


@pytest.mark.full
def test_a_value_that_was_not_kept_does_not_pass_for_null():
    with Server("--prewarm=false") as server:
        server.client.execute("shell", "cat", 1)
        (record,) = eventually(server.client.list_calls)
    assert (record.ok, record.text, record.input_text) == (True, "", "")
    for part in ("input", "value"):
        with pytest.raises(FailedPreconditionError, match="history_values"):
            getattr(record, part)


@pytest.mark.parametrize("wrong", [0, -1, True, 1.5, "latest", 2**32])
def test_a_wrong_version(wrong):
    client = Client("unix:/nonexistent")
    methods = (client.call, client.submit, client.get_tool, client.rollback_tool)
    for method in (*methods, CodeTool.from_server):
        with pytest.raises(InvalidArgumentError, match=r"version must be .* from 1"):
            method("price", version=wrong)


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda c: c.wait("id", -1), "timeout must be .* 0 or more"),
        (lambda c: c.wait("id", True), "timeout must be"),
        (lambda c: c.wait("id", float("nan")), "timeout must be"),
        (lambda c: c.cancel(None), "call_id must be"),
        (lambda c: c.list_calls(status="failed"), "one of ok, error"),
        (lambda c: c.list_calls(limit=1001), "at most 1,000"),
        (lambda c: c.list_calls(failed="no"), "failed must be True or False"),
        (lambda c: c.run("shell", "ls", mounts=["/data"]), "mounts must map"),
        (lambda _: CodeTool("a", "python", "1", setup="load"), "only a registered tool"),
    ],
)
def test_other_wrong_arguments(use, words):
    with pytest.raises(InvalidArgumentError, match=words):
        use(Client("unix:/nonexistent"))
