"""MCP, with the official client: on stdio and over HTTP, in both eras of the protocol."""

import asyncio
import base64
import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import anyio
import jsonschema
import mcp
import pytest
from servers import ROOT, TOOLCELL, command_line, descendants, eventually, run_command
from tenants import guarded
from web_clients import (
    HTTP,
    INITIALIZE,
    INITIALIZED,
    MCP_ERAS,
    http_client,
    mcp_client,
    open_mcp_session,
)

from executor_server.transports.mcp import schemas

pytestmark = pytest.mark.anyio

LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


def on_stdio(*flags, **options):
    arguments = [*TOOLCELL[1:], "mcp", *flags]
    command = mcp.StdioServerParameters(command=TOOLCELL[0], args=arguments, env=dict(os.environ))
    return mcp.Client(command, cache=None, **options)


def running(text):
    return [pid for pid in descendants(os.getpid()) if command_line(pid) == text]


async def listed(client):
    return {tool.name: tool for tool in (await client.list_tools()).tools}


def texts(result):
    return [block.text for block in result.content if block.type == "text"]


@contextlib.asynccontextmanager
async def watching(connect, era):
    """A client, and a queue with an item for each change that it is told of."""
    changes = asyncio.Queue()

    async def note(message):
        if isinstance(message, mcp.types.ToolListChangedNotification):
            changes.put_nowait(message)

    async with contextlib.AsyncExitStack() as stack:
        mode = era if era == "legacy" else "auto"
        client = await stack.enter_async_context(connect(mode=mode, message_handler=note))
        assert client.server_capabilities.tools.list_changed
        if era != "legacy":
            await stack.enter_async_context(client.listen(tools_list_changed=True))
        await client.list_tools()
        yield client, changes


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((transport, era), marks=marks)
        for transport, marks in [("stdio", pytest.mark.full), ("http", ())]
        for era in MCP_ERAS
    ],
    ids="-".join,
)
async def client(request, tools, web_server):
    transport, era = request.param
    if transport == "stdio":
        connection = on_stdio(f"--tools={tools}", "--run-code", mode=era)
    else:
        connection = mcp_client(web_server, mode=era)
    async with connection as client:
        yield client


@pytest.mark.full
async def test_a_long_call_sends_progress_when_asked(client):
    reports = asyncio.Queue()

    async def on_progress(*report):
        reports.put_nowait(report)

    call = asyncio.create_task(
        client.call_tool("nap", {"seconds": 7301}, progress_callback=on_progress)
    )
    seconds, total, message = await asyncio.wait_for(reports.get(), 30)
    assert (total, message) == (None, f"running for {seconds:g} s")
    os.kill(eventually(lambda: running("sleep 7301"))[0], signal.SIGKILL)
    assert (await call).structured_content["result"] > 0


async def test_schemas_and_a_structured_result(client):
    add = (await listed(client))["add"]
    assert (add.description, add.input_schema["required"]) == ("add.", ["a", "b"])
    assert add.output_schema["required"] == ["sum"]
    result = await client.call_tool("add", {"a": 2**70, "b": 1})
    assert result.structured_content == json.loads(texts(result)[0]) == {"sum": 2**70 + 1}


async def test_a_tool_whose_input_and_output_are_not_objects(client):
    schema = (await listed(client))["reverse"].input_schema
    jsonschema.validate({"input": [1, [2]]}, schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({"input": [["x"]]})
    result = await client.call_tool("reverse", {"input": [1, [2]]})
    assert result.structured_content == {"result": [[2], 1]}
    assert 'needs the argument "input"' in texts(await client.call_tool("reverse", {"x": []}))[0]


@pytest.mark.parametrize("value", [None, False, "", "é\n", [1.5], {"a": None}, {}])
async def test_any_value_comes_back(client, value):
    result = await client.call_tool("pick", {"value": value})
    assert result.structured_content == (value if isinstance(value, dict) else {"result": value})
    assert not result.is_error and texts(result)[0]


async def test_images_and_other_files(client):
    blocks = [each for each in (await client.call_tool("write")).content if each.type != "text"]
    (image,) = [each for each in blocks if each.type == "image"]
    assert (image.mime_type, len(base64.b64decode(image.data))) == ("image/png", 2_000_006)
    files = {each.resource.uri: each.resource for each in blocks if each is not image}
    assert files["toolcell://files/table.csv"].text == "é,1"
    assert base64.b64decode(files["toolcell://files/data.bin"].blob) == b"\0\xff"


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("add", {"a": "one"}, ["invalid_input", "/a", "/b is required"]),
        ("ad", {}, ["not_found", 'Did you mean "add"']),
        ("fail", None, ["KeyError", "colour", "line 3", "so far"]),
        ("run_code", {"language": "pyton", "code": ""}, ['Did you mean "python"']),
        ("run_code", {"language": "python", "cod": ""}, ['Did you mean "code"']),
        ("run_code", {"language": "python", "code": "print(7)\n1/0"}, ["ZeroDivision", "7"]),
    ],
)
async def test_errors_say_what_to_change(client, name, arguments, words):
    result = await client.call_tool(name, arguments)
    assert result.is_error
    assert all(word in "\n".join(texts(result)) for word in words), result


async def test_a_cursor_that_it_never_gave_is_refused(client):
    with pytest.raises(mcp.MCPError, match="no cursor") as raised:
        await client.list_tools(cursor="2")
    assert raised.value.code == mcp.types.INVALID_PARAMS


async def test_run_code(client):
    assert (
        "ruby" in (await listed(client))["run_code"].input_schema["properties"]["language"]["enum"]
    )
    program = {"language": "python", "code": "print(input()[::-1])", "stdin": "abc"}
    assert texts(await client.call_tool("run_code", program)) == ["cba\n"]


@pytest.mark.full
async def test_run_code_in_a_session(client):
    def step(code, **more):
        return client.call_tool("run_code", session | {"code": code} | more)

    session = {"language": "python", "session": f"s{id(client)}"}
    await step("import subprocess; x = 41")
    async with anyio.create_task_group() as calls:
        calls.start_soon(step, "x += 1; subprocess.run(['sleep', '7108'])")
        await asyncio.to_thread(eventually, lambda: running("sleep 7108"))
        calls.cancel_scope.cancel()
    await asyncio.to_thread(eventually, lambda: not running("sleep 7108"))
    assert texts(await step("x")) == ["42"]
    files = "for name in 'f_10.png', 'f_2.html', 'f_1.png': open(name, 'w').write('x')\n"
    result = await step(files + "list(range(3_000_000))")
    preview, note, *names = texts(result)
    assert preview.startswith("[0") and len(preview) < 10_000 and note.startswith("note: ")
    assert [name.split()[1] for name in names] == ["f_1.png", "f_2.html", "f_10.png"]
    assert [block.type for block in result.content[3::2]] == ["image", "resource", "image"]
    assert "no stdin" in texts(await step("x", stdin="1"))[0]
    assert (await step("x", language="shell")).is_error


async def test_cancelling_kills_the_tool(client):
    async with anyio.create_task_group() as calls:
        calls.start_soon(client.call_tool, "nap", {"seconds": 7104})
        await asyncio.to_thread(eventually, lambda: running("sleep 7104"))
        calls.cancel_scope.cancel()
    await asyncio.to_thread(eventually, lambda: not running("sleep 7104"))
    assert not (await client.call_tool("echo")).is_error


@pytest.mark.parametrize("text", ["1e999", '"\\ud800"', "[" * 199 + "]" * 199], ids=len)
async def test_a_value_that_mcp_cannot_carry_does_not_break_it(web_server, text):
    web_server.client.register_tool("odd", "shell", f"printf %s '{text}'", replace=True)
    async with mcp_client(web_server, mode="legacy") as client:
        result = await client.call_tool("odd")
    assert not result.is_error and text in texts(result)[0]


@pytest.mark.parametrize("era", MCP_ERAS)
@pytest.mark.full
async def test_a_change_in_the_folder_is_announced(tmp_path, era):
    connect = lambda **options: on_stdio(f"--tools={tmp_path}", **options)
    async with watching(connect, era) as (client, changes):
        assert await listed(client) == {}
        assert "not_found" in texts(await client.call_tool("run_code", {}))[0]
        (tmp_path / "new.sh").write_text("echo 1")
        await asyncio.wait_for(changes.get(), 30)
        assert list(await listed(client)) == ["new"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    tokens = {"a": {}, "a2": {"tenant": "a"}, "b": {}, "brief": {}}
    with guarded(tmp_path_factory.mktemp("mcp"), HTTP, tokens=tokens) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.mark.parametrize("era", MCP_ERAS)
async def test_a_registration_is_announced_to_its_tenant_alone(shared, era):
    def connect(name):
        return lambda **options: mcp_client(shared, shared.tokens[name], **options)

    async with (
        watching(connect("a"), era) as (client, changes),
        watching(connect("b"), era) as (other, others_changes),
    ):
        while not changes.empty():
            changes.get_nowait()
        await asyncio.to_thread(shared.clients["a2"].register_tool, "new", "shell", "echo 1")
        await asyncio.wait_for(changes.get(), 30)
        assert (list(await listed(client)), list(await listed(other))) == (["new"], [])
        await asyncio.to_thread(shared.clients["a2"].delete_tool, "new")
        await asyncio.wait_for(changes.get(), 30)
        assert others_changes.empty()


def test_a_session_belongs_to_the_token_that_opened_it(shared):
    with http_client(shared, shared.tokens["a"]) as owner:
        session = open_mcp_session(owner)
        for name in ("a2", "b"):
            with http_client(shared, shared.tokens[name]) as http:
                assert http.post("/mcp", json=LIST, headers=session).status_code == 404
                assert http.get("/mcp", headers=session).status_code == 404
                assert http.delete("/mcp", headers=session).status_code == 404
        assert owner.post("/mcp", json=LIST, headers=session).status_code == 200
        assert owner.delete("/mcp", headers=session).status_code == 200
        assert owner.post("/mcp", json=LIST, headers=session).status_code == 404


def test_revoking_a_token_ends_its_sessions(shared):
    with http_client(shared, shared.tokens["brief"]) as http:
        session = open_mcp_session(http)
        with http.stream("GET", "/mcp", headers=session) as news:
            assert news.status_code == 200
            shared.file.write_text(shared.file.read_text().partition('[tokens."brief"]')[0])
            news.read()
        assert http.post("/mcp", json=LIST, headers=session).status_code == 401


@pytest.mark.parametrize("ending", ["eof", signal.SIGTERM, signal.SIGINT])
@pytest.mark.full
def test_stdout_holds_only_the_protocol_and_no_tool_outlives_it(tools, ending):
    def send(message):
        print(json.dumps(message), file=process.stdin, flush=True)

    def call(number, name, **arguments):
        params = {"name": name, "arguments": arguments}
        send({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*TOOLCELL, "mcp", f"--tools={tools}"], text=True, **pipes) as process:
        send(INITIALIZE)
        assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "toolcell"
        send(INITIALIZED)
        call(1, "noisy")
        reply = json.loads(process.stdout.readline())
        assert reply["id"] == 1 and "left out" in reply["result"]["content"][1]["text"]
        call(2, "nap", seconds=7105)
        (sleeper,) = eventually(lambda: running("sleep 7105"))
        process.stdin.close() if ending == "eof" else process.send_signal(ending)
        assert process.wait(25) == 0
        assert all(json.loads(line)["jsonrpc"] for line in process.stdout)
        assert "Traceback" not in process.stderr.read()
    eventually(lambda: not Path(f"/proc/{sleeper}").exists())


@pytest.mark.parametrize(
    ("flags", "words"), [([], "--tools DIR"), (["--tools=/nonexistent"], "does not exist")]
)
def test_a_bad_command_says_why(flags, words):
    said = run_command("mcp", *flags)
    assert (said.returncode, said.stdout) == (2, "") and words in said.stderr


@pytest.mark.full
async def test_the_desktop_configuration_in_the_docs_serves_the_examples():
    text = re.search(r"```json\n(.*?)```", (ROOT / "docs/guides/mcp.md").read_text(), re.S)[1]
    entry = json.loads(text.replace("/path/to/toolcell", str(ROOT)))["mcpServers"]["toolcell"]
    assert entry["args"][0] == "mcp"
    async with on_stdio(*entry["args"][1:]) as client:
        assert set(await listed(client)) == set(os.listdir(ROOT / "examples/tools"))
        result = await client.call_tool("calculate", {"a": 1, "b": 0})
    assert result.structured_content == {"sum": 1, "difference": 1, "product": 0, "quotient": None}


@pytest.mark.parametrize(
    ("schema", "wrapped", "good", "bad"),
    [
        (True, False, {"any": 1}, None),
        ({"properties": {"a": False}}, False, {}, {"a": 1}),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"type": "object"}}}, False, {}, None),
        ({"$ref": "#/$defs/a", "$defs": {"a": {"type": "string"}}}, True, "x", {}),
        ({"$ref": "#/anyOf/0", "anyOf": [{"type": "string"}]}, True, "x", 1),
        ({"type": ["object", "null"]}, True, None, 1),
        ({"const": {"$ref": "#"}}, True, {"$ref": "#"}, {}),
        ({"$id": "urn:x:a", "type": "array", "items": {"$ref": "#"}}, True, [[]], [1]),
    ],
)
def test_a_schema_keeps_its_meaning(schema, wrapped, good, bad):
    offered = schemas.for_input(json.dumps(schema))
    assert (offered.wrapped, offered.document["type"]) == (wrapped, "object")
    valid = jsonschema.Draft202012Validator(offered.document).is_valid
    assert [valid({"input": each} if wrapped else each) for each in (good, bad)] == [True, False]
