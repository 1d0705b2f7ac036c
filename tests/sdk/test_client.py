import asyncio
import dataclasses
import datetime
import gc
import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import Server, command_line, eventually

import toolcell
from toolcell import AsyncClient, Client, InvalidArgumentError, Limits, UnavailableError

ECHO = "def main(x): return x"


def test_arguments_of_the_wrong_type(client):
    assert client.execute("python", ECHO, 1, tools=None, preload=None).value == 1
    with pytest.raises(InvalidArgumentError, match="source must be text, not PosixPath"):
        client.execute("python", Path("tool.py"))
    with pytest.raises(InvalidArgumentError, match="files must map names to content"):
        client.run("shell", "true", files=["a.csv"])
    with pytest.raises(TypeError, match="timeout"):
        client.run("shell", "true", timeout=1)


def test_a_failed_tool_raises_only_when_asked(client):
    result = client.execute("python", "def main(x):\n    raise KeyError('k')")
    assert (result.ok, result.status, result.value) == (False, "error", None)
    with pytest.raises(toolcell.ToolFailedError, match=r"KeyError: 'k' \(line 2\)") as raised:
        result.raise_for_status()
    assert raised.value.result is result


def test_input_may_hold_common_python_values(client):
    point = dataclasses.make_dataclass("Point", ["x"])(1)
    result = client.execute("python", ECHO, [point, datetime.date(2020, 1, 2)])
    assert result.text == '[{"x":1},"2020-01-02"]'


def test_an_integer_of_any_length(client):
    assert client.execute("python", "def main(x): return 10**5000").value == 10**5000


def test_the_async_client_works_in_one_loop_after_another(server):
    client = AsyncClient(server.address)
    assert asyncio.run(client.execute("python", ECHO, 1)).value == 1

    async def fail():
        async with client:
            await client.call("absent")

    with pytest.raises(toolcell.NotFoundError):
        asyncio.run(fail())


@pytest.mark.parametrize(
    ("given", "kept"), [("128MiB", 128 << 20), ("1.5 gb", 1_500_000_000), ("64m", 64 << 20), (7, 7)]
)
def test_sizes(given, kept):
    assert Limits(memory=given).memory == kept


@pytest.mark.parametrize(
    "limits", [{"memory": "12 parsecs"}, {"timeout": 0}, {"processes": 1.5}, {"cpu": True}]
)
def test_bad_limits(limits):
    with pytest.raises(InvalidArgumentError, match=next(iter(limits))):
        Limits(**limits)


@pytest.mark.parametrize("token", ["", "two words", "line\nbreak", "é"])
def test_a_token_that_cannot_be_one_is_refused(token):
    with pytest.raises(InvalidArgumentError, match="token"):
        Client("unix:/nowhere", token=token)


def test_a_restart_fails_the_running_call_and_the_client_reconnects(tmp_path):
    flags = (f"--listen=unix:{tmp_path}/s", "--prewarm=false")
    with Client(f"unix:{tmp_path}/s") as client, ThreadPoolExecutor() as threads:
        with Server(*flags) as server:
            call = threads.submit(client.run, "shell", "sleep 7007")
            eventually(lambda: server.running("sleep 7007"))
            server.process.kill()
            assert isinstance(call.exception(), UnavailableError)
        with pytest.raises(UnavailableError, match=f"{tmp_path}/s"):
            client.list_tools()
        with Server(*flags) as server:
            assert client.execute("python", ECHO, 1).value == 1
            assert not server.running("sleep 7007")


def test_a_proxy_setting_is_bypassed(monkeypatch):
    with Server("--listen=127.0.0.1:0", "--prewarm=false") as server:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, "http://127.0.0.1:1")
        for name in ("no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert server.client.list_tools() == []


def test_local_is_private_and_outlives_the_thread_that_started_it():
    started = []
    thread = threading.Thread(target=lambda: started.append(toolcell.local()))
    thread.start()
    thread.join()
    with started[0] as client:
        folder = Path(client.address.removeprefix("unix:")).parent
        assert folder.stat().st_mode & 0o777 == 0o700
        assert client.execute("python", ECHO, 1).value == 1
    assert not folder.exists()
    with pytest.raises(toolcell.ToolcellError, match="closed"):
        client.list_tools()


def test_local_says_why_it_did_not_start():
    with pytest.raises(UnavailableError, match="/no/such/folder does not exist"):
        toolcell.local(tools="/no/such/folder")


def test_local_ends_with_a_killed_app():
    program = "import toolcell; c = toolcell.local(); print(c.address, flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True) as app:
        socket = app.stdout.readline().strip().removeprefix("unix:")
        (server,) = Path(f"/proc/{app.pid}/task/{app.pid}/children").read_text().split()
        app.kill()
    eventually(lambda: not command_line(server) and not os.path.exists(socket))


def test_the_sdk_does_not_import_the_server():
    program = (
        "import sys, toolcell; print({'executor_server', 'click', 'msgspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("enabled", [True, False])
def test_a_large_value_leaves_the_collector_as_it_was(enabled):
    value = ["x"] * 300_000
    (gc.enable if enabled else gc.disable)()
    try:
        assert toolcell.Result(status=toolcell.Status.OK, text=json.dumps(value)).value == value
        assert gc.isenabled() is enabled
    finally:
        gc.enable()
