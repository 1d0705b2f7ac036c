"""A busy server gives each call the verdict that an idle one would."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time

import pytest
from contained_server import beside_the_tests
from servers import Server, eventually, status_of

from executor_server.cells.clock import CallClock
from toolcell import AsyncClient, Limits

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

SPIN = "def main(x):\n while True: pass"
COMPUTE = "import time\ndef main(x):\n while time.process_time() < x: pass\n return x"
SLEEP = "import time\ndef main(x): time.sleep(x)"
# Its work is done by short processes, whose own counts of their waiting end with them.
PIPELINE = "for n in $(seq 20); do echo $n | cat; done | tail -1"


@pytest.fixture(scope="module", params=["cgroup", "watchdog", "confined", "docker"])
def busy(request):
    kind = request.param
    flags = {"cgroup": [], "watchdog": ["--cgroups=false"]}.get(kind, [f"--backend={kind}"])
    env = request.getfixturevalue("engine").env if kind == "docker" else {}
    prefix = beside_the_tests() if kind == "confined" else ()
    with Server("--prewarm=false", "--allow-tools=*", *flags, env=env, prefix=prefix) as server:
        server.crowd = 12 if kind == "docker" else 60
        yield server


@contextlib.asynccontextmanager
async def beside_spinners(server, count=12):
    async with AsyncClient(server.address) as client:
        limits = Limits(timeout=300)
        calls = [client.execute("python", SPIN, limits=limits) for _ in range(count)]
        spinners = [asyncio.create_task(call) for call in calls]
        await client.execute("python", COMPUTE, 0.2)
        try:
            yield client
            assert not any(spinner.done() for spinner in spinners)
        finally:
            for spinner in spinners:
                spinner.cancel()


async def test_a_crowd_gets_the_verdicts_of_an_idle_server(busy):
    kinds = [
        ("python", SPIN, None, "timeout"),
        ("python", COMPUTE, 0.1, "ok"),
        ("shell", PIPELINE, None, "ok"),
        ("python", SLEEP, 600, "timeout"),
        ("python", "def main(x): return len(b'x' * x)", 200 << 20, "memory_limit"),
        ("python", COMPUTE, 0.1, "ok"),
    ]
    calls = [kinds[n % len(kinds)] for n in range(busy.crowd)]
    # The equal limits are the defaults' case: a spinning tool reaches both together.
    limits = Limits(timeout=0.6, cpu=0.6, memory="32MiB")
    async with AsyncClient(busy.address) as client:
        results = await asyncio.gather(*(client.execute(*c[:3], limits=limits) for c in calls))
    assert [result.status for result in results] == [call[3] for call in calls]


async def test_a_tool_is_not_charged_for_its_nested_calls_wait(busy):
    busy.client.register_tool("compute", "python", COMPUTE, replace=True)
    source = "def main(x): return call_tool('compute', x)"
    options = {"limits": Limits(timeout=1), "tools": ["compute"]}
    async with beside_spinners(busy) as client:
        calls = [client.execute("python", source, 0.3, **options) for _ in range(4)]
        assert [result.value for result in await asyncio.gather(*calls)] == [0.3] * 4
        slow = await client.execute("python", source, 600, **options)
    assert slow.status == "timeout"


def test_a_nested_call_excuses_only_its_queueing():
    clock = CallClock()
    clock.start()
    clock.report(0, 0, runnable=False)
    with clock.nested() as nested:
        time.sleep(0.1)  # Compiling, say, which an idle server does too.
        assert nested.delay == 0
        with nested.queueing():
            time.sleep(0.1)
    assert clock.elapsed >= 0.1 and clock.delay >= 0.1


async def test_the_services_own_work_is_whole(busy):
    source = "import time\nwhile time.process_time() < 1: pass\n"
    source += 'def main(n: int, unit: str = "m"):\n    """Measures."""'
    tree = {"type": "object", "properties": {"children": {"items": {"$ref": "#"}}}}
    deep = {"children": [{"children": [{"children": [{"children": []}]}]}]}
    async with beside_spinners(busy) as client:
        tool = await client.register_tool("typed", "python", source, limits=Limits(timeout=2))
        await client.register_tool("tree", "python", "def main(x): return x", input_schema=tree)
        assert (await client.call("tree", deep)).value == deep
    assert (tool.description, tool.input_schema["required"]) == ("Measures.", ["n"])


async def test_a_session_that_was_paused_keeps_its_state(busy):
    async with beside_spinners(busy) as client, client.session("python") as session:
        await session.run("import time; total = 0", limits=Limits(timeout=1))
        step = "end = time.process_time() + 0.2\nwhile time.process_time() < end: pass\n"
        step += "total += 1; total"
        results = [await session.run(step, limits=Limits(timeout=1)) for _ in range(3)]
    assert [result.value for result in results] == [1, 2, 3]


def test_other_programs_load_is_not_the_tools_fault():
    core = str(min(os.sched_getaffinity(0)))
    spin = ["taskset", "-c", core, sys.executable, "-c", "for _ in range(2_000_000_000): pass"]
    with Server("--prewarm=false", prefix=["taskset", "-c", core]) as server:
        assert server.client.execute("python", COMPUTE, 0).ok
        others = [subprocess.Popen(spin, start_new_session=True) for _ in range(3)]
        try:
            result = server.client.execute("python", COMPUTE, 0.6, limits=Limits(timeout=1.2))
        finally:
            for other in others:
                other.kill()
                other.wait()
    assert result.ok and result.usage.wall_time > 1.2


async def test_only_a_few_spinning_calls_run_at_a_time():
    def stopped():
        states = []
        for pid in server.processes():
            with contextlib.suppress(OSError):
                states.append(status_of(pid)["State"][0])
        return states.count("T")

    core = str(min(os.sched_getaffinity(0)))
    with Server("--prewarm=false", prefix=["taskset", "-c", core]) as server:
        async with beside_spinners(server, 8):
            assert await asyncio.to_thread(eventually, lambda: stopped() == 6, 60)


async def test_a_supervisor_that_never_reports_cannot_keep_its_call_for_ever():
    with Server("--prewarm=false") as server:
        assert server.client.run("shell", "true").ok
        supervisor = server.processes()[1]
        eventually(lambda: len(server.processes()) == 4)
        await asyncio.sleep(0.5)
        os.kill(supervisor, 19)
        async with AsyncClient(server.address, deadline=40) as client:
            result = await client.run("shell", "true", limits=Limits(timeout=0.1))
    assert (result.status, result.error.type) == ("cancelled", "ServerBusy")
