"""Every method, on every transport, for every kind of caller.

The tenant "acme" has a tool, a language, a session and a file in it that are all named "acmes".
Each request uses or lists one of them where it can, so that another tenant's token shows whether
they are kept apart. The tool has two versions, and a background call of it has ended.
"""

import asyncio
import base64
import re
from dataclasses import dataclass

import grpc
import mcp
import pytest
from servers import eventually
from tenants import guarded
from web_clients import HTTP, MCP_ERAS, NDJSON, bearer, http_client, mcp_client

from executor_server.access.principal import SCOPES
from executor_server.config.settings import Settings
from executor_server.server import open_service
from executor_server.transports.http.app import handlers
from executor_server.transports.http.routes import ROUTES
from executor_server.transports.mcp.tool_server import ToolServer
from toolcell._shared.contract import SERVICE
from toolcell.v1 import toolcell_pb2 as pb

CODE = {"language": "acmes", "source": "echo 1"}
CALL = {"name": "acmes"}
TOOL = {"name": "added", **CODE}
# These are filled in once the server has made them.
OLDER, OLDER_CALL, PAST = {"version": 0}, CALL | {"version": 0}, {"call_id": ""}


def manifest(name):
    return f'name = "{name}"\nextensions = [".{name}"]\ncommand = ["sh", "{{source}}"]'.encode()


def runtime(name):
    return {"folder": {"files": [{"name": "runtime.toml", "content": manifest(name)}]}}


@dataclass
class Row:
    method: str
    scopes: tuple[str, ...]  # Any one of them will do. None is needed if there are none.
    grpc: dict | list | None = None  # A request, or a stream of them.
    http: tuple | None = None  # The route, the body, and any headers.
    mcp: tuple | None = None  # The method, and the arguments of a call.
    stranger: str = "not_found"  # What another tenant gets, with every scope.
    lists: bool = False
    changes: bool = False


def listing(method, scopes, **transports):
    return Row(method, scopes, stranger="ok", lists=True, **transports)


def streamed(scope, kind, request, path, body):
    start = {"start": {"request": {kind: request}, "logs": True}}
    return Row("Stream", (scope,), start, (f"POST {path}", body, NDJSON))


def batch(scope, kind, request, path, body):
    http = (f"POST {path}/batch", {"items": [body]})
    return Row("Batch", (scope,), {"items": [{kind: request}]}, http)


KINDS = [
    ("call", "call", CALL, "/v1/tools/{name}/call", {}),
    ("run", "execute", CODE, "/v1/execute", CODE),
    ("run", "run", CODE, "/v1/run", CODE),
]
AS_LINES = {"content-type": NDJSON["accept"]}
RUN_CODE = ("tools/call", "run_code", {"language": "acmes", "code": "echo 1"})
FUSION = "POST /run_code"
NEW_RUNTIME = {"files": {"runtime.toml": base64.b64encode(manifest("added")).decode()}}
SESSION, SHELL = "/v1/sessions/{name}", {"language": "shell"}
FILE, FILE_PATH = {"name": "acmes", "path": "acmes"}, SESSION + "/files/{path}"
STEP = {"source": "cat acmes"}
# Another tenant's call opens an empty session of its own.
IN_SESSION = ("tools/call", "run_code", {**SHELL, "code": "ls", "session": "acmes"})
DIFY = "POST /v1/sandbox/run"

TABLE = [
    Row("Call", ("call",), CALL, ("POST /v1/tools/{name}/call", {}), ("tools/call", "acmes")),
    Row("Run", ("run",), http=(FUSION, RUN_CODE[2])),
    Row("Execute", ("run",), CODE, ("POST /v1/execute", CODE)),
    Row("Run", ("run",), CODE, ("POST /v1/run", CODE), RUN_CODE),
    *(streamed(*kind) for kind in KINDS),
    *(batch(*kind) for kind in KINDS),
    Row("BatchStream", ("run",), http=("POST /v1/run/batch", {"items": [CODE]}, AS_LINES)),
    *(Row("BatchStream", (scope,), {"items": [{kind: sent}]}) for scope, kind, sent, *_ in KINDS),
    Row("Call", ("call",), OLDER_CALL, ("POST /v1/tools/{name}/call", OLDER)),
    Row("Submit", ("call",), http=("POST /v1/tools/{name}/submit", {})),
    *(Row("Submit", (scope,), {kind: sent}) for scope, kind, sent, *_ in KINDS),
    Row("Wait", ("call", "run"), PAST, ("GET /v1/calls/{call_id}/wait", None)),
    Row("Cancel", ("call", "run"), PAST, ("POST /v1/calls/{call_id}/cancel", None)),
    Row("GetCall", ("history",), PAST, ("GET /v1/calls/{call_id}", None)),
    listing(
        "ListCalls",
        ("history",),
        grpc={"tool": "acmes", "status": "STATUS_OK"},
        http=("GET /v1/calls?tool=acmes&status=ok", None),
    ),
    Row("Session", ("run",), {"open": {"language": "python"}}, stranger="ok"),
    Row("AttachSession", ("run",), CALL, (f"PUT {SESSION}", {})),
    Row("GetSession", ("run",), CALL, (f"GET {SESSION}", None)),
    listing("ListSessions", ("run",), grpc={}, http=("GET /v1/sessions", None)),
    Row("DeleteSession", ("run",), CALL, (f"DELETE {SESSION}", None), changes=True),
    Row("RunStep", ("run",), {"start": {**CALL, "step": STEP}}, (f"POST {SESSION}/run", STEP)),
    Row("RunStep", ("run",), http=(f"POST {SESSION}/run", STEP, NDJSON)),
    listing("RunStep", ("run",), mcp=IN_SESSION),
    Row("InterruptSession", ("run",), CALL, (f"POST {SESSION}/interrupt", None)),
    Row("InstallPackages", ("run",), CALL, (f"POST {SESSION}/install", {"dependencies": []})),
    Row(
        "UploadFile",
        ("run",),
        [{"file": FILE}, {"content": b"22", "last": True}],
        (f"PUT {FILE_PATH}", 22),
        changes=True,
    ),
    Row("DownloadFile", ("run",), FILE, (f"GET {FILE_PATH}", None)),
    Row("ListFiles", ("run",), CALL, (f"GET {SESSION}/files", None)),
    Row("DeleteFile", ("run",), FILE, (f"DELETE {FILE_PATH}", None), changes=True),
    Row("RegisterTool", ("tools",), {"tool": TOOL}, ("POST /v1/tools", TOOL), changes=True),
    Row(
        "RegisterToolWithProgress",
        ("tools",),
        {"tool": TOOL},
        ("POST /v1/tools", TOOL, NDJSON),
        changes=True,
    ),
    Row("GetTool", ("call", "tools"), CALL, ("GET /v1/tools/{name}", None)),
    Row("GetTool", ("call", "tools"), OLDER_CALL, ("GET /v1/tools/{name}?version={version}", None)),
    Row("ListToolVersions", ("call", "tools"), CALL, ("GET /v1/tools/{name}/versions", None)),
    Row(
        "RollbackTool",
        ("tools",),
        OLDER_CALL,
        ("POST /v1/tools/{name}/rollback", OLDER),
        changes=True,
    ),
    listing("ListTools", ("call", "tools"), grpc={}, http=("GET /v1/tools", None)),
    # MCP lists only what the token can call: tools, or run_code with its languages.
    listing("ListTools", ("call", "run"), mcp=("tools/list",)),
    Row("DeleteTool", ("tools",), CALL, ("DELETE /v1/tools/{name}", None), changes=True),
    listing("ListRuntimes", (), grpc={}, http=("GET /v1/runtimes", None)),
    Row(
        "RegisterRuntime",
        ("runtimes",),
        runtime("added"),
        ("POST /v1/runtimes", NEW_RUNTIME),
        stranger="ok",
        changes=True,
    ),
    Row("DeleteRuntime", ("runtimes",), CALL, ("DELETE /v1/runtimes/{name}", None), changes=True),
    Row("Run", ("run",), http=(DIFY, {"language": "python3", "code": "1"}), stranger="ok"),
    Row("metrics", ("metrics",), http=("GET /metrics", None), stranger="ok"),
    listing("console", ("call", "tools"), http=("GET /console/", None)),
    Row("console", ("call", "tools"), http=("GET /console/tools/{name}", None)),
    Row("console", ("call", "tools"), http=("GET /console/tools/{name}/source", None)),
    Row("console", ("call", "tools"), http=("GET /console/tools/{name}/versions", None)),
    listing("console", ("run",), http=("GET /console/run", None)),
    # Another tenant's history has its own failed calls of that name.
    listing("console", ("history",), http=("GET /console/calls?status=ok", None)),
    Row("console", ("history",), http=("GET /console/calls/{call_id}", None)),
    listing("console", ("run",), http=("GET /console/sessions", None)),
    listing("console", ("metrics",), http=("GET /console/load", None)),
    listing("console", (), http=("GET /console/languages", None)),
    Row("news", (), mcp=("subscriptions/listen",), stranger="ok"),
]
PUBLIC = {"GET /healthz", "GET /readyz", "GET /openapi.json", "GET /health"}
# Their tokens are tested here by the rows for MCP, and by `test_mcp_sessions_need_a_token`.
MCP_ROUTES = {"POST /mcp", "GET /mcp", "DELETE /mcp"}
# A redirect, the console's own files and its "not found" page, which tests/console checks.
CONSOLE_ROUTES = {"GET /console", "GET /console/static/{name}", "GET /console/{path}"}
HTTP_STATUSES = {401: "unauthenticated", 403: "permission_denied", 404: "not_found"}


def by_grpc(server, token, method, fields):
    method = SERVICE.methods_by_name[method]
    kind, parts = (
        getattr(pb, method.input_type.name),
        fields if isinstance(fields, list) else [fields],
    )
    requests = [kind(**part).SerializeToString() for part in parts]
    with grpc.insecure_channel(server.address) as channel:
        # On the wire, every method is a pair of streams.
        call = channel.stream_stream(f"/{SERVICE.full_name}/{method.name}")
        try:
            replies = list(call(iter(requests), metadata=list(bearer(token).items())))
        except grpc.RpcError as error:
            return error.code().name.lower(), error.details()
    text = str([getattr(pb, method.output_type.name).FromString(reply) for reply in replies])
    assert set(re.findall(r"STATUS_\w+", text)) <= {"STATUS_OK"}, text
    return "ok", text


def by_dify(server, token, body):
    with http_client(server) as http:
        reply = http.post(DIFY.split()[1], json=body, headers={"x-api-key": token or ""})
    assert not (reply.json()["data"] or {}).get("error")
    return ({0: "ok"} | HTTP_STATUSES)[-reply.json()["code"]], reply.text


def by_http(server, token, route, body, headers=None):
    if route == DIFY:
        return by_dify(server, token, body)
    verb, path = route.format(**FILE, **OLDER, **PAST).split()
    with http_client(server, token) as http:
        response = http.request(verb, path, json=body, headers=headers)
    if route == FUSION:
        assert response.json()["status"] == ("Success" if response.is_success else "SandboxError")
    if response.is_success:
        assert '"ok":false' not in response.text and '{"error":{"code"' not in response.text
        return "ok", response.text
    if not path.startswith("/console/") and route != FUSION:
        assert HTTP_STATUSES[response.status_code] == response.json()["error"]["code"]
    return HTTP_STATUSES[response.status_code], response.text


async def by_mcp(server, token, era, method, *arguments):
    statuses = []

    async def note(response):
        statuses.append(response.status_code)

    async def ask(client):
        if method == "tools/list":
            return "ok", str(await client.list_tools())
        if method == "subscriptions/listen":
            async with client.listen(tools_list_changed=True) as subscription:
                return "ok", str(subscription.honored)
        result = await client.call_tool(*arguments)
        text = result.content[0].text
        return text.partition(":")[0] if result.is_error else "ok", text

    try:
        async with mcp_client(server, token, note, mode=era, validate_tool_results=False) as client:
            return await ask(client)
    except* mcp.MCPError as errors:
        refusal = repr(errors)
    assert 401 in statuses or "lacks the scope" in refusal, refusal
    return "unauthenticated" if 401 in statuses else "permission_denied", refusal


def holdings(server, tenant):
    client = server.clients[tenant]
    sessions = {
        each.name: [(file.path, file.size) for file in client.session(name=each.name).list_files()]
        for each in client.list_sessions()
    }
    return (
        {t.name: t.version for t in client.list_tools()},
        {r.name for r in client.list_runtimes()},
        sessions,
    )


def restore(server):
    for tenant in ("acme", "other"):
        tools, languages, _ = holdings(server, tenant)
        if "added" in tools:
            server.clients[tenant].delete_tool("added")
        if "added" in languages:
            server.clients[tenant].delete_runtime("added")
    tools, languages, _ = holdings(server, "acme")
    if "acmes" not in languages:
        made = by_grpc(server, server.tokens["acme"], "RegisterRuntime", runtime("acmes"))
        assert made[0] == "ok", made
    if tools.get("acmes") in (None, OLDER["version"]):
        for source in ("echo 1", "echo 2"):
            newer = server.clients["acme"].register_tool("acmes", "shell", source, replace=True)
        OLDER["version"] = OLDER_CALL["version"] = newer.version - 1
    server.clients["acme"].session("shell", name="acmes").upload("acmes", b"1")


def lacking(scopes):
    return "-".join(["without", *scopes])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    tokens = {"acme": {}, "other": {}}
    tokens |= {f"only-{scope}": {"tenant": "acme", "scopes": [scope]} for scope in SCOPES}
    for row in TABLE:
        rest = [scope for scope in SCOPES if scope not in row.scopes]
        tokens[lacking(row.scopes)] = {"tenant": "acme", "scopes": rest}
    flags = [HTTP, "--allow-runtimes", "--mcp-run-code", "--log-calls=false"]
    flags.append("--http-apis=dify,sandboxfusion")
    with guarded(tmp_path_factory.mktemp("table"), *flags, tokens=tokens) as server:
        restore(server)
        acme = server.clients["acme"]
        PAST["call_id"] = acme.wait(acme.submit("acmes")).call_id
        eventually(lambda: acme.list_calls(status="ok"))
        yield server


def cells():
    for number, row in enumerate(TABLE):
        transports = [name for name in ("grpc", "http") if getattr(row, name) is not None]
        if row.mcp:
            transports += MCP_ERAS[1:] if row.method == "news" else MCP_ERAS
        callers = {"no-token": "unauthenticated", "wrong-token": "unauthenticated"}
        callers |= {f"only-{scope}": "ok" for scope in row.scopes or SCOPES}
        callers |= {lacking(row.scopes): "permission_denied"} if row.scopes else {}
        callers["other"] = row.stranger
        for transport in transports:
            label = transport if transport in ("grpc", "http") else f"mcp-{transport}"
            for caller, expected in callers.items():
                name = f"{number}-{row.method}-{label}-{caller}"
                yield pytest.param(row, transport, caller, expected, id=name)


@pytest.mark.parametrize(("row", "transport", "caller", "expected"), list(cells()))
def test_table(server, row, transport, caller, expected):
    token = (server.tokens | {"no-token": None, "wrong-token": "tc_wrong"})[caller]
    before = holdings(server, "acme")
    try:
        if transport == "grpc":
            outcome, text = by_grpc(server, token, row.method, row.grpc)
        elif transport == "http":
            outcome, text = by_http(server, token, *row.http)
        else:
            outcome, text = asyncio.run(by_mcp(server, token, transport, *row.mcp))
        assert outcome == expected, text
        as_acme = outcome == "ok" and caller != "other"
        assert (holdings(server, "acme") != before) == (row.changes and as_acme)
        assert not row.lists or ("acmes" in text) == as_acme
    finally:
        if row.changes:
            restore(server)
        if row.mcp is IN_SESSION:
            server.clients["other"].session(name="acmes").delete()


def test_two_tenants_sessions_of_one_name_are_apart(server):
    acmes, others = (
        server.clients[each].session("shell", name="acmes") for each in ("acme", "other")
    )
    before = holdings(server, "acme")
    acmes.run("x=acme")
    assert others.list_files() == [] and others.run("echo $x; ls").stdout == "\n"
    others.upload("acmes", b"other")
    others.delete()
    assert holdings(server, "acme") == before and acmes.run("echo $x").stdout == "acme\n"


def test_a_refused_cancel_leaves_the_call_running(server):
    acme, endless = server.clients["acme"], {"run": SHELL | {"source": "sleep 7301"}}
    endless["run"]["limits"] = {"timeout": 200}
    call_id = re.search(
        r'call_id: "(.*)"', by_grpc(server, server.tokens["acme"], "Submit", endless)[1]
    )[1]
    for caller in ("other", lacking(("call", "run"))):
        assert by_grpc(server, server.tokens[caller], "Cancel", {"call_id": call_id})[0] != "ok"
    assert acme.wait(call_id, timeout=0.2).status == "running"
    acme.cancel(call_id)
    assert acme.wait(call_id).status == "cancelled"


@pytest.mark.parametrize("token", [None, "tc_wrong"])
def test_public_routes_need_no_token(server, token):
    assert {by_http(server, token, route, None)[0] for route in PUBLIC} == {"ok"}


@pytest.mark.parametrize("token", [None, "tc_wrong"])
def test_mcp_sessions_need_a_token(server, token):
    assert {by_http(server, token, route, None)[0] for route in MCP_ROUTES} == {"unauthenticated"}


def test_the_table_has_every_grpc_method():
    assert {row.method for row in TABLE if row.grpc is not None} == set(SERVICE.methods_by_name)


def test_the_table_has_every_route_and_every_mcp_method():
    async def served():
        settings = Settings(prewarm=False, http_apis=("dify", "sandboxfusion"))
        async with open_service(settings, stored=False) as service:
            return handlers(service, settings, None), ToolServer(service, settings, None)

    paths, tool_server = asyncio.run(served())
    routes = {f"{verb} {path}" for path, verbs in paths.items() for verb in verbs} - CONSOLE_ROUTES
    assert (
        routes == {row.http[0].partition("?")[0] for row in TABLE if row.http} | PUBLIC | MCP_ROUTES
    )
    with_two_forms = {f"{r.verb} {r.path}" for r in ROUTES if r.unary and r.streaming}
    assert with_two_forms == {row.http[0] for row in TABLE if row.http and NDJSON in row.http}
    handshake = {"ping", "server/discover"}
    assert set(tool_server._request_handlers) - handshake == {r.mcp[0] for r in TABLE if r.mcp}
