"""What is true of every route: names and origins, sizes, TLS, sockets, hang-ups and the drain."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import ssl
import stat
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme
from servers import Server, eventually, run_command
from tenants import guarded
from web_clients import (
    HTTP,
    INITIALIZE,
    MCP_ACCEPT,
    bearer,
    http_address,
    http_client,
    mcp_client,
    open_mcp_session,
)

from executor_server.access import token_file
from executor_server.config.settings import load_settings
from executor_server.server import open_service
from executor_server.transports.http import transport

PATHS = ["/healthz", "/readyz", "/metrics", "/openapi.json", "/v1/tools", "/mcp", "/nothing"]
TRUE = {"language": "shell", "source": "true"}


@contextlib.contextmanager
def sent(server, path, headers, body=b"", verb="POST", version="1.1"):
    """A request that a well-behaved library would not make."""
    host, _, port = http_address(server).rpartition(":")
    head = [f"{verb} {path} HTTP/{version}", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
    with socket.create_connection((host, int(port)), timeout=60) as connection:
        connection.sendall("\r\n".join(head).encode() + body)
        yield connection


def status_of(*request, **options):
    with sent(*request, **options) as connection:
        return int(connection.recv(12)[9:])


def refuses_connections(server):
    try:
        with http_client(server) as http:
            return not http.get("/healthz")
    except httpx.TransportError:
        return True


@pytest.fixture
def http(web_server):
    with http_client(web_server) as http:
        yield http


@pytest.mark.parametrize(
    "header",
    [
        {"host": "evil.test"},
        {"host": "localhost.evil.test"},
        {"host": "127.0.0.1.evil.test:80"},
        {"host": "evil.test:80@localhost"},
        {"host": "eviltools.test"},
        {"host": "evil.test", "origin": "http://evil.test"},
        {"origin": "http://evil.test"},
        {"origin": "http://localhost:3000"},
        {"origin": "http://app.test"},
        {"origin": "null"},
    ],
    ids=str,
)
def test_a_web_page_is_refused_everywhere(http, header):
    for path in PATHS:
        for verb in ("GET", "POST", "OPTIONS"):
            response = http.request(verb, path, headers=header)
            assert response.status_code == 403
            assert "access-control-allow-origin" not in response.headers
            setting = "http_hosts" if "host" in header else "http_origins"
            assert setting in response.json()["error"]["message"]


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST.:1", "10.1.2.3:80", "[fd00::1]:80", "tools.test", "a.svc.test"]
)
def test_addresses_and_listed_names_are_served(http, host):
    assert http.get("/metrics", headers={"host": host}).status_code == 200
    opened = http.post("/mcp", json=INITIALIZE, headers=MCP_ACCEPT | {"host": host})
    assert opened.status_code == 200


def test_a_probe_may_name_no_host(web_server):
    for verb in ("GET", "HEAD"):
        assert status_of(web_server, "/readyz", {}, verb=verb, version="1.0") == 200


def test_a_listed_origin_gets_cors(http):
    origin = {"origin": "https://app.test"}
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "x-any"}
    for response in (
        http.options("/v1/run", headers=origin | asked),
        http.post("/v1/run", json=TRUE, headers=origin),
    ):
        assert response.status_code == 200
        assert response.headers["access-control-allow-origin"] == "https://app.test"


@pytest.mark.parametrize("kind", ["text/plain", "application/x-www-form-urlencoded", None])
@pytest.mark.parametrize("path", ["/v1/run", "/mcp"])
def test_what_a_form_can_send_is_refused(http, path, kind):
    headers = {"content-type": kind} if kind else {}
    assert http.post(path, content=json.dumps(TRUE), headers=headers).status_code == 415


def test_a_trace_reaches_the_tool(http):
    trace = "4bf92f3577b34da6a3ce929d0e0e4736"
    parent = {"traceparent": f"00-{trace}-00f067aa0ba902b7-01"}
    code = "echo $TRACEPARENT"
    assert trace in http.post("/v1/run", json=TRUE | {"source": code}, headers=parent).text
    session = open_mcp_session(http)
    params = {"name": "run_code", "arguments": {"language": "shell", "code": code}}
    for header, meta in ((parent, {}), ({}, parent)):
        call = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": params | {"_meta": meta},
        }
        assert trace in http.post("/mcp", json=call, headers=session | header).text


def test_bodies_are_bounded_and_the_token_comes_first(tmp_path):
    small = [f"--max-{name}=1KiB" for name in ("input", "source", "files-in")]
    limits = "[tenants.app]\nrate = 0.001"
    with guarded(tmp_path, HTTP, *small, tokens={"app": {}}, limits=limits) as server:
        headers = {"host": "localhost", "content-type": "application/json"}
        huge, token = headers | {"content-length": 10**12}, server.tokens["app"]
        with http_client(server, token) as http:
            for path in ("/v1/run", "/mcp"):
                assert status_of(server, path, huge) == 401
                assert status_of(server, path, huge | bearer(token)) == 413
                chunks = (b" " * 65536 for _ in range(20))
                assert http.post(path, content=chunks, headers=headers).status_code == 413
            first, second = (http.post("/v1/run", json=TRUE) for _ in range(2))
            assert (first.status_code, second.status_code) == (200, 429)
            assert "retry-after" in second.headers


@pytest.mark.parametrize("route", ["call", "batch", "mcp"])
def test_hanging_up_kills_the_tool(web_server, http, route):
    nap = {"seconds": 7102}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}
    path, body = {
        "call": ("/v1/tools/nap/call", {"input": nap}),
        "batch": ("/v1/tools/nap/call/batch", {"input": nap, "items": [{}] * 9, "concurrency": 1}),
        "mcp": ("/mcp", call | {"params": {"name": "nap", "arguments": nap}}),
    }[route]
    data = json.dumps(body).encode()
    headers = {"host": "localhost", "content-type": "application/json", "content-length": len(data)}
    with sent(web_server, path, headers | open_mcp_session(http), data):
        eventually(lambda: web_server.running("sleep 7102"))
    eventually(lambda: not web_server.running("sleep 7102"))


def test_sigterm_drains_calls_and_does_not_wait_for_idle_streams(tools):
    async def drain(server):
        async with (
            mcp_client(server, mode="legacy", validate_tool_results=False) as old,
            mcp_client(server, validate_tool_results=False) as new,
            new.listen(tools_list_changed=True),
        ):
            with http_client(server) as http, http_client(server) as idle:
                idle.get("/healthz")
                nap = {"seconds": 7106}
                calls = asyncio.gather(
                    asyncio.to_thread(http.post, "/v1/tools/nap/call", json={"input": nap}),
                    old.call_tool("nap", nap),
                    new.call_tool("nap", nap),
                )
                await asyncio.to_thread(eventually, lambda: len(server.running("sleep 7106")) == 3)
                server.process.terminate()
                await asyncio.to_thread(eventually, lambda: refuses_connections(server))
                for pid in server.running("sleep 7106"):
                    os.kill(pid, signal.SIGKILL)  # Which lets each tool return.
                plain, *others = await calls
                assert plain.json()["ok"]
                assert [each.is_error for each in others] == [False, False]
                assert await asyncio.to_thread(server.process.wait, 60) == 0

    with Server(HTTP, f"--tools={tools}", "--prewarm=false", "--drain=1h") as server:
        asyncio.run(drain(server))
        assert "Traceback" not in server.log and "ASGI" not in server.log


@pytest.mark.full
def test_a_call_that_outlasts_the_drain_is_cancelled():
    with (
        Server(HTTP, "--prewarm=false", "--drain=0.2") as server,
        http_client(server) as http,
        ThreadPoolExecutor() as threads,
    ):
        call = threads.submit(http.post, "/v1/run", json=TRUE | {"source": "echo a; sleep 7103"})
        eventually(lambda: server.running("sleep 7103"))
        headers = {"host": "localhost", "content-type": "application/json", "content-length": 9}
        with sent(server, "/v1/run", headers, b"{"):  # Its body never ends.
            server.process.terminate()
            result = call.result().json()
            assert (result["status"], result["stdout"]) == ("cancelled", "a\n")
            assert server.process.wait(60) == 0
        assert "Traceback" not in server.log


@pytest.mark.parametrize("mutual", [False, True])
@pytest.mark.full
def test_tls(tmp_path, mutual):
    ca, other = trustme.CA(), trustme.CA()
    ca.cert_pem.write_to_path(tmp_path / "ca")
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server")
    flags = [f"--tls-cert={tmp_path}/server", f"--tls-key={tmp_path}/server"]
    flags += [f"--tls-client-ca={tmp_path}/ca"] if mutual else []

    def client(trusted, issuer=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusted.configure_trust(context)
        if issuer:
            issuer.issue_cert("app@example.org").configure_cert(context)
        return http_client(server, scheme="https", verify=context)

    with Server(HTTP, "--prewarm=false", "--drain=1h", *flags) as server:
        refused = [http_client(server), client(other, ca)]
        for http in refused + ([client(ca), client(ca, other)] if mutual else []):
            with http, pytest.raises(httpx.TransportError):
                http.get("/healthz")
        with client(ca, ca if mutual else None) as http:
            assert http.post("/v1/run", json=TRUE).json()["ok"]
            assert open_mcp_session(http)
            server.process.terminate()  # The idle connection must not hold it up.
            assert server.process.wait(25) == 0


def test_a_unix_socket_is_its_owners(tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "http"
    with Server(f"--http=unix:{path}", "--prewarm=false") as server:
        assert server.log.index(f"http on unix:{path}") < server.log.index("ready on")
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(path)), trust_env=False) as http:
            assert http.get("http://localhost/readyz").status_code == 200
    assert not path.exists()


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--http=8080", "HOST:PORT"),
        ("--http=0.0.0.0:0", "needs authentication"),
        ("--http={taken}", "Change --http"),
        ("--http={listen}", "Change one"),
        ("--http-hosts=https://tools.test", "no port"),
        ("--http-origins=app.test", "https://"),
    ],
)
def test_bad_settings(web_server, tmp_path_factory, flag, words):
    listen = f"unix:{tmp_path_factory.mktemp('s')}/socket"
    flag = flag.format(taken=http_address(web_server), listen=listen)
    said = run_command("serve", f"--listen={listen}", flag)
    assert said.returncode == 2 and words in said.stderr


def test_a_server_without_http_imports_none_of_it():
    with Server("--prewarm=false", env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        imported = {line.rpartition("|")[2].strip() for line in server.log.splitlines()}
    assert "grpc" in imported
    assert not imported & {"mcp", "starlette", "uvicorn", "executor_server.transports.http"}


@pytest.mark.full
def test_a_connection_that_is_not_put_to_use_is_closed(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_KEEP_ALIVE_SECONDS", 2)
    token = token_file.add(tmp_path / "tokens", "app", tenant="app", scopes=token_file.SCOPES)
    settings = load_settings({"tokens": str(tmp_path / "tokens"), "prewarm": False})
    post = "POST /v1/run HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    get = "GET /openapi.json HTTP/1.1\r\nhost: localhost\r\n\r\n"

    async def hold(address, start, drip):
        """Until the server hangs up. It reads nothing."""
        with socket.create_connection(address) as connection, contextlib.suppress(ConnectionError):
            connection.sendall(start.encode())
            while connection.getsockopt(socket.SOL_TCP, socket.TCP_INFO, 1) == b"\x01":  # Open.
                await asyncio.sleep(0.2)
                connection.send(drip)

    async def main():
        async with open_service(settings, stored=False) as service:
            listener = transport.HttpTransport(service, settings)
            address = "127.0.0.1", int((await listener.start("127.0.0.1:0")).rpartition(":")[2])
            reader, writer = await asyncio.open_connection(*address)
            writer.write(
                f"{post}authorization: Bearer {token}\r\ncontent-length: 2\r\n\r\n{{".encode()
            )
            try:
                async with asyncio.timeout(60):
                    await asyncio.gather(
                        hold(address, "", b""),
                        hold(address, f"{post}x-endless: ", b"a"),
                        hold(address, f"{post}content-length: 1000000\r\n\r\n", b"a"),
                        hold(address, get * 500, b"a"),
                    )
                writer.write(b"}")  # With a token, a request may outlast all of those.
                assert b"400" in await reader.readline()
            finally:
                writer.close()
                await listener.stop(0)

    asyncio.run(main())
