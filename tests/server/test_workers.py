import contextlib
import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from servers import Server, command_line, descendants, eventually, run_command
from tenants import guarded
from web_clients import HTTP, http_client, open_mcp_session

from toolcell import Client, ResourceExhaustedError

pytestmark = pytest.mark.full

FLAGS = ("--workers=2", "--listen=127.0.0.1:0", "--prewarm=false")
SPAN = "import time\ndef main(_):\n t = time.time(); time.sleep(0.2); return [t, time.time()]"


def workers(server):
    return [pid for pid in descendants(server.pid) if command_line(pid).endswith(".workers")]


@contextlib.contextmanager
def clients(server, token=None, count=20):
    """So many connections that each worker has some."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Client(server.address, token=token)) for _ in range(count)]


def most_at_once(many):
    with ThreadPoolExecutor(len(many)) as threads:
        spans = list(threads.map(lambda client: client.execute("python", SPAN).value, many))
    return max(sum(start <= time < end for start, end in spans) for time, _ in spans)


def succeeds(call):
    try:
        return call().ok
    except ResourceExhaustedError:
        return False


def test_they_share_the_port_the_registry_and_the_pools_bound():
    with Server(*FLAGS, "--cells=3") as server, clients(server) as many:
        server.client.register_tool("one", "shell", "echo 1")
        assert [client.call("one").value for client in many] == [1] * 20
        assert most_at_once(many) <= 3

        def both_have_cells():  # Either may give its last one up for the other.
            assert all(client.call("one").ok for client in many)
            return [bool(descendants(pid)) for pid in workers(server)] == [True, True]

        eventually(both_have_cells)
        for flags in ([], ["--workers=2"]):
            database = f"--database={server.folder}/other"
            outcome = run_command("serve", f"--listen={server.address}", database, *flags)
            assert outcome.returncode == 2 and "in use" in outcome.stderr


def test_one_client_can_use_the_whole_pool():
    with Server(*FLAGS, "--cells=6") as server, clients(server) as many:
        assert all(client.run("lua", "").ok for client in many)  # Each worker has idle cells.
        with ThreadPoolExecutor(6) as threads:
            for _ in range(6):
                threads.submit(server.client.run, "shell", "sleep 7120")
            eventually(lambda: len(server.running("sleep 7120")) == 6)
            for pid in server.running("sleep 7120"):
                os.kill(pid, 9)
        assert all(client.run("lua", "").ok for client in many)


def test_each_serves_http_and_any_serves_an_mcp_session():
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "one"}}
    no_reuse = {"limits": httpx.Limits(max_keepalive_connections=0)}
    with Server(*FLAGS, HTTP) as server, http_client(server, **no_reuse) as http:
        server.client.register_tool("one", "shell", "echo 1")
        headers = open_mcp_session(http)
        for _ in range(20):
            assert http.post("/v1/tools/one/call", json={}).json()["value"] == 1
            reply = http.post("/mcp", json=call, headers=headers).json()
            assert reply["result"]["content"][0]["text"] == "1"
        counted = lambda: re.findall(
            r'^toolcell_calls_total.*"(\d)"', http.get("/metrics").text, re.M
        )
        eventually(lambda: sorted(counted()) == ["0", "1"])


def test_a_tenants_limits_hold_across_them(tmp_path):
    limits = "[tenants.a]\nconcurrency = 1\nsessions = 2\n[tenants.b]\nrate = 0.001"
    with guarded(tmp_path, *FLAGS, tokens={"a": {}, "b": {}}, limits=limits) as server:
        with clients(server, server.tokens["a"]) as many, contextlib.ExitStack() as stack:
            assert most_at_once(many) == 1
            sessions = [client.session("lua") for client in many]
            for session in sessions:
                stack.callback(session.close)
            assert sum(succeeds(lambda s=s: s.run("1")) for s in sessions) == 2
        with clients(server, server.tokens["b"]) as many:
            assert sum(succeeds(lambda c=c: c.run("shell", "true")) for c in many) == 1


def test_sigterm_drains_them_all():
    with Server(*FLAGS) as server, clients(server, count=6) as many, ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(client.run, "shell", "sleep 8.706") for client in many]
        eventually(lambda: len(server.running("sleep 8.706")) == 6)
        server.process.terminate()
        assert all(call.result().ok for call in calls) and server.process.wait(60) == 0


@pytest.mark.parametrize("victim", ["leader", "worker"])
def test_nothing_outlives_a_killed_process(victim):
    with Server(*FLAGS) as server:
        assert server.client.run("shell", "true").ok
        everything = descendants(server.pid)
        os.kill(server.pid if victim == "leader" else workers(server)[1], 9)
        assert server.process.wait(60) == (-9 if victim == "leader" else 2)
        eventually(lambda: not any(map(command_line, everything)))
        assert victim == "leader" or "a worker ended" in server.log


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--listen=unix:s", "not a Unix socket"), ("--cells=1", "Raise"), ("--tools=no", "not exist")],
)
def test_a_bad_setting_is_reported_once(tmp_path, flag, cause):
    outcome = run_command("serve", *FLAGS, f"--database={tmp_path}/db", flag, cwd=tmp_path)
    assert outcome.returncode == 2 and outcome.stderr.count(cause) == 1


def test_a_port_that_an_earlier_server_left_in_time_wait(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as earlier:
        port = earlier.getsockname()[1]
        with socket.create_connection(("127.0.0.1", port)):
            earlier.accept()[0].close()
        taken = run_command("serve", *FLAGS, f"--listen=127.0.0.1:{port}", cwd=tmp_path)
        assert "cannot listen on" in taken.stderr and "Traceback" not in taken.stderr
    with Server(*FLAGS, f"--listen=127.0.0.1:{port}") as server:
        assert server.client.run("shell", "echo 1").ok
