"""What other products' APIs share: the setting, and waiting for room."""

import hashlib
import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Server, eventually, run_command
from tenants import guarded
from web_clients import HTTP, http_address, http_client

PATH = "/v1/sandbox/run"
SLEEP = "import os; os.execvp('sleep', ['sleep', '7411'])"
WAITING_ROOM = 1 + 8 * 32  # With one cell, and the shortest queue.


@pytest.fixture(scope="module")
def one_cell():
    with Server(HTTP, "--http-apis=dify", "--cells=1", "--queue=0", "--prewarm=false") as server:
        yield server


def send(server, code, key="none"):
    """Returns the connection, without waiting for the reply."""
    host, port = http_address(server).split(":")
    body = json.dumps({"language": "python3", "code": code})
    head = f"POST {PATH} HTTP/1.1\r\nhost: {host}\r\ncontent-type: application/json\r\n"
    head += f"x-api-key: {key}\r\nconnection: close\r\n"
    connection = socket.create_connection((host, int(port)), timeout=60)
    connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
    return connection


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ([HTTP, "--http-apis=dify,e2b"], "--http-apis must be dify or sandboxfusion, not 'e2b'"),
        (["--http-apis=dify"], "--http-apis needs an address. Add --http"),
    ],
)
def test_a_wrong_setting_is_refused(flags, problem, tmp_path):
    done = run_command("serve", f"--listen=unix:{tmp_path}/s", *flags)
    assert done.returncode and problem in done.stderr


def test_a_full_server_makes_calls_wait(one_cell):
    with http_client(one_cell) as http, ThreadPoolExecutor(12) as threads:
        bodies = [{"language": "python3", "code": f"print({n})"} for n in range(12)]
        replies = list(threads.map(lambda body: http.post(PATH, json=body).json(), bodies))
    assert [each["data"]["stdout"] for each in replies] == [f"{n}\n" for n in range(12)]


def test_the_line_is_bounded_and_a_disconnect_leaves_it(one_cell):
    connections = [send(one_cell, SLEEP)]
    eventually(lambda: one_cell.running("sleep 7411"))
    connections += [send(one_cell, SLEEP) for _ in range(WAITING_ROOM)]
    [refused] = eventually(lambda: select.select(connections, [], [], 1)[0])
    with refused.makefile("rb") as reply:
        refusal = reply.read()
    for connection in reversed(connections):
        connection.close()
    assert b"257 calls running or waiting" in refusal
    with http_client(one_cell) as http:
        body = {"language": "python3", "code": "print(1)"}
        data = eventually(lambda: http.post(PATH, json=body).json()["data"])
    assert data["stdout"] == "1\n" and not one_cell.running("sleep 7411")


def test_a_waiting_call_of_a_revoked_token_never_begins(tmp_path):
    tokens = {"gone": {"tenant": "acme"}, "kept": {"tenant": "acme"}}
    with guarded(tmp_path, HTTP, "--http-apis=dify", "--cells=1", tokens=tokens) as server:
        gone = server.tokens["gone"]
        first = send(server, SLEEP, server.tokens["kept"])
        eventually(lambda: server.running("sleep 7411"))
        with send(server, "print(1)", gone) as waiting, http_client(server, gone) as http:
            assert http.get("/v1/runtimes").is_success  # By now the server has the other too.
            digest = hashlib.sha256(gone.encode()).hexdigest()
            server.file.write_text(server.file.read_text().replace(digest, "0" * 64))
            eventually(lambda: http.get("/v1/runtimes").status_code == 401)
            first.close()
            assert waiting.recv(12) == b"HTTP/1.1 401"
