"""How many calls run at once, in which cells, and at whose cost."""

import asyncio
import contextlib
import os

import pytest
from servers import CELL, Server, command_line, eventually
from tenants import guarded

from executor_server.config import host_resources
from toolcell import AsyncClient, Client, DeadlineExceededError, Limits, UnavailableError

SLOW_COMPILER = """name = "slow"\nextensions = [".slow"]\ncommand = ["true"]
compile = ["sleep", "7101"]"""


async def until(condition):
    return await asyncio.to_thread(eventually, condition, 90)


@pytest.mark.full
@pytest.mark.parametrize("as_batch", [False, True])
async def test_calls_that_only_wait_all_run_at_once(as_batch):
    with Server("--prewarm=false") as server:
        async with AsyncClient(server.address) as client:
            sources, limits = ["exec sleep 7100"] * 60, Limits(timeout=300)
            if as_batch:
                running = asyncio.gather(client.run_batch("shell", sources, limits=limits))
            else:
                running = asyncio.gather(*(client.run("shell", s, limits=limits) for s in sources))
            assert await until(lambda: len(server.running("sleep 7100")) == 60)
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running


def test_a_cell_takes_each_calls_own_limits(start_server):
    source = f"""import os, time
def main(megabytes):
    held, started = b"x" * (megabytes << 20), 0
    time.sleep(0.2)
    try:
        while started < 30:
            os.fork() or time.sleep(60)
            started += 1
    except BlockingIOError:
        pass
    return {CELL}, started"""
    with start_server("--cells=1") as server:
        call = lambda size, **limits: server.client.execute(
            "python", source, size, limits=Limits(**limits)
        )
        first, second = call(1, memory="64MiB", processes=4), call(100, processes=9)
        assert (first.value[1], second.value[1]) == (3, 8)
        assert (first.value[0] == second.value[0]) == (start_server.backend != "docker")
        assert call(100, memory="64MiB").status == "memory_limit"


async def test_tenants_with_slow_calls_leave_room_for_another(tmp_path):
    with guarded(tmp_path, "--cells=6", tokens={"a": {}, "b": {}, "c": {}}) as server:
        a, b, c = (client._async_copy() for client in server.clients.values())
        slow = [asyncio.create_task(each.run("shell", "sleep 7102")) for each in (a, b) * 6]
        await until(lambda: len(server.running("sleep 7102")) >= 4)
        assert (await c.run("shell", "true")).ok and not any(task.done() for task in slow)
        for client in (a, b, c):
            await client.close()
        await asyncio.gather(*slow, return_exceptions=True)


def test_a_compilation_ends_with_its_last_caller():
    with Server("--prewarm=false", "--allow-runtimes") as server:
        server.client.register_runtime({"runtime.toml": SLOW_COMPILER})
        with Client(server.address, deadline=0.5) as hasty:
            for n in range(3):
                with pytest.raises(DeadlineExceededError):
                    hasty.run("slow", str(n))
        eventually(lambda: not server.running("sleep 7101"))


async def test_a_tool_whose_inspection_is_cut_off_is_not_stored():
    source = "import subprocess; subprocess.run(['sleep', '7103'])\ndef main(n: int): pass"
    with Server("--prewarm=false") as server:
        registering = asyncio.create_task(
            asyncio.to_thread(server.client.register_tool, "typed", "python", source)
        )
        await until(lambda: server.running("sleep 7103"))
        cell = next(pid for pid in server.processes() if "bwrap" in command_line(pid))
        os.kill(cell, 9)
        with pytest.raises(UnavailableError, match="could not finish inspecting"):
            await registering
        assert not server.client.list_tools()


@pytest.mark.parametrize("version", [1, 2])
def test_the_defaults_follow_a_containers_limits(monkeypatch, tmp_path, version):
    files = {"cpu.max": "50000 100000", "memory.max": 1 << 30, "memory.current": 600 << 20}
    stat = f"inactive_file {100 << 20}\nactive_file 0"
    if version == 1:
        files = {"cpu.cfs_quota_us": 50_000, "cpu.cfs_period_us": 100_000}
        files |= {"memory.limit_in_bytes": 1 << 30, "memory.usage_in_bytes": 600 << 20}
        stat = (
            f"inactive_file 7\nactive_file 7\ntotal_inactive_file {100 << 20}\ntotal_active_file 0"
        )
    own = tmp_path / "server"  # The limits are those of the group above the server's.
    own.mkdir()
    files |= {"memory.stat": stat, "cgroup.procs": "", "server/cgroup.procs": ""}
    for name, text in (
        files | {"server/memory.max": "max", "server/cpu.max": "max 100000"}
    ).items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(host_resources, "own_cgroups", lambda: {"": own})
    assert (host_resources.count_cores(), host_resources.default_cells()) == (1, 64)
    assert host_resources.HostMemory().available() == 524 << 20
    (tmp_path / "pids.max").write_text("200")
    assert host_resources.default_cells() == 25
