"""Calls that together want more memory than the server's container has."""

import asyncio
import contextlib
import os
import time

import pytest
import safety
from hosts.claims import within
from servers import Server, eventually

from toolcell import AsyncClient, Limits

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

GROW = """import time
def main(megabytes):
    held = [b"x" * (1 << 20) for _ in range(megabytes)]
    time.sleep(0.3)
    return len(held)"""


@pytest.fixture(params=["--cgroups=true", "--cgroups=false"])
def small_server(request):
    """In a cgroup of 1 GiB, where the kernel must never have to kill anything."""
    if not (own := safety.own_v1_cgroups().get("memory")):
        pytest.skip("it needs a writable cgroup v1")
    group = own / f"small-{os.getpid()}"
    group.mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(1 << 30))
        with Server("--prewarm=false", request.param, prefix=within(group)) as server:
            yield server
            assert server.client.execute("python", GROW, 1).value == 1
    finally:
        for folder, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


async def test_they_wait_or_are_told_that_the_server_was_short(small_server):
    async with AsyncClient(small_server.address) as client:
        limits = Limits(memory="400MiB")
        calls = [client.execute("python", GROW, 300, limits=limits) for _ in range(12)]
        results = await asyncio.gather(*calls)
    verdicts = [result.value or result.error.type for result in results]
    assert set(verdicts) <= {300, "ServerOutOfMemory"} and verdicts.count(300) >= 8, verdicts


def test_one_that_wants_more_than_there_is_is_not_blamed(small_server):
    result = small_server.client.execute("python", GROW, 2000, limits=Limits(memory="4GiB"))
    assert result.status == "cancelled" and "short of memory" in result.error.message


def test_idle_sessions_cannot_fill_it(small_server):
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(small_server.client.session("python")) for _ in range(4)]
        hoard = "held = [b'x' * (1 << 20) for _ in range(300)]; 1"
        verdicts = [(result := each.run(hoard)).value or result.error.type for each in sessions]
    assert verdicts[0] == 1 and set(verdicts) == {1, "ServerOutOfMemory"}


def test_an_idle_named_session_is_saved_before_memory_runs_out(small_server):
    client, store = small_server.client, small_server.folder / "toolcell/sessions"
    named = client.session("python", name="idle")
    named.run("import time; held = b'x' * (100 << 20); time.sleep(0.3)").raise_for_status()
    with client.session("python", limits=Limits(memory="1GiB")) as hog:
        hog.run("held = [b'x' * (200 << 20)]").raise_for_status()
        while not store.exists():  # The save has not begun.
            hog.run("held.append(b'x' * (20 << 20))").raise_for_status()
            time.sleep(0.4)
        eventually(lambda: not client.list_sessions()[0].live, 60)
    assert named.run("len(held)").value == 100 << 20


async def test_a_large_call_that_sleeps_keeps_no_other_waiting(small_server):
    source = "import os\ndef main(x): held = b'x' * (250 << 20); os.system('sleep 7120')"
    async with AsyncClient(small_server.address, deadline=60) as client:
        sleeper = asyncio.create_task(client.execute("python", source, limits=Limits(timeout=99)))
        await asyncio.to_thread(eventually, lambda: small_server.running("sleep 7120"))
        assert (await client.execute("python", GROW, 100)).value == 100 and not sleeper.done()
        sleeper.cancel()
