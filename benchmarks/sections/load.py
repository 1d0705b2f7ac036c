"""The trivial Python call from many clients, and what it costs the server."""

import contextlib
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import processes
from crowd import ClientPool, Destination, cores
from echo import EMPTY
from findings import Findings, Gap, Table, Value, at_least
from launch import Server, serve, serve_empty, use_checkout
from plan import Plan
from timing import GAP, Timing

_CLIENTS = (1, 8, 64)
_ONE, _BEFORE = "toolcell", "toolcell, before"
_HOW_TO_COMPARE = "give `--before DIR`, where `DIR` is a checkout of commit 29dd047"


@dataclass
class Counters:
    """The running totals of the calls to one server."""

    client_pool: ClientPool
    to: Destination
    server: Server | None = None
    times: list[float] = field(default_factory=list)
    seconds: float = 0
    own_cpu: float = 0
    all_cpu: float = 0
    cells: int | None = None

    @property
    def timing(self) -> Timing:
        return Timing.of(self.times, len(self.times) / self.seconds)

    def add(self, clients: int, seconds: float, gap: float) -> None:
        before = self._cpu()
        times, elapsed = self.client_pool.drive(self.to, clients, seconds, gap)
        after = self._cpu()
        self.times += times
        self.seconds += elapsed
        self.own_cpu += after[0] - before[0]
        self.all_cpu += after[1] - before[1]
        self.cells = len(self.server.cells) if self.server else None

    def _cpu(self) -> tuple[float, float]:
        if not self.server:
            return 0, 0
        everything = processes.cpu_seconds(processes.tree(self.server.pid), reaped=True)
        return processes.cpu_seconds(self.server.own), everything


def measure_interleaved(plan: Plan, subjects: list[tuple[Counters, int]], gap: float = 0) -> None:
    """Measure each subject with its number of clients, in alternating rounds."""
    for counter, clients in subjects:
        counter.client_pool.drive(counter.to, clients, plan.size(0.4, 0), gap)
        if counter.server and clients > 1 and not plan.quick:
            counter.server.settle()
    for _ in range(plan.size(2 if gap else 4, 1)):
        for counter, clients in subjects:
            counter.add(clients, plan.size(0.5, 0.1), gap)


def clients(plan: Plan) -> Findings:
    """1, 8 and 64 clients; the server's CPU time; several workers; a comparison with --before"""
    several = f"toolcell --workers {plan.workers}"
    with contextlib.ExitStack() as held:
        pool = held.enter_context(ClientPool())
        empty = Destination(held.enter_context(serve_empty()), is_empty=True)
        servers = {
            _ONE: (pool, held.enter_context(serve())),
            several: (pool, held.enter_context(serve(f"--workers={plan.workers}"))),
        }
        if plan.before:
            env = use_checkout(plan.before)
            servers[_BEFORE] = (
                held.enter_context(ClientPool(env)),
                held.enter_context(serve(env=env)),
            )
        for _, server in servers.values():
            server.settle()
        spaced: dict[tuple[int, str], Counters] = {}
        packed: dict[tuple[int, str], Counters] = {}
        for count in _CLIENTS:
            for gap, counters in ((GAP, spaced), (0, packed)):
                subjects = {(count, EMPTY): Counters(pool, empty)}
                for name, (its_pool, server) in servers.items():
                    subjects[count, name] = Counters(its_pool, Destination(server.address), server)
                measure_interleaved(plan, [(counter, count) for counter in subjects.values()], gap)
                counters |= subjects

    rows: list[list[Value]] = []
    for key, counter in packed.items():
        row: list[Value] = [*key]
        for timing in (spaced[key].timing, counter.timing):
            row += [timing.median * 1e3, timing.p99 * 1e3, timing.per_second]
        rows.append([*row, counter.cells])
    columns = ["clients", "subject", "median ms", "p99 ms", "calls/s"]
    columns += ["back to back: median ms", "p99 ms", "calls/s", "cells"]
    note = (
        f"The clients, the server and the cells share {cores()} cores. `cells` counts every "
        f"language's. With {_CLIENTS[-1]} clients back to back, {plan.workers} workers make "
        f"{_gain(packed, _CLIENTS[-1], several, _ONE):.2f} times the calls of one process."
    )
    if plan.before:
        note += f" `before` is the server and the SDK of {_commit(plan.before)}."
    yield Table("Clients", columns, rows, note)
    yield _cpu_table({count: packed[count, _ONE] for count in _CLIENTS})
    if not plan.before:
        yield Gap("calls per second against an earlier commit", _HOW_TO_COMPARE)
        return
    for count in _CLIENTS:
        label = "1 client" if count == 1 else f"{count} clients"
        gain = _gain(packed, count, _ONE, _BEFORE)
        yield at_least(1.5, f"Python calls per second / before, {label}", gain)


def _commit(checkout: Path) -> str:
    command = ["git", "-C", str(checkout), "rev-parse", "--short", "HEAD"]
    done = subprocess.run(command, capture_output=True, text=True)
    return f"commit {done.stdout.strip()}" if (checkout / ".git").exists() else "another checkout"


def _gain(counters: dict[tuple[int, str], Counters], count: int, name: str, other: str) -> float:
    return counters[count, name].timing.per_second / counters[count, other].timing.per_second


def _cpu_table(counters: dict[int, Counters]) -> Table:
    rows: list[list[Value]] = []
    for count, counter in counters.items():
        own, cells = counter.own_cpu, counter.all_cpu - counter.own_cpu
        calls = len(counter.times)
        limits = [calls / own, cells / own] if own else [None, None]
        rows.append([count, own / calls * 1e3, cells / calls * 1e3, *limits])
    columns = ["clients", "server ms", "cell ms", "most calls/s of one process", "cores it feeds"]
    note = (
        "For the trivial Python call, back to back. The last two columns are derived: they take a "
        "server process to have one core. It feeds one more core for each `server ms` of CPU time "
        "that a tool uses."
    )
    return Table("CPU time per call", columns, rows, note)
