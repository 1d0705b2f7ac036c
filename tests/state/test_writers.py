"""Several processes, and processes that are killed."""

import contextlib
import random
import subprocess
import sys
import time

import pytest

from toolcell.stores import Mirror, Store
from toolcell.threads import Threads

pytestmark = pytest.mark.full

PRELUDE = """
import asyncio, itertools, sys
from toolcell.stores import Mirror, Store
name, *urls = sys.argv[1:]
stores = [Store(url, timeout=60) for url in urls]
store = Mirror(*stores) if urls[1:] else stores[0]
"""
RACER = """
from toolcell import Agent, Executor, ScriptedModel
from toolcell.threads import Threads
executor = Executor().with_interceptors(Threads(store))
async def main():
    print("ready", flush=True)
    sys.stdin.read()
    for n in range(10):
        agent = Agent("helper", ScriptedModel(f"{name} is told {n}"))
        await executor.run(agent, f"{name} asks {n}", thread="t")
        await store.update("n", "count", lambda count: (count or 0) + 1)
asyncio.run(main())
"""
ENDLESS = """
async def main():
    for n in itertools.count(await store.length("n", "list") // 2):
        await store.save("n", "whole", [f"{n} " * 10_000] * 5, text=f"w{n}")
        await store.append("n", "list", [n, "x" * 20_000], [n, "y" * 20_000])
        print(n, flush=True)
asyncio.run(main())
"""


@contextlib.contextmanager
def writer(program, *arguments):
    command = [sys.executable, "-c", PRELUDE + program, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.kill()


async def conversation(store):
    return [each.content for each in await Threads(store).collection("helper", thread="t").all()]


async def race(*urls):
    """The store is new, so they also race to make its tables."""
    with contextlib.ExitStack() as stack:
        writers = [stack.enter_context(writer(RACER, name, *urls)) for name in range(8)]
        assert [process.stdout.readline() for process in writers] == [b"ready\n"] * 8
        for process in writers:
            process.stdin.close()
        assert [process.wait() for process in writers] == [0] * 8
    store = Mirror(*urls)
    items = await conversation(store)
    for name in range(8):
        own = [item for item in items if item.startswith(f"{name} asks")]
        assert own == [f"{name} asks {n}" for n in range(10)]
    assert items[1::2] == [item.replace("asks", "is told") for item in items[::2]]
    assert await store.load("n", "count") == 80
    assert (await Threads(store).usage("agent"))["helper"].requests == 80
    return items


async def test_eight_processes_lose_nothing(url):
    await race(url)


async def test_eight_processes_lose_nothing_in_a_mirror(new_url):
    urls = new_url("redis"), new_url("files")
    items = await race(*urls)
    assert [await conversation(url) for url in urls] == [items, items]


async def test_a_killed_writer_leaves_the_old_or_the_new(url):
    store, moments = Store(url), random.Random(0)
    for _ in range(5):
        with writer(ENDLESS, "killed", url) as process:
            confirmed = process.stdout.readline()
            time.sleep(moments.uniform(0, 0.03))
            process.kill()
            last = int((confirmed + process.stdout.read()).split()[-1])
        whole = await store.load("n", "whole")
        n = int(whole[0].split()[0])
        assert n in (last, last + 1)
        assert whole == [f"{n} " * 10_000] * 5
        assert [entry.key for entry in await store.search("n", f"w{n}")] == ["whole"]
        items = await store.load("n", "list")
        assert len(items) in (2 * last + 2, 2 * last + 4)
        assert items == [[i // 2, "xy"[i % 2] * 20_000] for i in range(len(items))]


def test_a_forked_child_and_its_parent_both_go_on(url):
    program = """
import os
async def write():
    for n in range(20):
        await store.append("n", "list", n)
asyncio.run(write())
child = os.fork()
asyncio.run(write())
if child:
    print(os.wait()[1], asyncio.run(store.length("n", "list")))
"""
    with writer(program, "parent", url) as process:
        assert process.stdout.read() == b"0 60\n"
