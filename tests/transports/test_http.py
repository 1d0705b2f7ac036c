"""The routes under /v1. Every request that succeeds, and every reply, is held to /openapi.json."""

import base64
import json
import re
import shlex
import shutil
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import jsonschema
import openapi_spec_validator
import pytest
from servers import ROOT, Server, cannot_run, eventually
from web_clients import HTTP, NDJSON, http_address, http_client, lines

from executor_server.transports.http import bodies, queries, replies
from toolcell.v1 import toolcell_pb2 as pb

JSON = {"content-type": "application/json"}
SHELL = {"language": "shell", "source": "cat"}


def b64(data):
    return base64.b64encode(data).decode()


def hold_to(document, response):
    def check(value, schema):
        jsonschema.Draft202012Validator(document | schema).validate(value)

    request = response.request
    if request.method == "HEAD":
        return
    operations = [
        verbs[request.method.lower()]
        for path, verbs in document["paths"].items()
        if re.fullmatch(
            path.format(name="[^/]+", call_id="[^/]+", path="(?s:.+)"), request.url.path
        )
        and request.method.lower() in verbs
    ]
    if response.is_success:
        (operation,) = operations
        described = operation["responses"][str(response.status_code)]
        if "*/*" in described.get("content", {}):
            return
        if request.content and "/files/" not in request.url.path:
            body = operation["requestBody"]["content"]["application/json"]
            check(json.loads(request.content), body["schema"])
    else:
        described = document["paths"]["/v1/run"]["post"]["responses"]["default"]
    assert bool(response.read()) <= ("content" in described)
    if response.content:
        kind = response.headers["content-type"].partition(";")[0]
        for line in [response.text] if kind == "text/plain" else response.content.splitlines():
            value = line if kind == "text/plain" else json.loads(line)
            check(value, described["content"][kind]["schema"])


@pytest.fixture(scope="module")
def document(web_server):
    with http_client(web_server) as http:
        return http.get("/openapi.json").json()


@pytest.fixture
def http(web_server, document):
    hooks = {"response": [lambda response: hold_to(document, response)]}
    with http_client(web_server, event_hooks=hooks) as http:
        yield http


def test_the_document_is_valid_openapi(document):
    openapi_spec_validator.validate(document)


@pytest.mark.parametrize(
    ("message", "shape"),
    [
        (pb.CallRequest, bodies.Call),
        (pb.ExecuteRequest, bodies.Execute),
        (pb.RunRequest, bodies.Run),
        (pb.Limits, bodies.Limits),
        (pb.Tool, bodies.NewTool),
        (pb.Tool, replies.Tool),
        (pb.Result, replies.Result),
        (pb.Error, replies.ToolError),
        (pb.Usage, replies.Usage),
        (pb.Runtime, replies.Runtime),
        (pb.OpenSession, bodies.OpenSession),
        (pb.Step, bodies.Step),
        (pb.SessionInfo, replies.Session),
        (pb.FileInfo, replies.SessionFile),
        (pb.CallRecord, replies.CallRecord),
        (pb.ListCallsRequest, queries.ListCalls),
    ],
)
def test_the_json_has_every_field_of_the_proto(message, shape):
    fields = {name.removesuffix("_json") for name in message.DESCRIPTOR.fields_by_name}
    if "grants" in fields:
        fields ^= {"grants", *pb.Grants.DESCRIPTOR.fields_by_name}
    elsewhere = {pb.CallRequest: {"name"}, pb.OpenSession: {"functions"}, pb.Step: {"logs"}}
    elsewhere[pb.CallRecord] = {"result"}
    assert fields - set(shape.__struct_fields__) == elsewhere.get(message, set())


def test_probes_and_metrics(http):
    assert http.get("/healthz").text == http.get("/readyz").text == "ok\n"
    http.post("/v1/tools/echo/call")
    assert 'tool="echo"' in http.get("/metrics").text


@pytest.mark.parametrize(
    "value", [None, False, 0, "", "[1]", "é😀\n\0", 2**200, -0.1, {"a": [None, {}], "b": 2**63 + 1}]
)
def test_values_cross_unchanged(http, value):
    result = http.post("/v1/tools/echo/call", json={"input": value}).json()
    assert (result["status"], result["ok"], result["value"]) == ("ok", True, value)


def test_what_a_tool_did_is_a_result(http):
    response = http.post("/v1/tools/fail/call", json={})
    result = response.json()
    assert (response.status_code, result["ok"], result["stdout"]) == (200, False, "so far\n")
    assert (result["error"]["type"], result["error"]["line"]) == ("KeyError", 3)
    result = http.post("/v1/tools/add/call", json={"input": {"a": 1}}).json()
    assert result["status"] == "invalid_input"


def test_limits_files_grants_and_stdin(http):
    slow = SHELL | {"source": "sleep 9", "limits": {"timeout": "200ms", "memory": "64MiB"}}
    assert http.post("/v1/execute", json=slow).json()["status"] == "timeout"
    copy = SHELL | {"source": "cat in/a - > out.png", "files": {"in/a": b64(b"\0")}}
    result = http.post("/v1/run", json=copy | {"stdin_base64": b64(b"\xff")}).json()
    assert result["files"] == {"out.png": b64(b"\0\xff")}
    assert result["media_types"] == {"out.png": "image/png"}
    assert http.post("/v1/run", json=SHELL | {"stdin": "é"}).json()["stdout"] == "é"
    nested = SHELL | {"source": "call_tool echo 7", "tools": ["echo"]}
    assert http.post("/v1/execute", json=nested).json()["value"] == 7


def test_logs_come_before_the_tool_ends_and_hanging_up_kills_it(web_server):
    body = SHELL | {"source": "echo begun >&2; sleep 7101"}
    with (
        http_client(web_server) as http,
        http.stream("POST", "/v1/run", json=body, headers=NDJSON) as response,
    ):
        events = response.iter_lines()
        assert json.loads(next(events)) == {"log": {"stream": "stderr", "text": "begun\n"}}
        eventually(lambda: web_server.running("sleep 7101"))
    eventually(lambda: not web_server.running("sleep 7101"))


def test_a_streams_last_line_is_its_result(http):
    body = SHELL | {"source": "echo note >&2; printf '[\\n1\\n]'"}
    log, last = lines(http.post("/v1/execute", json=body, headers=NDJSON))
    assert (log["log"]["text"], last["result"]["value"]) == ("note\n", [1])


def test_batches(http):
    def results(path, body):
        items = sorted(lines(http.post(path, json=body)), key=lambda item: item["index"])
        return [item["result"] for item in items]

    items = [{"input": {"a": n, "b": 1}} for n in range(5)]
    *sums, bad = results("/v1/tools/add/call/batch", {"items": [*items, {}], "concurrency": 2})
    assert [each["value"]["sum"] for each in sums] == [1, 2, 3, 4, 5]
    assert bad["status"] == "invalid_input"
    body = SHELL | {"input": 1, "items": [{}, {"input": None}, {"source": "echo 3"}]}
    assert [each["value"] for each in results("/v1/execute/batch", body)] == [1, None, 3]
    body = SHELL | {"items": [{"stdin": "a"}, {"stdin": "b"}]}
    assert [each["stdout"] for each in results("/v1/run/batch", body)] == ["a", "b"]
    assert results("/v1/run/batch", {"items": []}) == []


def test_a_failure_in_the_middle_of_a_stream_is_its_last_line(http):
    body = SHELL | {"items": [{}, {"language": "cobol"}], "concurrency": 1}
    first, last = lines(http.post("/v1/run/batch", json=body))
    assert (first["index"], last["error"]["code"]) == (0, "not_found")


def test_a_tools_life(http):
    schema = {"type": "integer", "maximum": 2**70}
    tool = SHELL | {"name": "mine", "input_schema": schema, "limits": {"memory": "64MiB"}}
    tool["files"] = {"data": b64(b"\xff")}
    assert http.post("/v1/tools", json=tool).status_code == 201
    assert http.post("/v1/tools", json=tool).status_code == 409
    stored = http.get("/v1/tools/mine").json()
    assert (stored["input_schema"], stored["limits"]) == (schema, {"memory": 64 << 20})
    assert (stored["source"], stored["files"]) == ("cat", tool["files"])
    edited = stored | {"source": "echo 2", "replace": True}
    assert lines(http.post("/v1/tools", json=edited, headers=NDJSON))[-1]["tool"]["name"] == "mine"
    assert http.post("/v1/tools/mine/call", json={"input": 1}).json()["value"] == 2
    listed = {each["name"]: each for each in http.get("/v1/tools").json()["tools"]}
    assert "source" not in listed["mine"]
    assert [http.delete("/v1/tools/mine").status_code for _ in range(2)] == [204, 404]


def test_a_return_schema_is_shown_and_can_be_sent_back(http):
    tool = {"name": "typed", "language": "python", "source": "def main() -> int: return 1"}
    http.post("/v1/tools", json=tool)
    stored = http.get("/v1/tools/typed").json()
    assert stored["return_schema"] == {"type": "integer"}
    edited = stored | {"source": "def main() -> bool: return True", "replace": True}
    assert http.post("/v1/tools", json=edited).json()["return_schema"] == {"type": "boolean"}
    http.delete("/v1/tools/typed")


def test_a_tools_versions(http):
    path, tool = "/v1/tools/priced", {"name": "priced", "language": "python", "replace": True}
    loads = {"source": "def load():\n    global n; n = 2\ndef main(x): return n", "setup": "load"}
    for number, code in enumerate([{"source": "def main(x): return 1"}, loads], 1):
        assert http.post("/v1/tools", json=tool | code).json()["version"] == number
    assert http.get(path).json()["setup"] == "load"
    assert http.get(f"{path}?version=1&_=9").json()["source"].endswith("return 1")
    batch = http.post(f"{path}/call/batch", json={"version": 1, "items": [{}, {"version": 2}]})
    ran = {
        line["index"]: (line["result"]["version"], line["result"]["value"]) for line in lines(batch)
    }
    assert ran == {0: (1, 1), 1: (2, 2)}
    assert http.post(f"{path}/rollback", json={"version": 1}).json()["version"] == 1
    listing = http.get(f"{path}/versions").json()
    assert ([each["version"] for each in listing["versions"]], listing["current"]) == ([1, 2], 1)
    assert http.post(f"{path}/call", json={}).json()["value"] == 1
    assert http.post(f"{path}/call", json={"version": 3}).status_code == 404
    http.delete(path).raise_for_status()


def test_a_background_call_outlasts_a_wait_and_ends_when_cancelled(web_server, http):
    body = {"input": {"seconds": 7302}, "limits": {"timeout": 1000}}
    submitted = http.post("/v1/tools/nap/submit", json=body)
    assert submitted.status_code == 202
    path = f"/v1/calls/{submitted.json()['call_id']}"
    eventually(lambda: web_server.running("sleep 7302"))
    with pytest.raises(httpx.ReadTimeout):
        http.get(f"{path}/wait", timeout=0.2)
    for asked in ("/wait?timeout=0", "/wait?timeout=50ms", ""):
        assert http.get(path + asked).json()["status"] == "running"
    assert http.post(f"{path}/cancel").status_code == 204
    assert http.get(f"{path}/wait").json()["status"] == "cancelled"
    eventually(lambda: not web_server.running("sleep 7302"))


def test_the_history_comes_in_pages_and_leaves_out_what_it_did_not_keep(http):
    tool = SHELL | {"name": "paged"}
    http.post("/v1/tools", json=tool).raise_for_status()
    ids = [http.post("/v1/tools/paged/call", json={"input": n}).json()["call_id"] for n in range(3)]
    http.delete("/v1/tools/paged").raise_for_status()

    def page(**query):
        calls = http.get("/v1/calls", params={"tool": "paged"} | query).json()["calls"]
        return [each["call_id"] for each in calls]

    eventually(lambda: page() == ids[::-1])
    assert (page(limit=2), page(before=ids[1]), page(failed=True)) == (ids[:0:-1], ids[:1], [])
    record = http.get(f"/v1/calls/{ids[0]}").json()
    assert record["ok"] and record["version"] == 1 and not {"input", "value"} & record.keys()


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1/tools/echo?version=0", ">= 1 - at `version`"),
        ("/v1/tools/echo?version=true", "Expected `int`"),
        ("/v1/tools/echo?version=1&version=2", "more than once"),
        ("/v1/calls?status=failed", "one of ok, error"),
        ("/v1/calls?staus=ok", 'Did you mean "status"'),
        ("/v1/calls?limit=1001", "<= 1000"),
        ("/v1/calls/1/wait?timeout=-1", "0 or more"),
        ("/v1/calls/1/wait?timeout=nan", "0 or more"),
    ],
)
def test_a_wrong_query(http, path, words):
    response = http.get(path)
    assert response.status_code == 400
    assert words in response.json()["error"]["message"]


def test_a_runtimes_life(http):
    manifest = b'name = "dash"\nextensions = [".dash"]\ncommand = ["sh", "{source}"]'
    made = http.post("/v1/runtimes", json={"files": {"runtime.toml": b64(manifest)}})
    assert made.status_code == 201
    assert made.json() in http.get("/v1/runtimes").json()["runtimes"]
    assert http.post("/v1/run", json={"language": "dash", "source": "true"}).json()["ok"]
    assert http.delete("/v1/runtimes/dash").status_code == 204


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/v1/tools/ech/call", "{}", 404, 'Did you mean "echo"'),
        ("/v1/tools/%00%ff/call", "{}", 404, "no tool named"),
        ("/v1/nothing", "{}", 404, "/openapi.json"),
        ("/v1/tools/echo", "{}", 405, "GET, DELETE"),
        ("/v1/tools/echo/call", '{"a": 1}', 400, 'under "input"'),
        ("/v1/tools/echo/call", '{"limits": {"timout": 1}}', 400, 'Did you mean "timeout"'),
        ("/v1/tools/echo/call", '{"limits": {"memory": "lots"}}', 400, "128MiB"),
        ("/v1/tools/echo/call", '{"limits": {"timeout": 9999}}', 400, "ceiling"),
        ("/v1/tools/echo/call", '{"limits": {"memory": 1' + "0" * 30 + "}}", 400, "memory"),
        ("/v1/tools/echo/call", '{"files": {"a": "!"}}', 400, "base64"),
        ("/v1/tools/echo/call", '{"files": {"../a": ""}}', 400, "relative path"),
        ("/v1/tools/echo/call", '{"version": 0}', 400, ">= 1 - at `version`"),
        ("/v1/tools/echo/call", '{"version": true}', 400, "got `bool` - at `version`"),
        ("/v1/tools/echo/call?version=2", "{}", 400, "goes in the body"),
        ("/v1/tools/echo/rollback", "{}", 400, "needs the key `version`"),
        ("/v1/run", json.dumps(SHELL | {"mounts": {"/data": "/srv"}}), 403, "allow_mounts"),
        ("/v1/tools/echo/call", '{"input": ', 400, "not valid JSON"),
        ("/v1/tools/echo/call", '{"input": NaN}', 400, "not valid JSON"),
        ("/v1/tools/echo/call", "[]", 400, "object"),
        ("/v1/tools/echo/call", b'{"input": "\xff"}', 400, "UTF-8"),
        ("/v1/tools/echo/call", f'{{"input": {"[" * 99_999}{"]" * 99_999}}}', 400, "max_nesting"),
        ("/v1/tools/echo/call/batch", '{"items": [], "concurrency": -1}', 400, "concurrency"),
        ("/v1/run", '{"language": "sh"}', 400, "source"),
        ("/v1/run", b'{"language": "sh", "source": "\xff"}', 400, "UTF-8"),
        ("/v1/run", '{"language": "sh", "source": "\\ud800"}', 400, "not valid JSON"),
        ("/v1/run", json.dumps(SHELL | {"stdin": "a", "stdin_base64": "YQ=="}), 400, "not both"),
        ("/v1/run", json.dumps(SHELL | {"secrets": ["KEY"]}), 403, "allow_secrets"),
    ],
    ids=lambda value: ascii(value)[:40],
)
@pytest.mark.parametrize("accept", [{}, NDJSON], ids=["whole", "lines"])
def test_errors(http, path, body, status, words, accept):
    response = http.post(path, content=body, headers=JSON | accept)
    assert response.status_code == status
    assert words in response.json()["error"]["message"]


@pytest.fixture
def chat(http):
    """The path of a Python session."""
    path, limits = "/v1/sessions/chat", {"timeout": 200}
    http.put(path, json={"language": "python", "limits": limits}).raise_for_status()
    yield path
    assert http.delete(path).status_code == 204
    assert http.get(path).status_code == 404


def test_a_session_keeps_variables_and_files(http, chat):
    assert http.put(f"{chat}/files/in/a.csv", content=b"40").json()["size"] == 2
    assert http.post(f"{chat}/run", json={"source": "x = int(open('in/a.csv').read())"}).json()[
        "ok"
    ]
    assert http.put(chat).json()["language"] == "python"
    step = {"source": "print('hi'); x + 2"}
    log, *_, last = lines(http.post(f"{chat}/run", json=step, headers=NDJSON))
    assert log["log"]["text"].startswith("hi")
    assert (last["result"]["value"], last["result"]["preview"]) == (42, "42")
    step = {"source": "open('big', 'w').write('x' * 9999)", "limits": {"files_out": 1024}}
    result = http.post(f"{chat}/run", json=step).json()
    assert result["files_left"] == ["big"] and result["notes"]
    assert http.get(f"{chat}/files/big").content == b"x" * 9999
    assert http.head(f"{chat}/files/big").headers["content-length"] == "9999"
    assert http.delete(f"{chat}/files/big").status_code == 204
    assert [each["path"] for each in http.get(f"{chat}/files").json()["files"]] == ["in/a.csv"]
    assert "chat" in [each["name"] for each in http.get("/v1/sessions").json()["sessions"]]


@pytest.mark.full
def test_a_sessions_errors(http, chat):
    for status, response in [
        (404, http.post("/v1/sessions/other/run", json={"source": "1"}, headers=NDJSON)),
        (404, http.put("/v1/sessions/other/files/a", content=bytes(3_000_000))),
        (404, http.get(f"{chat}/files/missing")),
        (400, http.put(f"{chat}/files/a/%2E%2E/%2E%2E/b", content=b"x")),
        (400, http.put(f"{chat}/files/", content=b"x")),
        (400, http.put("/v1/sessions/a%20b", json={"language": "python"})),
        (400, http.post(f"{chat}/run", json={"code": "1"})),
        (403, http.post(f"{chat}/install", json={"dependencies": ["six"]})),
        (403, http.put(f"{chat}/files/a", content=b"x", headers={"origin": "https://other.test"})),
    ]:
        assert response.status_code == status, (response.url, response.text)
    assert http.get(f"{chat}/files").json() == {"files": []}


@pytest.mark.full
def test_interrupting_or_hanging_up_stops_a_step_and_keeps_the_session(web_server, http, chat):
    step = {"source": "import subprocess; x += 1; subprocess.run(['sleep', '7106'])"}
    http.post(f"{chat}/run", json={"source": "x = 40"})
    with ThreadPoolExecutor() as threads:
        pending = threads.submit(http.post, f"{chat}/run", json=step)
        eventually(lambda: web_server.running("sleep 7106"))
        assert http.post(f"{chat}/interrupt").status_code == 204
        assert pending.result().json()["status"] == "cancelled"
    body = json.dumps({"source": "x += 1; subprocess.run(['sleep', '7107'])"})
    with begun(web_server, f"POST {chat}/run", len(body), body):
        eventually(lambda: web_server.running("sleep 7107"))
    eventually(lambda: not web_server.running("sleep 7107"))
    assert http.post(f"{chat}/run", json={"source": "x"}).json()["value"] == 42


@pytest.mark.full
def test_an_upload_that_is_cut_off_stores_nothing(web_server, http, chat):
    http.put(f"{chat}/files/a", content=b"old")
    for name in ("a", "b"):
        with begun(web_server, f"PUT {chat}/files/{name}", 9_000_000, "x" * 8_000_000) as sender:
            sender.shutdown(socket.SHUT_WR)
            assert b" 200 " not in sender.recv(100)
    assert http.post(f"{chat}/run", json={"source": "import os; os.listdir()"}).json()["value"] == [
        "a"
    ]
    assert http.get(f"{chat}/files/a").content == b"old"


def test_a_download_is_never_a_page_and_its_name_stays_text(http, chat):
    name = 'é"\r\nx: 1;%0d.html\n'
    step = {"source": f"open({name!r}, 'w').write('<script>alert(1)</script>')"}
    assert http.post(f"{chat}/run", json=step).json()["ok"]
    headers = http.get(f"{chat}/files/{quote(name)}").raise_for_status().headers
    assert headers["content-disposition"] == (
        'attachment; filename="____x_ 1__0d.html_"; '
        "filename*=UTF-8''%C3%A9%22%0D%0Ax%3A%201%3B%250d.html%0A"
    )
    assert headers["x-content-type-options"] == "nosniff"
    assert headers["content-security-policy"].startswith("sandbox;")
    assert headers["cross-origin-resource-policy"] == "same-origin"


def begun(server, request, length, body):
    """A connection on which this much of a request has been sent."""
    host, port = http_address(server).split(":")
    sender = socket.create_connection((host, port), timeout=60)
    headers = f"host: {host}\r\ncontent-type: application/json\r\ncontent-length: {length}"
    sender.sendall(f"{request} HTTP/1.1\r\n{headers}\r\n\r\n{body}".encode())
    return sender


def test_the_commands_in_the_docs_work():
    if not shutil.which("curl"):
        cannot_run("curl is not installed")
    commands = re.findall(r"^curl (?:.*\\\n)*.*", (ROOT / "docs/guides/http.md").read_text(), re.M)
    assert len(commands) >= 4
    with Server(HTTP, f"--tools={ROOT}/examples/tools", "--prewarm=false") as server:
        call_id = ""
        for command in commands:
            command = command.replace("CALL_ID", call_id)
            command = command.replace("\\\n", "").replace("127.0.0.1:8080", http_address(server))
            words = [*shlex.split(command), "--noproxy", "*", "--fail-with-body"]
            said = subprocess.run(words, capture_output=True, text=True, timeout=60)
            assert said.returncode == 0 and '"ok":false' not in said.stdout, said
            if "/submit" in command:
                call_id = json.loads(said.stdout)["call_id"]
