import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from servers import ROOT

from toolcell import (
    Agent,
    Executor,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ScriptedModel,
    ToolCall,
    UnauthenticatedError,
    UnavailableError,
)
from toolcell.mcp import MCPTools
from toolcell.mcp._checks import check_command, check_url

pytestmark = pytest.mark.full

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER, "stdio"]}
ADD = ToolCall("math.add", {"a": 2, "b": 3})


@contextlib.contextmanager
def serving(transport):
    if transport == "stdio":
        yield STDIO
        return
    with subprocess.Popen([sys.executable, SERVER, transport], stdout=subprocess.PIPE) as process:
        try:
            path = "sse" if transport == "sse" else "mcp"
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/{path}"
            yield {"url": url, "token": "right-token"}
        finally:
            process.kill()


@pytest.fixture(scope="module", params=["stdio", "http", "sse"])
def way(request):
    with serving(request.param) as way:
        yield way


def results(source, *script):
    agent = Agent("a", ScriptedModel(*script, "Done."), tools=[source])
    return Executor().run_sync(agent, "Go.").tool_calls


def test_each_kind_of_result(way, caplog):
    caplog.set_level(logging.INFO, "toolcell.mcp")
    calls = [ADD, *map(ToolCall, ["nothing", "picture", "fail"]), ToolCall("math.add", {"a": "x"})]
    added, nothing, picture, failed, wrong = results(MCPTools("t", **way), calls)
    assert (added.content, added.value) == ("5", {"result": 5})
    assert (nothing.ok, nothing.content) == (True, "It ran, and returned nothing.")
    ((name, data),) = picture.files.items()
    assert (data[:4], len(data)) == (b"\x89PNG", 3_000_004)
    assert picture.content == f"[image/png, 3,000,004 bytes, given to the app as {name}]"
    assert (failed.ok, wrong.ok) == (False, False)
    assert "out of stock" in failed.content
    logged = [each.getMessage() for each in caplog.records if each.name == "toolcell.mcp"]
    assert [line.split()[0] for line in logged] == ["connected", "disconnected"]
    assert "right-token" not in caplog.text


@pytest.mark.parametrize("era", ["old", "new"])
def test_a_server_that_knows_only_one_handshake(era):
    source = MCPTools(
        "t", command=sys.executable, args=[str(ROOT / "tests/odd_mcp_server.py"), era]
    )
    (called,) = results(source, ToolCall("pid", {"n": 1}))
    assert called.value["n"] == 1


async def test_http_uses_the_protocol_without_sessions():
    with serving("http") as way:
        async with MCPTools("t", **way).connect() as tools:
            assert tools[0]._server.client.protocol_version >= "2026-07-28"


def test_runs_share_a_connection_which_outlives_a_slow_call(way):
    async def main():
        source = MCPTools("t", **way, only=["math.add", "slow"], prefix="t_")
        async with source.connect() as (add, slow):
            assert (add.name, add.description) == ("t_math.add", "Add two numbers.")
            assert add.parameters["required"] == ["a", "b"]
            slow._seconds = 0.2
            assert "did not answer within" in (await Executor().call_tool(slow)).content
            calls = (Executor().call_tool(add, {"a": n, "b": n}) for n in range(10))
            return [each.content for each in await asyncio.gather(*calls)]

    assert asyncio.run(main()) == [str(2 * n) for n in range(10)]


@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_a_server_that_dies_during_a_run(transport):
    with serving(transport) as way:
        failures = results(MCPTools("t", **way), ToolCall("die"), ADD)
    assert ['MCP server "t" broke off' in each.content for each in failures] == [True, True]


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_wrong_token_path_or_redirect(transport):
    with serving(transport) as way:
        with pytest.raises(UnauthenticatedError, match=r"answered 401\. Check its token"):
            results(MCPTools("t", url=way["url"], token="wrong"))
        for path, status in {"none": 404, "moved": 307}.items():
            url = f"{way['url'][:-3]}{path}"
            with pytest.raises(UnavailableError, match=f"answered {status}"):
                results(MCPTools("t", url=url, token=way["token"], transport=transport))
        with pytest.raises(NotFoundError, match='Did you mean "picture"'):
            results(MCPTools("t", **way, only=["pictures"]))


@pytest.mark.parametrize("path", ["mcp", "sse"])
def test_a_server_that_is_down_or_silent(path):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{held.getsockname()[1]}/{path}?key=private"
        with pytest.raises(UnavailableError, match="Check that it runs") as down:
            results(MCPTools("t", url=url))
        assert "private" not in str(down.value)
        held.listen()
        with pytest.raises(UnavailableError, match=r"did not answer within 0\.5 s"):
            results(MCPTools("t", url=url, timeout=0.5))


def test_a_command_gets_only_what_it_is_given_and_ends_with_a_cancelled_run(monkeypatch):
    monkeypatch.setenv("APP_SECRET", "private")
    source = MCPTools(
        "t", command=sys.executable, args=[SERVER, "stdio", "$(id); *"], env={"A": "b"}
    )
    seen = {}

    def cancel(request):
        seen.update(request.context.tool_calls[0].value)
        asyncio.get_running_loop().call_later(0.1, asyncio.current_task().cancel)
        return ToolCall("slow")

    with pytest.raises(asyncio.CancelledError):
        results(source, ToolCall("process"), cancel)
    assert (seen["args"], seen["env"]["A"]) == (["$(id); *"], "b")
    assert "APP_SECRET" not in seen["env"]
    with pytest.raises(ProcessLookupError):
        os.kill(seen["pid"], 0)


@pytest.mark.parametrize("cursors", ["pages", "circle"])
def test_a_server_that_prints_a_banner_and_lists_its_tools_in_pages(cursors):
    source = MCPTools("t", command=sys.executable, args=[SERVER, cursors])
    Executor().run_sync(Agent("a", model := ScriptedModel("Done."), tools=[source]), "Go.")
    assert [each.name for each in model.requests[0].tools] == ["tool0", "tool1", "tool2"]


def test_a_command_that_cannot_start():
    with pytest.raises(UnavailableError, match=r"(?s)stderr ends with.*No module named absent"):
        results(MCPTools("t", command=sys.executable, args=["-m", "absent"]))
    with pytest.raises(UnavailableError, match="did not answer"):
        results(MCPTools("t", command=sys.executable, args=["-c", "open(0).read()"], timeout=0.5))
    with pytest.raises(FailedPreconditionError, match="not installed"):
        results(MCPTools("t", command="absent-program", allow_commands=["absent-program"]))


@pytest.mark.parametrize(
    "line", ["bash", "/tmp/python", "../node", "node;id", "node ../x.js", "php --file=a/../b"]
)
def test_a_command_that_is_refused(line):
    command, *args = line.split()
    with pytest.raises(PermissionDeniedError):
        check_command(command, args, ())


def verdicts(url, *resolved):
    """Without and with `allow_private`. Only the deciding function runs."""
    allowed = []
    for allow_private in (False, True):
        try:
            check_url(url, allow_private, resolved)
            allowed.append(True)
        except PermissionDeniedError:
            allowed.append(False)
    return allowed


def test_which_urls_are_allowed():
    for url in ("https://example.com/mcp", "http://localhost:1/", "http://[::1]/"):
        assert verdicts(url) == [True, True]
    for url in ("https://10.0.0.5/", "http://192.168.1.2/", "https://[fd12::1]/"):
        assert verdicts(url) == [False, True]
    for host in ("169.254.1.1", "0xa9fe0101", "[::ffff:169.254.1.1]", "[fe80::1]", "0.0.0.0"):
        assert verdicts(f"https://{host}/") == [False, False]
    assert verdicts("https://example.com/", "93.184.216.34", "127.0.0.1") == [False, True]
    assert verdicts("https://example.com/", "169.254.1.1") == [False, False]
    assert verdicts("http://example.com/", "93.184.216.34") == [False, False]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"command": "npx -y server"},
        {"command": "npx", "args": "server"},
        {"command": "npx", "token": "private"},
        {"url": "file:///x"},
        {"url": "example.com/mcp"},
        {"url": "https://example.com:port/"},
        {"url": "https://user:private@example.com/"},
        {"url": "https://example.com/", "token": "private\r\nX: y"},
        {"url": "https://example.com/", "transport": "websocket"},
    ],
)
def test_bad_options(options):
    with pytest.raises(InvalidArgumentError) as refused:
        MCPTools("t", **options)
    assert "private" not in str(refused.value)
