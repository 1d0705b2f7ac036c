"""Versions in a database that several processes share, or that the last release wrote."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from servers import ROOT, Server, eventually

from toolcell import Client, Limits, NotFoundError

pytestmark = pytest.mark.full

QUICK = ("--prewarm=false", "--drain-delay=0", "--allow-runtimes")


@pytest.fixture(params=["sqlite", "postgres"])
def released(request, postgres, tmp_path):
    """The flag for a database as commit 29dd047 left it."""
    samples = ROOT / "tests/server"
    if request.param == "sqlite":
        with contextlib.closing(sqlite3.connect(location := tmp_path / "db")) as database:
            database.executescript((samples / "registry_format_2.sql").read_text())
    else:
        with psycopg.connect(location := postgres.new_database()) as database:
            database.execute((samples / "registry_format_2.postgres.sql").read_text())
    return f"--database={location}"


def test_the_last_releases_tools_become_version_1(released):
    def greeting(client, **options):
        result = client.call("greet", {"name": "Ada"}, **options)
        return result.version, result.value

    with Server(released, *QUICK) as server:
        client = server.client
        assert [tool.name for tool in client.list_tools()] == ["answer", "greet"]
        assert (greeting(client), client.call("answer").value) == ((1, "Hello, Ada"), 42)
        (first,) = client.tool_versions("greet")
        assert (first.limits, first.registered, first.files) == (Limits(timeout=5), 0, {})
        assert client.register_tool("answer", "posix", "echo 42", replace=True).version == 1
        assert client.register_tool("greet", "shell", "echo Hi", replace=True).version == 2
        assert greeting(client, version=1) == (1, "Hello, Ada")
        assert client.call("greet", {}, version=1).status == "invalid_input"
        client.rollback_tool("greet", 1)
    with Server(released, *QUICK) as server:
        assert greeting(server.client) == (1, "Hello, Ada")
        assert greeting(server.client, version=2) == (2, "Hi")


def test_workers_and_replicas_agree_on_the_numbers(released):
    def register(value):
        # A connection of its own, which may go to either worker.
        with Client(servers[value % 2].address) as client:
            return client.register_tool("raced", "shell", f"echo {value}", replace=True).version

    with (
        Server(released, *QUICK) as one,
        Server(released, *QUICK, "--workers=2", "--listen=127.0.0.1:0") as other,
        ThreadPoolExecutor(8) as threads,
    ):
        servers, clients = (one, other), (one.client, other.client)
        numbers = list(threads.map(register, range(8)))
        assert sorted(numbers) == list(range(1, 9))
        for client in clients:
            assert [client.call("raced", version=each).value for each in numbers] == list(range(8))
            eventually(lambda: client.call("raced").version == 8)  # noqa: B023
        # Copies of an app that start together make one version between them.
        same = lambda client: client.register_tool("raced", "shell", "echo", replace=True).version
        assert set(threads.map(same, clients * 3)) == {9}
        other.client.rollback_tool("raced", 2)
        eventually(lambda: one.client.call("raced").version == 2)
        assert one.client.call("raced", version=1).ok
        other.client.delete_tool("raced")
        assert register(1) == 10
        eventually(lambda: one.client.call("raced").version == 10)
        with pytest.raises(NotFoundError, match="no version 1"):
            one.client.call("raced", version=1)
