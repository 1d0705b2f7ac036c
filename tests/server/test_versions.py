"""A tool's versions. tests/replicas/test_versions_shared.py has what needs a shared database."""

import contextlib
import json
import sqlite3
import time
import uuid

import pytest
from servers import Server, run_command
from tenants import guarded

import toolcell
from executor_server.registry.version_cache import MAX_VERSIONS
from toolcell import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
)
from toolcell._shared.rpc import Rpc
from toolcell.v1 import toolcell_pb2 as pb

SECRET = {"KEY": "a secret's value"}


@pytest.fixture(params=["stored", pytest.param("private", marks=pytest.mark.full)])
def either(request, client):
    """A client of a server that has a database, or of one that has none."""
    private = request.param == "private"
    with toolcell.local(prewarm=False) if private else contextlib.nullcontext(client) as chosen:
        yield chosen


@pytest.fixture
def name(client):
    yield (name := f"tool_{uuid.uuid4().hex}")
    with contextlib.suppress(NotFoundError):
        client.delete_tool(name)


def register(client, name, value, **options):
    return client.register_tool(name, "shell", f"echo {value}", replace=True, **options).version


def ran(client, name, **options):
    result = client.call(name, **options)
    return result.version, result.value


def numbers(client, name):
    return [tool.version for tool in client.tool_versions(name)]


def test_each_version_can_be_called_and_rolled_back_to(either, name):
    assert [register(either, name, value) for value in (10, 20, 30)] == [1, 2, 3]
    assert (ran(either, name), ran(either, name, version=2)) == ((3, 30), (2, 20))
    assert either.get_tool(name, version=1).source == "echo 10"
    assert either.rollback_tool(name, 1).version == either.get_tool(name).version == 1
    assert (ran(either, name), ran(either, name, version=3)) == ((1, 10), (3, 30))
    assert register(either, name, 30) == 4
    assert numbers(either, name) == [1, 2, 3, 4]
    assert {tool.source for tool in either.tool_versions(name)} == {""}
    for operation in (either.call, either.get_tool, either.rollback_tool):
        with pytest.raises(NotFoundError, match="has no version 99"):
            operation(name, version=99)
    assert ran(either, name) == (4, 30)


def test_registering_the_current_version_again_changes_nothing(either, name):
    assert register(either, name, 1, files={"a": "1", "b": "2"}) == 1
    before = either.tool_versions(name)
    assert register(either, name, 1, files={"b": "2", "a": "1"}) == 1
    assert either.tool_versions(name) == before
    with pytest.raises(AlreadyExistsError):
        either.register_tool(name, "shell", "echo 1", files={"a": "1", "b": "2"})
    assert register(either, name, 1, files={"a": "1", "b": "3"}) == 2


def test_deleting_removes_every_version_and_frees_no_number(either, name):
    register(either, name, 10), register(either, name, 20)
    assert ran(either, name, version=1) == (1, 10)
    either.delete_tool(name)
    with pytest.raises(NotFoundError):
        either.tool_versions(name)
    assert (register(either, name, 30), numbers(either, name)) == (3, [3])
    for version in (1, 2):
        with pytest.raises(NotFoundError, match="no version"):
            either.call(name, version=version)


def test_a_version_has_its_own_schemas_limits_and_files(client, name):
    client.register_tool(
        name,
        "shell",
        "cat data; [ $(cat) = 1 ] || sleep 60",
        input_schema={"type": "integer"},
        files={"data": "7"},
        limits=Limits(timeout=1),
    )
    register(client, name, 8, input_schema={"type": "string"}, output_schema={"type": "string"})
    old = [client.call(name, input, version=1) for input in (1, "x", 2)]
    assert [(each.version, each.status) for each in old] == [
        (1, "ok"),
        (1, "invalid_input"),
        (1, "timeout"),
    ]
    assert (old[0].value, client.call(name, "x").error.type) == (7, "OutputSchemaError")


@pytest.mark.full
def test_each_version_has_what_its_own_setup_left(client, name):
    for number in (10, 20):
        source = f"def load():\n global N\n N = [{number}]\ndef main(x):\n return N.pop()"
        client.register_tool(name, "python", source, setup="load", replace=True)
    assert [ran(client, name, version=each) for each in (1, 2, 1)] == [(1, 10), (2, 20), (1, 10)]
    client.rollback_tool(name, 1)
    assert (ran(client, name), ran(client, name, version=2)) == ((1, 10), (2, 20))


def test_streams_and_batches_take_a_version(client, name):
    register(client, name, 10), register(client, name, 20)
    assert ran(client, name, version=1, on_log=print) == (1, 10)
    results = client.call_batch(name, [1, 2], version=1)
    assert [(each.version, each.value) for each in results] == [(1, 10)] * 2


def test_the_operators_tools_have_no_versions(client):
    assert client.call("calculate", {"a": 1, "b": 1}).version == 0
    assert client.tool_versions("calculate") == []
    with pytest.raises(NotFoundError, match="tools folder, so it has no versions"):
        client.call("calculate", version=1)
    with pytest.raises(PermissionDeniedError, match="tools folder"):
        client.rollback_tool("calculate", 1)


def test_a_client_cannot_say_which_version_it_registers_or_by_whom(client, name):
    claims = {"version": 9, "registered": 5.0, "registered_by": "root", "packages": {"a": "1"}}
    tool = pb.Tool(name=name, language="shell", source="echo", read_only=True, **claims)
    began = time.time()
    client._send(Rpc("RegisterTool", pb.RegisterToolRequest(tool=tool), lambda reply: reply))
    assert client.register_tool(name, "shell", "echo", replace=True).version == 1
    for kept in (client.get_tool(name), *client.tool_versions(name)):
        assert (kept.version, kept.registered_by, kept.packages) == (1, "", {})
        assert kept.registered >= began and not kept.read_only
    with pytest.raises(InvalidArgumentError, match="count from 1"):
        client._send(Rpc("RollbackTool", pb.RollbackToolRequest(name=name), lambda reply: reply))


@pytest.mark.full
def test_an_old_version_has_only_the_grants_that_are_allowed_today(tmp_path):
    flags = (f"--database={tmp_path}/db", "--prewarm=false")
    with Server(*flags, "--allow-secrets=KEY", env=SECRET) as server:
        register(server.client, "t", "${#KEY}", secrets=["KEY"])
        register(server.client, "t", "${#KEY}")
        assert (ran(server.client, "t", version=1), ran(server.client, "t")) == ((1, 16), (2, 0))
    with Server(*flags, env=SECRET) as server:
        with pytest.raises(FailedPreconditionError, match="lost a grant"):
            server.client.call("t", version=1)
        assert ran(server.client, "t") == (2, 0)


@pytest.mark.full
def test_a_rollback_needs_a_token_that_could_register_that_version(tmp_path):
    tokens = {"ann": {"tenant": "one", "secrets": ["KEY"]}, "bob": {"tenant": "one"}}
    with guarded(tmp_path, tokens=tokens, env=SECRET) as server:
        ann, bob = server.clients.values()
        register(ann, "t", 10, secrets=["KEY"]), register(bob, "t", 20)
        assert [tool.registered_by for tool in bob.tool_versions("t")] == ["ann", "bob"]
        with pytest.raises(PermissionDeniedError, match="KEY"):
            bob.rollback_tool("t", 1)
        assert (ran(bob, "t"), ann.rollback_tool("t", 1).version) == ((2, 20), 1)


@pytest.mark.full
def test_versions_belong_to_a_tenant(tmp_path):
    with guarded(tmp_path, tokens={"ann": {}, "bob": {}}) as server:
        ann, bob = server.clients.values()
        assert [register(ann, "t", value) for value in (10, 20, 30)] == [1, 2, 3]
        assert ran(ann, "t", version=2) == (2, 20)
        assert (register(bob, "t", 40), numbers(bob, "t")) == (1, [1])
        for operation in (bob.call, bob.get_tool, bob.rollback_tool):
            with pytest.raises(NotFoundError):
                operation("t", version=2)
        bob.delete_tool("t")
        assert ran(ann, "t", version=1) == (1, 10)


@pytest.mark.full
def test_only_the_last_used_of_the_old_versions_stay_in_memory(tmp_path):
    count = MAX_VERSIONS + 1
    with Server(f"--database={tmp_path}/db", "--prewarm=false") as server:
        client = server.client
        for value in range(1, count + 2):
            register(client, "t", value)
        for version in range(1, count + 1):
            client.get_tool("t", version=version)
        with contextlib.closing(sqlite3.connect(tmp_path / "db")) as database, database:
            database.execute("UPDATE toolcell_versions SET definition = X'FFFF'")
        assert ran(client, "t", version=2) == (2, 2)
        for operation in (client.call, client.rollback_tool):
            with pytest.raises(FailedPreconditionError, match=r"version 1 .* cannot be used"):
                operation("t", version=1)
        assert ran(client, "t") == (count + 1, count + 1)


@pytest.mark.full
def test_a_tool_that_has_lost_its_language_can_be_rolled_back():
    manifest = 'name = "posix"\nextensions = [".posix"]\ncommand = ["sh", "{source}"]\n'
    with Server("--allow-runtimes", "--prewarm=false") as server:
        client = server.client
        client.register_runtime({"runtime.toml": manifest})
        register(client, "t", 10)
        client.register_tool("t", "posix", "echo 20", replace=True)
        client.delete_runtime("posix")
        assert (numbers(client, "t"), client.rollback_tool("t", 1).version) == ([1, 2], 1)
        assert ran(client, "t") == (1, 10)
        with pytest.raises(FailedPreconditionError, match="no runtime"):
            client.call("t", version=2)


@pytest.mark.full
def test_the_commands(server, name, tmp_path):
    def command(*arguments):
        outcome = run_command(*arguments, "--server", server.address)
        assert outcome.returncode == 0, outcome.stderr
        return outcome.stdout + outcome.stderr

    for value in (10, 20):
        (tmp_path / "t.sh").write_text(f"echo {value}")
        said = command("tools", "add", tmp_path / "t.sh", "--name", name, "--replace")
    assert said.endswith("version 2\n")
    assert command("call", name, "--version", 1) == "10\n"
    assert "echo 10" in command("tools", "show", name, "--version", 1)
    assert command("tools", "rollback", name, 1) == f"{name} is now at version 1\n"
    _, first, second = command("tools", "versions", name).splitlines()
    assert first.startswith("1 (current)") and "current" not in second
    listed = json.loads(command("tools", "versions", name, "--json"))
    assert [(each["version"], each["current"]) for each in listed] == [(1, True), (2, False)]
    assert "no versions" in command("tools", "versions", "calculate")
