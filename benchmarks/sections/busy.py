"""A server under each kind of load, on its default settings."""

import asyncio
import contextlib
import dataclasses
import http.client
import re
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import processes
from findings import CannotRunError, Findings, Gap, Table, Target, Value, at_least, at_most
from launch import Server
from plan import Plan

from executor_server.access import token_file
from toolcell import AsyncClient, Limits, Result, UnauthenticatedError

from .containers import serve_on

MIB = 1 << 20
ECHO = "def main(x): return x"
SLEEP = "import time\ndef main(x): time.sleep(x); return x"
SPIN = "def main(x):\n while True: pass"
COMPUTE = "import time\ndef main(x):\n while time.process_time() < x: pass\n return x"
SIZE = "import os\ndef main(x): return os.path.getsize('data')"

_HOSTS = {
    "cgroup": ("native",),
    "watchdog": ("native", "--cgroups=false"),
    "confined": ("confined",),
}
_PATIENCE_SECONDS = 20
_TENANTS = ("first", "second", "third")


@dataclasses.dataclass
class Load:
    plan: Plan
    server: Server
    clients: list[AsyncClient]  # One for each tenant.
    token: str | None  # The first tenant's.

    @property
    def client(self) -> AsyncClient:
        return self.clients[0]


Measure = Callable[[Load], AsyncIterator[Target]]


def busy(plan: Plan) -> Findings:
    """spinning, sleeping, large and unwelcome calls, with and without a cgroup"""
    by_host: dict[str, list[Target]] = {}
    for host in list(_HOSTS)[: plan.size(len(_HOSTS), 1)]:
        try:
            by_host[host] = _measure_host(plan, *_HOSTS[host])
        except CannotRunError as error:
            yield Gap(f"the loads on `{host}`", str(error))
    rows: list[list[Value]] = []
    for targets in zip(*by_host.values(), strict=True):
        first = targets[0]
        bound = f"{'at most' if first.ceiling else 'at least'} {first.bound:g}{first.unit}"
        rows.append([first.measure, *(each.figure for each in targets), bound])
    note = "The first two columns are the `native` back end. The loads are described in the method."
    yield Table("Under load", ["measure", *by_host, "target"], rows, note)
    for host, targets in by_host.items():
        yield from (dataclasses.replace(t, measure=f"{t.measure} ({host})") for t in targets)


def _measure_host(plan: Plan, backend: str, *flags: str) -> list[Target]:
    with serve_on(backend, plan, *flags) as server:
        alone = (_verdicts, _many_limits, _sleepers, _waiting_calls)
        targets = asyncio.run(_measure(plan, server, [None], alone))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokens.toml")
        tokens = [token_file.add(path, n, tenant=n, scopes=token_file.SCOPES) for n in _TENANTS]
        with serve_on(backend, plan, *flags, f"--tokens={path}", "--http=127.0.0.1:0") as server:
            shared = (_strangers, _large_files, _neighbours)
            return targets + asyncio.run(_measure(plan, server, [*tokens, "wrong"], shared))


async def _measure(
    plan: Plan, server: Server, tokens: list[str | None], measures: tuple[Measure, ...]
) -> list[Target]:
    server.settle()
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(AsyncClient(server.address, token=token))
            for token in tokens
        ]
        load = Load(plan, server, clients, tokens[0])
        return [target for measure in measures async for target in measure(load)]


async def _verdicts(load: Load) -> AsyncIterator[Target]:
    count, timeout = load.plan.size((100, 1.2), (5, 0.3))
    limits, spins = Limits(timeout=timeout), [n % 5 == 0 for n in range(count)]
    calls = [
        load.client.execute("python", SPIN if spin else COMPUTE, timeout / 6, limits=limits)
        for spin in spins
    ]
    statuses = [result.status for result in await asyncio.gather(*calls)]
    wrong = sum(s != ("timeout" if spin else "ok") for s, spin in zip(statuses, spins, strict=True))
    yield at_most(0, "wrong verdicts among 100 calls at once", wrong, "")


async def _waiting_calls(load: Load) -> AsyncIterator[Target]:
    count, seconds = load.plan.size((200, 2.0), (4, 0.1))

    def calls(number: int, preload: str) -> Awaitable[list[Result]]:
        execute = load.client.execute
        return asyncio.gather(
            *(execute("python", SLEEP, seconds, preload=[preload]) for _ in range(number))
        )

    def batch(number: int, preload: str) -> Awaitable[list[Result]]:
        return load.client.execute_batch("python", SLEEP, [seconds] * number, preload=[preload])

    # Each has a preload of its own, so that neither finds the other's cells.
    for name, send, preload in (("200 calls", calls, "time"), ("a batch of 200", batch, "os")):
        cold = await _seconds(send(count, preload))
        load.server.settle(30)
        warm, one = [await _seconds(send(number, preload)) for number in (count, 1)]
        yield at_most(4, f"{name} that wait 2 s / one, from cold", cold / one)
        yield at_most(1.5, f"{name} that wait 2 s / one, warm", warm / one)
        load.server.settle()


async def _sleepers(load: Load) -> AsyncIterator[Target]:
    count, seconds = load.plan.size((30, 4.0), (2, 0.2))
    async with _running(load, [load.client.execute("python", SLEEP, 25) for _ in range(count)]):
        pids = processes.tree(load.server.pid)
        before = processes.precise_cpu_seconds(pids)
        await asyncio.sleep(seconds)
        used = processes.precise_cpu_seconds(pids) - before
    yield at_most(0.1, "cores used by 30 sleeping calls", used / seconds, "")


async def _many_limits(load: Load) -> AsyncIterator[Target]:
    names = [f"limited{n}" for n in range(load.plan.size(300, 3))]
    for n, name in enumerate(names):
        limits = Limits(memory=(100 + n) * MIB, processes=20 + n % 40, timeout=10 + n / 100)
        await load.client.register_tool(name, "python", ECHO, limits=limits)

    async def in_turn(tools: list[str]) -> list[Result]:
        return [await load.client.call(name, 1) for name in tools]

    rounds = [await _seconds(in_turn(each)) for each in 3 * [names[:1] * len(names), names]]
    ratio = sum(rounds[0::2]) / sum(rounds[1::2])
    yield at_least(0.5, "throughput of 300 tools with different limits / of one", ratio)


async def _neighbours(load: Load) -> AsyncIterator[Target]:
    first, second, third = load.clients[:3]
    spinning, slow, samples = load.plan.size((24, 300, 60), (2, 2, 3))

    async def median() -> float:
        times = []
        for _ in range(samples):
            await asyncio.sleep(0.02)
            times.append(await _seconds(asyncio.gather(third.execute("python", ECHO, 1))))
        return statistics.median(times)

    idle = await median()
    async with _running(load, [first.execute("python", SPIN) for _ in range(spinning)]):
        yield at_most(10, "a trivial call beside 24 spinning / idle", await median() / idle)
    limits = Limits(timeout=300)
    filling = [c.execute("python", SLEEP, 290, limits=limits) for c in (first, second) * slow]
    async with _running(load, filling):
        yield at_most(10, "a trivial call beside two full tenants / idle", await median() / idle)


async def _large_files(load: Load) -> AsyncIterator[Target]:
    count, size, rest = load.plan.size((24, 40 * MIB, 15), (2, MIB, 0))
    files, own = {"data": bytes(size)}, load.server.own
    idle = processes.resident_mib(own)
    processes.reset_peak(own)
    assert await _send_copies(load.client, files, count) == [size] * count
    yield at_most(1024, "the server's peak, 24 calls of 40 MiB", processes.peak_mib(own), " MiB")
    # Over HTTP they can share one buffer, where gRPC's copies would fill this process's memory.
    processes.reset_peak(own)
    body = {"language": "python", "source": SIZE, "files": files}
    statuses = await asyncio.to_thread(_post_copies, load, msgspec.json.encode(body), 10 * count)
    assert 200 in statuses and set(statuses) <= {200, 429}, statuses
    yield at_most(1024, "the server's peak, 240 over HTTP", processes.peak_mib(own), " MiB")
    await asyncio.sleep(rest)
    yield at_most(2, "the server's size 15 s later / idle", processes.resident_mib(own) / idle)


async def _strangers(load: Load) -> AsyncIterator[Target]:
    count, size = load.plan.size((16, 40 * MIB), (2, MIB))
    own = load.server.own
    idle = processes.resident_mib(own)
    processes.reset_peak(own)
    outcomes = await _send_copies(load.clients[-1], {"data": bytes(size)}, count)
    assert all(isinstance(each, UnauthenticatedError) for each in outcomes), outcomes
    growth = processes.peak_mib(own) - idle
    yield at_most(100, "growth from 16 such calls with a wrong token", growth, " MiB")


async def _send_copies(client: AsyncClient, files: dict[str, bytes], count: int) -> list[object]:
    """Each call's value, or its error."""
    calls = [client.execute("python", SIZE, files=files) for _ in range(count)]
    outcomes = await asyncio.gather(*calls, return_exceptions=True)
    return [each.value if isinstance(each, Result) else each for each in outcomes]


def _post_copies(load: Load, body: bytes, count: int) -> list[int]:
    """The statuses of those that are answered. The rest wait until their callers give up."""
    address = re.findall(r"http on (\S+)", load.server.log.read_text())[0]
    headers = {"content-type": "application/json", "authorization": f"Bearer {load.token}"}

    def post(_: int) -> int | None:
        connection = http.client.HTTPConnection(address, timeout=_PATIENCE_SECONDS)
        with contextlib.closing(connection), contextlib.suppress(TimeoutError):
            connection.request("POST", "/v1/execute", body, headers)
            return connection.getresponse().status
        return None

    with ThreadPoolExecutor(count) as threads:
        return list(filter(None, threads.map(post, range(count))))


async def _seconds(calls: Awaitable[list[Result]]) -> float:
    started = time.perf_counter()
    for result in await calls:
        result.raise_for_status()
    return time.perf_counter() - started


@contextlib.asynccontextmanager
async def _running(load: Load, calls: list[Awaitable[Result]]) -> AsyncIterator[None]:
    """Enters when the server has stopped starting cells for these calls, and then cancels them."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    cells = -1
    while cells != (cells := len(load.server.cells)):
        await asyncio.sleep(load.plan.size(1.5, 0.2))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.to_thread(load.server.settle)
