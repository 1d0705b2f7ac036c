import asyncio
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import Server, command_line, descendants, eventually

from toolcell import AsyncClient, Client, DeadlineExceededError, Limits, ResourceExhaustedError

ECHO = "def main(x): return x"


def cells(server):
    """bubblewrap's own process for each."""
    return Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()


def gather(server, calls):
    async def run():
        async with AsyncClient(server.address) as client:
            return await asyncio.gather(*(call(client) for call in calls), return_exceptions=True)

    return asyncio.run(run())


def test_a_call_finds_its_interpreter_running():
    with Server() as server:
        warm = {
            Path(f"/proc/{pid}/stat").read_text().split()[21] for pid in descendants(server.pid)
        }
        source = (
            "import os\ndef main(x): return open(f'/proc/{os.getppid()}/stat').read().split()[21]"
        )
        assert server.client.execute("python", source).value in warm


async def overfill(server):
    """Makes 40 calls, and lets the four that fit finish only once the others are answered."""
    async with AsyncClient(server.address) as client:
        source = "sleep 7012; cat"
        calls = [asyncio.create_task(client.execute("shell", source, n)) for n in range(40)]
        while (answered := sum(call.done() for call in calls)) < 40:
            for pid in server.running("sleep 7012") if answered >= 36 else ():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, 9)
            await asyncio.sleep(0.05)
        return await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.full
def test_the_excess_is_refused_and_nothing_leaks():
    with Server("--cells=2", "--queue=2", "--prewarm=false") as server:
        asyncio.run(overfill(server))
        descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))
        outcomes = asyncio.run(overfill(server))
        refused = [each for each in outcomes if isinstance(each, ResourceExhaustedError)]
        assert len(refused) == 36 and "queue" in str(refused[0])
        assert all(each.value == n for n, each in enumerate(outcomes) if each not in refused)
        assert len(cells(server)) == 2
        # The errors that are held here keep their client's connection open.
        eventually(lambda: len(os.listdir(f"/proc/{server.pid}/fd")) <= descriptors + 1)


@pytest.mark.full
def test_time_in_the_queue_is_not_charged():
    with Server("--cells=1", "--prewarm=false") as server:
        results = gather(
            server, [lambda c: c.run("shell", "sleep 1", limits=Limits(timeout=2.5))] * 4
        )
        assert all(result.ok for result in results)
        assert max(result.usage.queue_time for result in results) > 2.5


def test_one_kind_of_call_cannot_starve_another():
    with Server("--cells=2", "--prewarm=false") as server, ThreadPoolExecutor(8) as threads:
        done = []

        def flood():
            while not done:
                server.client.run("shell", "sleep 0.05").raise_for_status()

        floods = [threads.submit(flood) for _ in range(8)]
        try:
            eventually(lambda: server.running("sleep 0.05"))
            with Client(server.address, deadline=60) as client:
                assert client.execute("python", ECHO, 1).value == 1
        finally:
            done.append(True)
        assert [each.exception() for each in floods] == [None] * 8


@pytest.mark.full
def test_many_kinds_of_call_share_a_small_pool():
    with Server("--cells=3", "--prewarm=false") as server:
        calls = [
            lambda c, n=n: c.execute("python", ECHO, n, limits=Limits(processes=10 + n % 7))
            for n in range(50)
        ]
        assert [result.value for result in gather(server, calls)] == list(range(50))


def test_idle_cells_are_evicted():
    with Server("--idle=0.3", "--prewarm=false") as server:
        assert server.client.execute("python", ECHO).ok
        eventually(lambda: not cells(server))


def test_a_deadline_kills_the_tool(server):
    with Client(server.address, deadline=2) as client, ThreadPoolExecutor() as threads:
        call = threads.submit(client.run, "shell", "sleep 7002")
        eventually(lambda: server.running("sleep 7002"))
        with pytest.raises(DeadlineExceededError):
            call.result()
    eventually(lambda: not server.running("sleep 7002"))


def test_cancelling_kills_the_tool(server):
    async def run():
        async with AsyncClient(server.address) as client:
            call = asyncio.create_task(client.run("shell", "sleep 7003"))
            await asyncio.to_thread(eventually, lambda: server.running("sleep 7003"))
            call.cancel()
            await asyncio.to_thread(eventually, lambda: not server.running("sleep 7003"))
            return await client.execute("shell", "cat", 1)

    assert asyncio.run(run()).value == 1


@pytest.mark.parametrize("victim", ["supervisor", "launcher"])
def test_a_cell_that_dies_is_a_crash_and_is_replaced(victim):
    with Server("--prewarm=false") as server, ThreadPoolExecutor() as threads:
        call = threads.submit(server.client.run, "shell", "sleep 7004")
        eventually(lambda: server.running("sleep 7004"))
        victims = [
            pid for pid in descendants(server.pid) if f"cellkit.{victim}" in command_line(pid)
        ]
        os.kill(victims[-1], 9)
        assert (call.result().status, call.result().error.type) == ("crashed", "CellDied")
        assert server.client.execute("shell", "cat", 1).value == 1


def test_the_server_stays_small_under_a_log_flood(server):
    def resident():
        return int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) * 4096

    before = resident()
    assert server.client.run("shell", "yes | head -c 300M").ok
    assert resident() - before < 30 << 20


def test_a_cell_whose_bubblewrap_is_killed_ends():
    with Server("--prewarm=false") as server:
        assert server.client.run("shell", "true").ok
        outermost, supervisor, *_ = descendants(server.pid)
        os.kill(outermost, 9)
        eventually(lambda: not command_line(supervisor) and not descendants(server.pid))
        assert server.client.run("shell", "true").ok


def test_a_cell_whose_waiting_child_is_killed_is_replaced():
    with Server("--prewarm=false") as server:
        server.client.run("shell", "true")
        launchers = lambda: [
            p for p in descendants(server.pid) if "cellkit.launcher" in command_line(p)
        ]
        eventually(lambda: len(launchers()) == 2)
        os.kill(launchers()[1], 9)
        eventually(lambda: not launchers())
        assert server.client.run("shell", "true").ok


@pytest.mark.full
def test_a_deleted_tool_keeps_no_cell():
    with Server("--idle=0.3") as server:
        server.client.register_tool(
            "t", "lua", "function main() end", limits=Limits(scratch="3MiB")
        )
        own = lambda: [p for p in cells(server) if f"--size {3 << 20} " in command_line(p)]
        eventually(own)
        server.client.delete_tool("t")
        eventually(lambda: not own())


def test_starts_that_nobody_waits_for_make_room(tmp_path):
    (tmp_path / "runtime.toml").write_text(
        'name = "slow"\nextensions = [".x"]\nharness = ["sleep", "999"]'
    )
    with Server("--cells=1", "--prewarm=false", f"--runtimes={tmp_path}") as server:
        with Client(server.address, deadline=1) as client, pytest.raises(DeadlineExceededError):
            client.run("slow", "")
        with Client(server.address, deadline=60) as client:
            assert client.run("shell", "true").ok
