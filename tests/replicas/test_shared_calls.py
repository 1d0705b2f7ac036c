"""Background calls across servers that share a database."""

import contextlib
import os
import signal

import pytest
from held_calls import REPORT, Held, register_hold
from servers import Server, eventually

from toolcell import Client, UnavailableError

pytestmark = pytest.mark.full


@contextlib.contextmanager
def replicas(database, count=2):
    flags = ["--prewarm=false", "--drain-delay=0", "--drain=1", f"--database={database}"]
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(Server(*flags))
        register_hold(first.client)
        yield first, *(stack.enter_context(Server(*flags)) for _ in range(count - 1))


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_any_server_gives_a_result_or_cancels(kind, request, tmp_path):
    is_file = kind == "sqlite"
    url = tmp_path / "db" if is_file else request.getfixturevalue("postgres").new_database()
    with replicas(url) as (one, other):
        done, stopped = Held(one).begun(), Held(one).begun()
        assert other.client.wait(done.id, 0.3).status == "running"
        assert other.client.get_call(done.id).status == "running"
        other.client.cancel(stopped.id)
        result = other.client.wait(stopped.id)
        assert (result.error.type, result.stdout) == ("Cancelled", "begun\n")
        done.release()
        assert other.client.wait(done.id).files == REPORT
        assert other.client.wait(done.id) == one.client.wait(done.id)


def test_workers_share_their_results_and_their_half_of_the_cells():
    flags = ["--prewarm=false", "--workers=2", "--cells=2", "--listen=127.0.0.1:0", "--drain=1"]
    with Server(*flags) as server, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Client(server.address)) for _ in range(6)]
        register_hold(server.client)
        first = Held(server).begun()
        rest = [Held(server, client) for client in clients]
        assert server.client.run("sh", "true").ok
        assert not any(each.processes for each in rest)
        for each in rest:
            clients[0].cancel(each.id)
        first.release()
        assert all(client.wait(first.id).value == first.mark for client in clients)


def test_the_call_of_a_dead_server_is_lost_for_good(postgres):
    with replicas(postgres.new_database(), 3) as (killed, stalled, other):
        calls = [Held(killed).begun(), Held(stalled).begun()]
        os.kill(killed.pid, signal.SIGKILL)
        os.kill(stalled.pid, signal.SIGSTOP)
        try:
            calls[1].release()  # It ends well, but its server cannot say so in time.
            answers = [other.client.wait(each.id, 100) for each in calls]
        finally:
            os.kill(stalled.pid, signal.SIGCONT)
        assert {(each.status, each.error.type) for each in answers} == {("cancelled", "ServerLost")}
        eventually(lambda: calls[1].id in stalled.log)
        for server in (stalled, other):
            assert [server.client.wait(each.id) for each in calls] == answers
            failures = server.client.list_calls(failed=True)
            assert [each.error.type for each in failures] == ["ServerLost"] * 2
            assert server.client.get_call(calls[0].id).error.type == "ServerLost"
            assert not server.running(f"sleep {calls[0].mark}")


def test_a_result_outlasts_an_outage_that_is_longer_than_its_lease(postgres):
    with replicas(postgres.new_database()) as (one, other):
        ending, lasting = Held(one).begun(), Held(one).begun()
        assert other.client.wait(ending.id, 0.3).status == "running"
        postgres.stop()
        try:
            with pytest.raises(UnavailableError, match="registry"):
                Held(one)
            ending.release()
            eventually(lambda: "cannot store the result" in one.log)
            assert one.client.wait(ending.id, 11).status == "running"
            assert one.client.run("sh", "true").ok
            os.kill(one.pid, signal.SIGSTOP)  # So that the other is first to see the old leases.
        finally:
            postgres.start()
        try:
            assert other.client.wait(ending.id, 2).status == "running"
        finally:
            os.kill(one.pid, signal.SIGCONT)
        assert other.client.wait(ending.id).files == REPORT
        lasting.release()
        assert other.client.wait(lasting.id).ok
