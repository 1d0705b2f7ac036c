"""Replicas that share a real Postgres. Each is called directly; test_balancer.py adds HAProxy."""

import contextlib
import sqlite3
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
import sqlalchemy as sql
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from databases import Postgres
from servers import ROOT, Server, eventually, run_command

from executor_server.registry.store import Store
from executor_server.registry.tables import SCHEMA
from toolcell import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    ToolcellError,
    UnavailableError,
)

FORMAT_1 = (ROOT / "tests/server/registry_format_1.sql").read_text()
pytestmark = pytest.mark.full

QUICK = ("--prewarm=false", "--drain-delay=0", "--allow-runtimes")
PERL = 'name = "perl"\nextensions = [".pl"]\ncommand = ["perl", "{source}"]\n'


@contextlib.contextmanager
def two_replicas(database):
    """They start at the same time."""
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as threads:
        start = lambda _: stack.enter_context(Server(f"--database={database}", *QUICK))
        yield list(threads.map(start, range(2)))


@pytest.fixture(scope="module")
def replicas(postgres):
    url = postgres.new_database()
    with two_replicas(url) as servers:
        yield *(server.client for server in servers), url


def names(client):
    return [tool.name for tool in client.list_tools()]


def query(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def in_format_1(postgres):
    url = postgres.new_database()
    query(url, FORMAT_1.replace("BLOB", "BYTEA").replace("X'", "'\\x"))
    return url


def dump(url):
    columns = "SELECT table_name, column_name FROM information_schema.columns"
    tables = [f"SELECT * FROM {table}" for table in ("toolcell_format", "tools", "runtimes")]
    return [query(url, each) for each in (f"{columns} WHERE table_schema = 'public'", *tables)]


def test_changes_of_tools_reach_the_other_replica(replicas):
    one, other, _ = replicas
    one.register_tool("shared", "shell", "cat data", files={"data": "1"})
    eventually(lambda: "shared" in names(other))
    assert other.get_tool("shared") == one.get_tool("shared")
    assert other.call("shared").value == 1
    other.register_tool("shared", "shell", "echo 2", replace=True)
    eventually(lambda: one.call("shared").value == 2)
    one.delete_tool("shared")
    eventually(lambda: "shared" not in names(other))
    with pytest.raises(NotFoundError):
        other.call("shared")


def test_changes_of_runtimes_reach_the_other_replica_and_its_tools(replicas):
    one, other, _ = replicas
    one.register_runtime({"runtime.toml": PERL})
    other.register_tool("in-perl", "perl", "print 1")
    assert one.call("in-perl").value == other.call("in-perl").value == 1
    one.register_runtime({"runtime.toml": PERL.replace('"{source}"', '"-eprint 2"')}, replace=True)
    eventually(lambda: other.call("in-perl").value == 2)
    one.delete_runtime("perl")
    eventually(lambda: "in-perl" not in names(other))
    with pytest.raises(FailedPreconditionError, match="no runtime"):
        other.call("in-perl")


def test_a_caller_may_change_replica_at_every_step_without_waiting(replicas):
    one, other, _ = replicas
    for number in range(5):
        one.register_tool("hopping", "shell", f"echo {number}")
        assert other.call("hopping").value == number
        other.delete_tool("hopping")
    one.register_tool("hopping", "shell", "echo")
    other.delete_tool("hopping")


def test_of_two_who_take_a_name_together_one_wins(replicas):
    clients = replicas[:2]
    manifest = 'name = "raced"\nextensions = [".raced"]\ncommand = ["sh", "{source}"]\n'
    for register in (
        lambda n: clients[n].register_tool("raced", "shell", f"echo {n}"),
        lambda n: clients[n].register_runtime({"runtime.toml": manifest}),
    ):
        with ThreadPoolExecutor() as threads:
            errors = [each.exception() for each in [threads.submit(register, n) for n in (0, 1)]]
        assert {type(error) for error in errors} == {type(None), AlreadyExistsError}
    assert clients[0].call("raced").value == clients[1].call("raced").value


def test_calls_need_no_query(replicas):
    one, _, url = replicas
    one.register_tool("known", "shell", "echo 1")
    with psycopg.connect(url) as connection:
        connection.execute("LOCK toolcell_format, tools, runtimes")
        assert [one.call("known").value for _ in range(10)] == [1] * 10


def test_a_restored_backup_reaches_the_replicas(replicas):
    one, other, url = replicas
    one.register_tool("restored", "shell", "echo 1")
    query(url, "CREATE TABLE old_tools AS TABLE tools; CREATE TABLE old AS TABLE toolcell_format")
    one.register_tool("restored", "shell", "echo 2", replace=True)
    eventually(lambda: other.call("restored").value == 2)
    query(
        url,
        "DELETE FROM toolcell_format; INSERT INTO toolcell_format TABLE old;"
        "DELETE FROM tools; INSERT INTO tools TABLE old_tools",
    )
    eventually(lambda: one.call("restored").value == other.call("restored").value == 1)


def test_two_servers_on_one_file_follow_each_other(tmp_path):
    with two_replicas(tmp_path / "registry.db") as (one, other):
        one.client.register_tool("shared", "shell", "echo 1")
        eventually(lambda: names(other.client) == ["shared"])


@contextlib.contextmanager
def stopped(postgres):
    postgres.stop()
    yield
    postgres.start()


@pytest.mark.parametrize("outage", [stopped, Postgres.frozen])
def test_without_postgres_known_tools_work_and_changes_are_refused(outage):
    with Postgres() as postgres:
        url = postgres.new_database()
        with two_replicas(f"{url}&password=hunter2") as (one, other):
            one.client.register_tool("known", "shell", "echo 1")
            assert other.client.call("known").ok
            with outage(postgres), ThreadPoolExecutor() as threads:
                changes = [
                    threads.submit(one.client.register_tool, "new", "shell", "echo"),
                    threads.submit(one.client.delete_tool, "known"),
                    threads.submit(other.client.register_runtime, {"runtime.toml": PERL}),
                ]
                assert one.client.call("known").value == other.client.call("known").value == 1
                with pytest.raises(NotFoundError):
                    other.client.call("unknown")
                for change in changes:
                    with pytest.raises(UnavailableError, match=r"the registry .* Nothing was") as e:
                        change.result()
                    assert "hunter2" not in str(e.value)
                assert names(one.client) == ["known"]
            eventually(lambda: "the registry is back" in one.log)
            one.client.register_tool("later", "shell", "echo")
            eventually(lambda: names(other.client) == ["known", "later"])
            assert one.log.count("none can be changed") == 1 and "hunter2" not in one.log


def test_a_replica_stops_while_postgres_is_silent():
    with (
        Postgres() as postgres,
        Server(f"--database={postgres.new_database()}", *QUICK) as server,
        postgres.frozen(),
    ):
        with pytest.raises(NotFoundError):
            server.client.call("unknown")
        server.process.terminate()
        assert server.process.wait(60) == 0 and "Traceback" not in server.log


@pytest.mark.parametrize(
    ("make", "tools"), [(Postgres.new_database, []), (in_format_1, ["greet"])], ids=["new", "old"]
)
def test_many_may_create_or_migrate_a_database_together(postgres, make, tools):
    url, together = make(postgres), threading.Barrier(8)

    def open_store(_):
        together.wait()
        with contextlib.closing(Store(url)) as store:
            return [change.name for change in store.changes()]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(open_store, range(8))) == [tools] * 8
    assert len(query(url, "TABLE toolcell_format")) == 1


def test_migrations_lead_to_the_current_tables(postgres, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as file:
        file.executescript(FORMAT_1)
    for url in (f"sqlite:///{tmp_path}/db", in_format_1(postgres)):
        Store(url).close()
        engine = sql.create_engine(url.replace("ql:", "ql+psycopg:"), poolclass=sql.NullPool)
        with engine.connect() as connection:
            assert compare_metadata(MigrationContext.configure(connection), SCHEMA) == []


def test_a_migration_that_fails_changes_nothing(postgres):
    url = in_format_1(postgres)
    query(url, "ALTER TABLE runtimes ADD stamp int")  # The last thing that its first step adds.
    before = dump(url)
    with pytest.raises(UnavailableError, match="already exists"):
        Store(url)
    assert dump(url) == before


def serve(database):
    outcome = run_command("serve", f"--database={database}", "--listen=127.0.0.1:0")
    assert outcome.returncode == 2 and "Traceback" not in outcome.stderr
    return outcome.stderr


def test_a_later_format_is_refused_and_unchanged(postgres):
    url = postgres.new_database()
    # The history has a format of its own, and would add its tables.
    with Server(f"--database={url}", "--history=false", *QUICK) as server:
        server.client.register_tool("known", "shell", "echo 1")
        query(
            url, "UPDATE toolcell_format SET version = 99; ALTER TABLE toolcell_format DROP stamp"
        )
        before = dump(url)
        with pytest.raises(UnavailableError, match="has format 99"):
            server.client.delete_tool("known")
        assert server.client.call("known").ok
    assert "has format 99" in serve(url)
    assert dump(url) == before


def test_a_database_may_hold_other_tables_but_not_one_named_as_ours(postgres):
    roomy, taken = postgres.new_database(), postgres.new_database()
    query(roomy, "CREATE TABLE customers ()")
    query(taken, "CREATE TABLE tools ()")
    Store(roomy).close()
    assert "other program's database" in serve(taken)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://toolcell:hunter2@/absent?{place}", '"absent" does not exist'),
        ("postgres://nobody:hunter2@/postgres?{place}", '"nobody" does not exist'),
        ("postgresql+psycopg:///absent?{place}&user=toolcell&password=hunter2", "does not exist"),
        ("postgresql://toolcell:x@hunter2@/db?{place}", "malformed"),
        ("postgresql://toolcell:1/hunter2@/db?{place}", "malformed"),
        ("postgresql://toolcell:hunter2%zz@/db?{place}", "malformed"),
        ("postgresql://toolcell:hunter2/db", "malformed"),
        ("postgresql:///db?{place}&password=x&hunter2", "malformed"),
        ("postgresql:/toolcell:hunter2@host/db", "must be a path"),
        ("host=db password=hunter2", "must be a path"),
        ("sqlite://hunter2", "must be a path"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres, url, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ToolcellError, match=cause) as caught:
        Store(url.format(place=f"host={postgres.folder}&port=5432"))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value, limit=0))
    assert not list(tmp_path.iterdir())


def test_a_server_does_not_start_without_its_database(tmp_path):
    message = serve(f"postgresql://toolcell:hunter2@/db?host={tmp_path}")
    assert "cannot use the registry" in message and "hunter2" not in message


def test_a_current_sqlite_registry_loads_neither_alembic_nor_psycopg(tmp_path):
    with Server(
        f"--database={tmp_path}/db", *QUICK, env={"PYTHONPROFILEIMPORTTIME": "1"}
    ) as server:
        assert "sqlalchemy" in server.log
        assert "alembic" not in server.log and "psycopg" not in server.log
