"""Upstreams on each transport: many tools, and servers that are down, slow or restarted."""

import asyncio
import contextlib
import json
import os
import signal
import sys

import mcp
import pytest
from code_mode_clients import ON_STDIO, SHOP_TOKEN, Model, shop_on, text_of, upstream_flags
from servers import ROOT, TOOLCELL, Server, command_line, descendants, eventually, run_command
from web_clients import HTTP, MCP_ERAS, mcp_client

from toolcell import Client

pytestmark = pytest.mark.full

TEA = "tools.%s.price(item='tea')"


def works(model, name):
    return eventually(lambda: text_of(model.run(TEA % name)) == "3.5", 60)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with shop_on("http") as (web, _):
        flags = upstream_flags(
            tmp_path_factory.mktemp("upstreams"),
            shop=ON_STDIO | {"autoApprove": ["price"]},
            off={"command": "false", "disabled": True},
            missing={"command": "no-such-program"},
            exits={"command": "false"},
            silent={"command": "sleep", "args": ["7302"]},
            refuses=web | {"headers": {}},
            **{"web-shop": web},
        )
        workers = ["--workers=2", "--listen=127.0.0.1:0"]
        with Server(HTTP, *flags, *workers, "--timeout=5", "--prewarm=false") as server:
            assert works(Model(server), "shop")
            started = descendants(server.process.pid)
            yield server
            assert "Traceback" not in server.log and SHOP_TOKEN not in server.log
    assert not [pid for pid in started if command_line(pid) == "sleep 7302"]


@pytest.fixture(scope="module")
def model(server):
    return Model(server)


def test_one_that_is_down_affects_only_its_own_tools(model):
    reasons = {
        "missing": "its command cannot be started",
        "exits": "it has exited",
        "refuses": "it answered with the HTTP status 401",
        "silent": "it is still starting",
    }
    for name, reason in reasons.items():
        code = f"try: {TEA % name}\nexcept ToolError as e: print(e, {TEA % 'web_shop'})"
        printed = model.printed(code)
        assert f'"{name}" is unavailable: {reason}' in printed and printed.endswith("3.5")
        found = model.search("price")
        assert f"{name} are unavailable now: {reason}" in found and "tools.shop.price(" in found
    assert "tools.off" not in model.tools()[1].description


def test_a_slow_call_fails_alone_and_is_cancelled(model):
    code = """const slow = tools.shop.meet({ place: "slow", count: 2 }).catch(String);
    console.log(await tools.shop.price({ item: "tea" }), await slow)"""
    printed = model.printed(code, "javascript")
    assert printed.startswith("3.5 ToolError") and "did not answer within" in printed
    assert eventually(lambda: model.printed("tools.shop.waiting(place='slow')") == "0")


async def test_cancelling_a_program_cancels_its_calls(server):
    async with mcp_client(server) as client:

        async def run(code):
            return text_of(await client.call_tool("run_code", {"language": "python", "code": code}))

        program = asyncio.create_task(run("tools.shop.meet(place='cancel', count=2)"))
        async with asyncio.timeout(60):
            for count in "10":
                while await run("tools.shop.waiting(place='cancel')") != count:
                    await asyncio.sleep(0.05)
                program.cancel()


def test_a_command_that_has_ended_is_started_again(model):
    assert "may have had effects" in model.failure("tools.shop.die()")
    assert works(model, "shop")
    pid = int(model.printed("tools.shop.pid()"))
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{pid}"))
    assert "may have had effects" not in text_of(model.run(TEA % "shop"))
    assert works(model, "shop")


def test_a_session_calls_tools_from_either_worker(model, server):
    with Client(server.address) as client:
        client.register_tool("one", "shell", "echo 1")
        for name in "abcd":  # Their names put them on both.
            client.session("python", name=name).run("x = 2")
            assert model.printed(f"x * tools.one() * {TEA % 'shop'}", session=name) == "7.0"


def test_a_saved_session_keeps_a_tool_in_a_variable(tmp_path):
    flags = [HTTP, *upstream_flags(tmp_path), f"--tools={ROOT}/examples/tools", "--sessions=1"]
    with Server(*flags, "--prewarm=false") as server:
        model = Model(server)
        model.printed("import tools\nboth = tools.calculate", session="first")
        model.printed("0", session="second")
        assert model.printed("both(a=2, b=3)['sum'], tools", session="first").startswith(
            "(5, tools"
        )


@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_url_that_comes_and_goes(tmp_path, transport):
    with shop_on(transport) as (entry, port):
        pass
    with Server(HTTP, *upstream_flags(tmp_path, shop=entry), "--prewarm=false") as server:
        model = Model(server)
        for _ in range(2):
            failure = model.failure(TEA % "shop")
            assert '"shop"' in failure and str(port) not in failure
            with shop_on(transport, port):
                assert works(model, "shop")
        assert "Traceback" not in server.log


@pytest.mark.parametrize(("transport", "failures"), [("http", 0), ("http-400", 1)])
def test_a_url_that_has_lost_its_session(tmp_path, transport, failures):
    with contextlib.ExitStack() as first:
        entry, port = first.enter_context(shop_on(transport))
        with Server(HTTP, *upstream_flags(tmp_path, shop=entry), "--prewarm=false") as server:
            model = Model(server)
            assert works(model, "shop")
            first.close()
            with shop_on(transport, port):
                for _ in range(failures):
                    model.run(TEA % "shop")
                assert model.printed(TEA % "shop") == "3.5"


@pytest.mark.parametrize("era", MCP_ERAS)
async def test_500_tools_on_stdio(tmp_path, era):
    """250 are an upstream's. A token is never under two characters of such text."""
    for number in range(250):
        (folder := tmp_path / f"tools/report_on_region_{number}").mkdir(parents=True)
        (folder / "main.sh").write_text(f"echo {number}")
        (folder / "tool.toml").write_text(f'description = "The figures of region {number}."')
    flags = [f"--tools={tmp_path}/tools", *upstream_flags(tmp_path, shop=ON_STDIO)]
    command = mcp.StdioServerParameters(
        command=TOOLCELL[0], args=[*TOOLCELL[1:], "mcp", *flags], env=dict(os.environ)
    )
    async with mcp.Client(command, cache=None, mode=era) as client:

        async def ask(tool, **arguments):
            return text_of(await client.call_tool(tool, arguments))

        code = "tools.shop.stock(names=[f'ledger_{n}' for n in range(250)])\ntools.shop.pid()"
        pid = int(await ask("run_code", language="python", code=code))
        code = "tools.shop.ledger_249(), tools.report_on_region_249()"
        assert json.loads(await ask("run_code", language="python", code=code)) == ["new", 249]
        listing = await client.list_tools()
        assert len(listing.model_dump_json(by_alias=True, exclude_none=True)) < 4000
        found = await ask("search_tools", query="figures of region 77")
        assert found.startswith("tools.report_on_region_77(") and len(found) < 4000
        assert "more." in await ask("search_tools")
    assert eventually(lambda: not os.path.exists(f"/proc/{pid}"))


def test_a_file_that_names_its_own_server_starts_only_one_copy(tmp_path):
    itself = {
        "command": TOOLCELL[0],
        "args": [*TOOLCELL[1:], "mcp", "--code-mode", "--upstream=mcp.json"],
    }
    itself["env"] = {"PYTHONPATH": os.pathsep.join(sys.path)}
    with Server(HTTP, *upstream_flags(tmp_path, itself=itself), "--prewarm=false") as server:
        assert "it has exited" in Model(server).failure("tools.itself.search_tools()")
        assert "names this server as its own upstream" in server.log


def test_bad_settings_are_refused_at_start(tmp_path):
    (tmp_path / "mcp.json").write_text("{")
    upstream = f"--upstream={tmp_path}/mcp.json"
    for command in (["mcp"], ["serve", HTTP, "--listen=127.0.0.1:0", f"--database={tmp_path}/db"]):
        assert "Add --code-mode" in run_command(*command, upstream).stderr
        refusal = run_command(*command, upstream, "--code-mode")
        assert refusal.returncode and "is not valid JSON" in refusal.stderr
        assert "Traceback" not in refusal.stderr
