"""What the history of calls costs."""

import contextlib

from crowd import ClientPool, Destination
from findings import Findings, Table, Value, at_least
from launch import serve
from plan import Plan
from timing import check

from .load import Counters, measure_interleaved

_CLIENTS = 8
_OFF = "off"
_FLAGS = {
    _OFF: ["--history=false"],
    "on": [],
    "on, with values, and full": ["--history-values=true", "--history-size=256KiB"],
}


def history(plan: Plan) -> Findings:
    """The history of calls, against a server with none"""
    with contextlib.ExitStack() as held:
        pool = held.enter_context(ClientPool())
        servers = {
            name: held.enter_context(serve("--prewarm=false", *flags))
            for name, flags in _FLAGS.items()
        }
        counters = {
            name: Counters(pool, Destination(server.address), server)
            for name, server in servers.items()
        }
        for _ in range(plan.size(12, 1)):  # With fewer, noise is as large as the cost.
            measure_interleaved(plan, [(counter, _CLIENTS) for counter in counters.values()])
        calls = len(counters["on"].times)
        check(len(servers["on"].client.list_calls(limit=1000)) >= min(calls, 1000), True)
        check(any("dropped" in server.log.read_text() for server in servers.values()), False)
    rows: list[list[Value]] = []
    for name, counter in counters.items():
        cpu = [seconds / len(counter.times) * 1e3 for seconds in (counter.own_cpu, counter.all_cpu)]
        rows.append([name, counter.timing.per_second, *cpu])
    note = (
        f"The trivial Python call from {_CLIENTS} clients, back to back, with SQLite. A full "
        "history removes a record for each one that it adds."
    )
    yield Table("History", ["history", "calls/s", "server CPU ms", "with cells"], rows, note)
    off = counters.pop(_OFF).timing.per_second
    for name, counter in counters.items():
        measure = f"calls per second with history {name} / off"
        yield at_least(0.95, measure, counter.timing.per_second / off)
