"""Two replicas with tokens and Postgres, behind HAProxy as deploy/haproxy.cfg sets it up."""

import contextlib
import itertools
import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme
from balancers import HOSTS, HAProxy, free_ports, name_server
from servers import Server, eventually, run_command
from web_clients import MCP_ACCEPT, bearer, open_mcp_session

from toolcell import (
    Client,
    Limits,
    NotFoundError,
    Tls,
    ToolcellError,
    UnauthenticatedError,
    UnavailableError,
)

pytestmark = pytest.mark.full

CALLERS = 8
HOLD = 7100  # Seconds that a call sleeps for, unless it is released.


class Fleet(contextlib.ExitStack):
    def __init__(self, database, folder):
        super().__init__()
        self.replicas = {}
        self._grpc, self._http = free_ports(2)
        tokens = f"--tokens={folder}/tokens.toml"
        scopes = ("--scope=call", "--scope=run", "--scope=tools")
        self.token = run_command("tokens", "new", "app", *scopes, tokens).stdout.strip()
        self._flags = (tokens, f"--database={database}", "--prewarm=false", f"--tools={folder}/t")
        self._flags += (f"--session-store={folder}/sessions", "--mcp-run-code")
        (folder / "t").mkdir()
        # A secret is a variable of the server's, so with part of one a tool can say where it ran.
        (folder / "t/tool.toml").write_text(
            'name = "where"\nsecrets = ["HOST"]\nlimits.timeout = 280'
        )
        (folder / "t/main.sh").write_text(
            'sleep "${INPUT_SLEEP:-0}" || true; echo "[${INPUT_N:-0}, ${HOST##*.}]"'
        )

    def start(self, *hosts):
        def start(host):
            addresses = (f"--listen={host}:{self._grpc}", f"--http={host}:{self._http}")
            replica = Server(*self._flags, *addresses, env={"HOST": host})
            self.replicas[host] = self.enter_context(replica)
            self.callback(replica.process.terminate)  # With a second signal, it stops at once.

        with ThreadPoolExecutor() as threads:
            list(threads.map(start, hosts))

    @contextlib.contextmanager
    def balanced(self, tls=False, **variables):
        variables |= {"REPLICA_1": HOSTS[0], "REPLICA_2": HOSTS[1]}
        with (
            HAProxy(GRPC_PORT=self._grpc, HTTP_PORT=self._http, **variables) as haproxy,
            Client(haproxy.address, token=self.token, tls=tls) as client,
        ):
            haproxy.wait_for(*HOSTS)
            yield haproxy, client

    def running(self, text):
        return [host for host, each in self.replicas.items() for _ in each.running(text)]


@pytest.fixture(scope="module")
def started_fleet(postgres, tmp_path_factory):
    with Fleet(postgres.new_database(), tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.start(*HOSTS)
        yield fleet


@pytest.fixture
def fleet(started_fleet):
    """Whichever replica an earlier test ended is started again."""
    replicas = started_fleet.replicas
    started_fleet.start(*(host for host in HOSTS if replicas[host].process.poll() is not None))
    return started_fleet


def where(client, n=0, sleep=0):
    echoed, last_byte = client.call("where", {"n": n, "sleep": sleep}).raise_for_status().value
    assert echoed == n
    return f"127.0.0.{last_byte}"


class Load:
    """Callers that share one connection, and never pause."""

    def __init__(self, client):
        self.served, self.failures = Counter(), []
        self._client, self._numbers, self._done = client, itertools.count(), threading.Event()
        self._threads, self._lock = ThreadPoolExecutor(CALLERS), threading.Lock()

    def wait_for(self, host):
        enough = self.served[host] + 30
        eventually(lambda: self.served[host] >= enough, 60)

    def _call(self):
        while not self._done.is_set():
            try:
                host = where(self._client, next(self._numbers), 0.02)
            except ToolcellError as error:
                self.failures.append(error)
            else:
                with self._lock:
                    self.served[host] += 1

    def __enter__(self):
        self._callers = [self._threads.submit(self._call) for _ in range(CALLERS)]
        return self

    def __exit__(self, *_):
        self._done.set()
        self._threads.shutdown()
        for caller in self._callers:
            caller.result()


@contextlib.contextmanager
def a_call_held_on_each(fleet, client):
    """The least busy replica gets the next call. Yields the calls by where they run."""
    held = {}
    with ThreadPoolExecutor() as threads:
        try:
            for _ in HOSTS:
                call = threads.submit(where, client, sleep=HOLD)
                (host,) = eventually(lambda: set(fleet.running(f"sleep {HOLD}")) - held.keys(), 60)
                held[host] = call
            yield held
        finally:
            for replica in fleet.replicas.values():
                release(replica)


def release(replica):
    for pid in replica.running(f"sleep {HOLD}"):
        os.kill(pid, signal.SIGKILL)


def test_one_connection_uses_both_replicas_and_one_registry(fleet):
    with fleet.balanced() as (haproxy, client):
        assert {where(client) for _ in range(10)} == set(HOSTS)
        client.register_tool("echo", "python", "def main(x): return x")
        assert all(client.call("echo", n).value == n for n in range(4))
        assert len(client.call("echo", "x" * 10_000_000).value) == 10_000_000
        with pytest.raises(NotFoundError, match="echo"):
            client.call("ecko")
        with Client(haproxy.address) as stranger, pytest.raises(UnauthenticatedError):
            stranger.call("echo")


def test_a_two_way_stream_keeps_its_result_or_its_error(fleet):
    with fleet.balanced() as (_, client), ThreadPoolExecutor(CALLERS) as threads:
        deleted = client.session("shell", name="deleted", tools={"f": str})
        assert deleted.run("true").ok
        client.session(name="deleted").delete()
        logged = {"on_log": lambda *_: None}
        good = [threads.submit(client.run, "shell", "echo", **logged) for _ in range(40)]
        bad = [threads.submit(client.run, "shel", "echo", **logged) for _ in range(10)]
        bad += [threads.submit(deleted.run, "echo") for _ in range(10)]
        assert all(call.result().ok for call in good)
        assert {type(call.exception()) for call in bad} == {NotFoundError}


def test_a_caller_who_hangs_up_ends_its_tool(fleet):
    with (
        fleet.balanced() as (haproxy, _),
        Client(haproxy.address, token=fleet.token) as client,
        ThreadPoolExecutor() as threads,
    ):
        threads.submit(client.run, "shell", "sleep 7101", limits=Limits(timeout=200))
        eventually(lambda: fleet.running("sleep 7101"))
        client.close()
        eventually(lambda: not fleet.running("sleep 7101"))


def test_a_session_outlasts_the_timeouts_that_end_a_call(fleet):
    with fleet.balanced(CALL_TIMEOUT="2s", IDLE_TIMEOUT="1s") as (_, client):
        with client.session("python") as session:
            session.run("import time; x = 41")
            time.sleep(4)
            assert session.run("time.sleep(4); x + 1").value == 42
        with pytest.raises(ToolcellError):
            where(client, sleep=20)
        time.sleep(2)  # Its idle connection is closed, and the client makes another.
        assert client.list_tools()


def test_a_wait_outlasts_a_calls_timeout_and_the_replica_that_it_asked(fleet):
    with (
        fleet.balanced(CALL_TIMEOUT="1s") as (haproxy, client),
        web_client(fleet, haproxy) as http,
        ThreadPoolExecutor() as threads,
    ):
        call_id = client.submit("where", {"n": 7, "sleep": HOLD})
        (running,) = eventually(lambda: fleet.running(f"sleep {HOLD}"), 60)
        try:
            waits = [threads.submit(client.wait, call_id) for _ in range(4)]  # Some on each.
            assert http.get(f"/v1/calls/{call_id}/wait?timeout=2").json()["status"] == "running"
            (other,) = (each for host, each in fleet.replicas.items() if host != running)
            other.process.kill()
            other.process.wait()
        finally:
            release(fleet.replicas[running])
        assert [each.result().value[0] for each in waits] == [7] * 4


def web_client(fleet, haproxy):
    url = f"http://{haproxy.http_address}"
    return httpx.Client(base_url=url, headers=bearer(fleet.token), trust_env=False, timeout=60)


@pytest.mark.parametrize("by_dns", [False, True], ids=["listed", "dns"])
def test_a_name_keeps_its_session_on_one_replica_over_grpc_and_http(fleet, by_dns):
    with (
        name_server(HOSTS) as dns,
        fleet.balanced(
            **{"REPLICAS_NAME": "toolcell.test", "NAMESERVER": dns} if by_dns else {}
        ) as (haproxy, client),
        web_client(fleet, haproxy) as http,
    ):
        sessions = [client.session("shell", name=f"chat-{n}") for n in range(6)]
        for session in sessions:
            session.run("x=42; sleep 7109 &")  # A move would lose both.
            step = {"source": "echo $x"}
            for _ in range(2):
                assert (
                    http.post(f"/v1/sessions/{session.name}/run", json=step).json()["value"] == 42
                )
                assert session.run(**step).value == 42
        assert set(fleet.running("sleep 7109")) == set(HOSTS)
        for session in sessions:
            session.delete()


def test_a_named_sessions_steps_and_uploads_outlast_the_timeouts_that_end_a_call(fleet):
    def slowly():
        yield b"4"
        time.sleep(2)
        yield b"2"

    with (
        fleet.balanced(CALL_TIMEOUT="1s", IDLE_TIMEOUT="1s") as (haproxy, client),
        web_client(fleet, haproxy) as http,
    ):
        session, step = client.session("shell", name="slow"), {"source": "sleep 2; cat a"}
        session.upload("large", bytes(20_000_000))
        http.put("/v1/sessions/slow/files/a", content=slowly()).raise_for_status()
        assert http.post("/v1/sessions/slow/run", json=step).json()["value"] == 42
        assert session.run(**step).value == 42
        session.delete()


def test_http_callers_are_balanced_and_heard_hanging_up_and_mcp_sessions_stay_put(fleet):
    with fleet.balanced() as (haproxy, client), web_client(fleet, haproxy) as http:
        served = {http.post("/v1/tools/where/call", json={}).json()["value"][1] for _ in range(4)}
        assert served == {2, 3}
        with pytest.raises(httpx.ReadTimeout):
            call = {"language": "shell", "source": "sleep 7110", "limits": {"timeout": 200}}
            http.post("/v1/run", json=call, timeout=2)
        eventually(lambda: not fleet.running("sleep 7110"))

        def run_code(name, code, headers, **params):
            arguments = {"language": "shell", "session": name, "code": code}
            params |= {"name": "run_code", "arguments": arguments}
            message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            reply = http.post("/mcp", json=message, headers=headers).raise_for_status()
            return reply.json()["result"]["content"][0]["text"]

        older = open_mcp_session(http)
        version = "2026-07-28"
        newer = {
            "mcp-protocol-version": version,
            "mcp-method": "tools/call",
            "mcp-name": "run_code",
        }
        meta = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        for n in range(3):
            assert "42" in run_code(f"older-{n}", "echo 42", older)
            client.session("shell", name=f"newer-{n}").run("x=42")
            assert "42" in run_code(f"newer-{n}", "echo $x", MCP_ACCEPT | newer, _meta=meta)
        for each in client.list_sessions():
            client.session(name=each.name).delete()


def test_tls_ends_at_haproxy(fleet, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    with fleet.balanced(Tls(ca=tmp_path / "ca.pem"), CERTIFICATE=tmp_path / "pem") as (_, client):
        assert where(client) in HOSTS


def test_replicas_are_found_by_name(fleet):
    with (
        name_server(HOSTS) as dns,
        fleet.balanced(REPLICAS_NAME="toolcell.test", NAMESERVER=dns) as (_, client),
    ):
        assert {where(client) for _ in range(10)} == set(HOSTS)


def test_a_rolling_restart_loses_no_call(fleet):
    with (
        fleet.balanced() as (haproxy, client),
        ThreadPoolExecutor() as threads,
        a_call_held_on_each(fleet, client) as held,
    ):
        # One step is running when its replica stops, and another is waiting for its turn.
        session = client.session("python", name="restarted", limits=Limits(timeout=280))
        hold = f"import subprocess; x = 41; subprocess.run(['sleep', '{HOLD}']); x"
        steps = [threads.submit(session.run, hold)]
        eventually(lambda: len(fleet.running(f"sleep {HOLD}")) > len(held), 60)
        steps.append(threads.submit(session.run, "x += 1; x"))
        with Load(client) as load:
            for host in HOSTS:
                load.wait_for(host)
                replica = fleet.replicas[host]
                replica.process.terminate()
                eventually(lambda replica=replica: "stopping" in replica.log, 60)
                assert haproxy.routed_to() == set(HOSTS) - {host}
                release(replica)
                assert replica.process.wait(60) == 0
                fleet.start(host)
                haproxy.wait_for(*HOSTS)
            load.wait_for(HOSTS[1])
        assert load.failures == []
        assert [step.result().value for step in steps] + [session.run("x").value] == [41, 42, 42]
        session.delete()
        assert {host: call.result() for host, call in held.items()} == {h: h for h in HOSTS}


def test_a_killed_replica_fails_only_the_calls_that_it_held(fleet):
    victim, survivor = HOSTS
    with fleet.balanced() as (_, client), a_call_held_on_each(fleet, client) as held:
        with Load(client) as load, ThreadPoolExecutor(16) as threads:
            load.wait_for(victim)
            fleet.replicas[victim].process.kill()
            fleet.replicas[victim].process.wait()
            # The held call is not run again elsewhere. Until it fails, HAProxy may not have seen
            # the connection close, and a call that it sent there would fail too.
            assert isinstance(held[victim].exception(60), UnavailableError)
            # HAProxy has yet to check its health, so it tries the dead replica with some of these.
            late = [threads.submit(where, client, n) for n in range(16)]
            assert [call.result() for call in late] == [survivor] * 16
            load.wait_for(survivor)
        # No caller fails twice.
        assert len(load.failures) <= CALLERS
        release(fleet.replicas[survivor])
        assert held[survivor].result() == survivor
