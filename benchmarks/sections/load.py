"""The trivial Python call from many clients, and what it costs the server."""

from dataclasses import dataclass, field

import processes
from crowd import ClientPool, Destination, cores
from echo import EMPTY
from findings import Findings, Table, Value, at_least
from launch import Server, serve, serve_empty
from plan import Plan
from timing import GAP, Timing

_CLIENTS = (1, 8, 64)
_ONE = "toolcell"


@dataclass
class Counters:
    """The running totals of the calls to one server."""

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

    def add(self, client_pool: ClientPool, clients: int, seconds: float, gap: float) -> None:
        before = self._cpu()
        times, elapsed = client_pool.drive(self.to, clients, seconds, gap)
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


def measure_interleaved(
    plan: Plan, client_pool: ClientPool, subjects: list[tuple[Counters, int]], gap: float = 0
) -> None:
    """Measure each subject with its number of clients, in alternating rounds."""
    for counter, clients in subjects:
        client_pool.drive(counter.to, clients, plan.size(0.4, 0), gap)
        if counter.server and clients > 1 and not plan.quick:
            counter.server.settle()
    for _ in range(plan.size(2 if gap else 4, 1)):
        for counter, clients in subjects:
            counter.add(client_pool, clients, plan.size(0.5, 0.1), gap)


def clients(plan: Plan) -> Findings:
    """1, 8 and 64 clients; the server's CPU time; several workers against one"""
    several = f"toolcell --workers {plan.workers}"
    with (
        serve_empty() as empty,
        serve() as one,
        serve(f"--workers={plan.workers}") as multi_worker,
        ClientPool() as client_pool,
    ):
        multi_worker.settle()
        spaced: dict[tuple[int, str], Counters] = {}
        packed: dict[tuple[int, str], Counters] = {}
        for count in _CLIENTS:
            for gap, counters in ((GAP, spaced), (0, packed)):
                subjects = {
                    (count, EMPTY): Counters(Destination(empty, is_empty=True)),
                    (count, _ONE): Counters(Destination(one.address), one),
                    (count, several): Counters(Destination(multi_worker.address), multi_worker),
                }
                measure_interleaved(
                    plan, client_pool, [(counter, count) for counter in subjects.values()], gap
                )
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
    yield Table("Clients", columns, rows, note)
    yield _cpu_table({count: packed[count, _ONE] for count in _CLIENTS})
    for count in _CLIENTS:
        label = "1 client" if count == 1 else f"{count} clients"
        share = 100 * _gain(packed, count, _ONE, EMPTY)
        yield at_least(40, f"Python calls per second / empty ones, {label}", share, "%")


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
