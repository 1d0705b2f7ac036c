"""The history in real databases: its bounds, several servers, and a database that fails."""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import psycopg
import pytest
from databases import PgBouncer, Postgres
from servers import Server, eventually, with_small_disk
from tenants import guarded
from web_clients import HTTP, http_client

from executor_server.model.stored_call import StoredCall, new_call_id
from executor_server.registry.call_table import CallTable
from executor_server.registry.store import Store
from executor_server.telemetry.recent_calls import RecentCalls
from toolcell import Client, NotFoundError

pytestmark = pytest.mark.full

QUICK = ("--prewarm=false", "--drain-delay=0", "--log-calls=false")
ECHO = "function main(x) return x end"
LOUD = "function main(x) print(x) io.stderr:write(x) return x end"
FAILS = "function main(x) print(x) error(x) end"
FAILING, WORKING = "cannot write the history", "the history is being written again"


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "registry.db")
    return request.getfixturevalue("postgres").new_database()


def connect(database):
    opened = psycopg.connect(database) if "://" in database else sqlite3.connect(database, 30)
    return contextlib.closing(opened)


def stored(database):
    """The ids in the database."""
    with connect(database) as connection, contextlib.suppress(sqlite3.Error, psycopg.Error):
        return {id for (id,) in connection.execute("SELECT id FROM toolcell_calls")}
    return set()


def ids(records):
    return [record.call_id for record in records]


def test_records_outlast_their_server_and_can_be_filtered(database):
    with Server(f"--database={database}", *QUICK) as server:
        client = server.client
        client.register_tool("echo", "lua", ECHO)
        client.register_tool("fails", "lua", FAILS)
        with pytest.raises(NotFoundError):
            client.call("a\0b")
        made = [client.call(name, "a\0é") for name in ("echo", "fails", "echo", "fails")][::-1]
        filters = [{}, {"failed": True}, {"status": "ok"}, {"tool": "fails", "limit": 1}]
        filters += [{"status": "error", "before": made[0].call_id}]
        listed = [client.list_calls(**each) for each in filters]
    assert [len(each) for each in listed] == [5, 3, 2, 1, 1] and ids(listed[0][:4]) == ids(made)
    with Server(f"--database={database}", *QUICK) as server:
        assert [server.client.list_calls(**each) for each in filters] == listed
        assert server.client.get_call(made[0].call_id).stdout == "a\0é\n"


def test_a_flood_pushes_out_only_its_own_tenants_records(database, tmp_path):
    flags = (f"--database={database}", "--history-size=100KiB", *QUICK)
    with guarded(tmp_path, *flags, tokens={"quiet": {}, "loud": {}}) as server:
        quiet, loud = server.clients.values()
        own = quiet.execute("lua", ECHO).call_id
        eventually(lambda: own in stored(database))  # In the flood's batch, it would be added last.
        made = ids(loud.execute("lua", LOUD, "x" * 5000) for _ in range(40))[::-1]
        eventually(lambda: made[0] in stored(database))
        kept = eventually(lambda: len(found := ids(loud.list_calls())) <= 12 and found)
        assert len(kept) >= 10 and kept == made[: len(kept)]
        assert ids(quiet.list_calls()) == [own] and quiet.get_call(own).ok
        with pytest.raises(NotFoundError):
            quiet.get_call(made[0])


def row(tenant):
    return StoredCall(tenant, new_call_id(), "tool", 1, 300, bytes(130))


def test_a_flood_leaves_other_tenants_their_room_in_the_queue():
    queue, own = RecentCalls(3000), row("quiet")
    assert sum(map(queue.add, [own, *(row("loud") for _ in range(100))])) == 90
    assert [call.tenant for call in queue.oldest(1000)] == ["quiet", "loud", "loud"]


def test_the_file_stops_growing(tmp_path):
    path, limit = tmp_path / "registry.db", 3 << 20
    Store(str(path)).close()
    with contextlib.closing(CallTable(str(path), 3600, limit)) as table:
        for _ in range(20):
            table.add(batch := [row("acme") for _ in range(3000)])
        table.add(batch)
    assert path.stat().st_size < 1.3 * limit and len(stored(str(path))) > 6000


def test_old_records_are_removed_with_no_further_call(tmp_path):
    database = str(tmp_path / "registry.db")
    with Server(f"--database={database}", *QUICK) as server:
        id = server.client.execute("lua", ECHO).call_id
    assert stored(database) == {id}
    with Server(f"--database={database}", "--history-age=1s", *QUICK) as server:
        eventually(lambda: not stored(database))
        assert server.client.list_calls() == []


def test_any_worker_finds_a_call_at_once():
    with Server("--workers=2", "--listen=127.0.0.1:0", "--cells=2", *QUICK) as server:
        for number in range(8):
            server.client.register_tool(f"t{number}", "lua", ECHO, input_schema={}, description="x")
            id = server.client.execute("lua", ECHO).call_id
            with Client(server.address) as other:
                assert other.get_call(id).ok


def test_any_replica_finds_a_call_at_once_through_a_pooler(postgres):
    with PgBouncer(postgres) as pooler:
        flags = (f"--database={pooler.new_database()}", *QUICK)
        with Server(*flags) as one, Server(*flags) as other:
            for a, b in [(one, other), (other, one)] * 4:
                assert b.client.get_call(a.client.execute("lua", FAILS, "\0").call_id).error


@contextlib.contextmanager
def locked(database):
    with connect(database) as connection:
        connection.execute("LOCK toolcell_calls" if "://" in database else "BEGIN EXCLUSIVE")
        yield


@contextlib.contextmanager
def stopped(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


@contextlib.contextmanager
def full(server):
    filler = Path(f"/proc/{server.pid}/root{server.disk}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(8 << 20))
    yield
    filler.unlink()


def survives(server, fault):
    """Calls go on, and their records are written afterwards."""
    with fault:
        made = server.client.call_batch("loud", ["x" * 5000] * 5)
        eventually(lambda: FAILING in server.log, 40)
        made += server.client.call_batch("loud", ["x" * 5000] * 5)
        assert all(result.ok for result in made) and server.client.get_call(made[0].call_id).ok
    eventually(lambda: WORKING in server.log, 40)
    assert set(ids(made)) <= set(ids(server.client.list_calls()))
    assert "dropped" not in server.log and "Traceback" not in server.log


@contextlib.contextmanager
def in_use(database, *flags, **options):
    with Server(f"--database={database}", *QUICK, *flags, **options) as server:
        server.client.register_tool("loud", "lua", LOUD)
        assert server.client.list_calls() == []
        yield server


def test_a_locked_database_fails_no_call(database):
    with in_use(database) as server:
        survives(server, locked(database))


def test_a_database_that_is_down_fails_no_call(postgres):
    with in_use(postgres.new_database()) as server:
        survives(server, stopped(postgres))


def test_a_full_disk_fails_no_call(tmp_path):
    with in_use(tmp_path / "registry.db", prefix=with_small_disk(tmp_path)) as server:
        server.disk = tmp_path
        survives(server, full(server))


def test_a_hung_database_holds_up_neither_calls_nor_the_end(postgres):
    flags = ("--history-values", HTTP)
    with in_use(postgres.new_database(), *flags) as server, postgres.frozen():
        made = server.client.call_batch("loud", ["x" * 16_000] * 250)
        assert all(result.ok for result in made)
        with http_client(server) as http:
            counted = re.search(
                r"\ntoolcell_history_dropped_total (\d+)", http.get("/metrics").text
            )
        assert 0 < int(counted[1]) < 100
        server.process.terminate()
        assert server.process.wait(40) == 0
        assert sum(map(int, re.findall(r"history dropped (\d+)", server.log))) == 250


def test_a_registry_that_was_removed_is_not_made_again_with_only_a_history(tmp_path):
    flags = (f"--database={tmp_path}/state/registry.db", *QUICK)
    with Server(*flags) as server:
        shutil.rmtree(tmp_path / "state")
        assert server.client.execute("lua", ECHO).ok
        eventually(lambda: FAILING in server.log)
    with Server(*flags) as server:
        assert server.client.list_calls() == []
