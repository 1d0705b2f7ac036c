"""Named sessions: their speed beside a Jupyter kernel, restoring one, and holding many."""

import contextlib
import itertools
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import processes
from findings import CannotRunError, Findings, Gap, Table, Value, at_least, at_most
from launch import Server, serve
from peers import jupyter, versions
from plan import Plan
from timing import GAP, Subject, WrongAnswerError, check, measure

from toolcell import Client

_OURS, _JUPYTER = "toolcell", "Jupyter, no sandbox"
_START, _ADD = "total = {}\ntotal", "total += {}\ntotal"
_LOAD = "import pandas\ntable = pandas.read_csv('table.csv')\n"
_SUM = "[len(table), int(table.units.sum())]"
_SAVE_SECONDS = 60

# Runs some source, and returns the seconds that it took and its value as text.
Step = Callable[[str], tuple[float, str]]


def sessions(plan: Plan) -> Findings:
    """Named sessions against a Jupyter kernel, restoring one, and holding a thousand"""
    yield from _speed(plan)
    yield from _restoring(plan)
    yield from _many(plan)


def _speed(plan: Plan) -> Findings:
    with serve() as server, contextlib.ExitStack() as held:
        ours = _Sessions(server.client)
        ways = {_OURS: {"open": ours.open, "step": ours.step, "close": ours.close}}
        try:
            ways[_JUPYTER] = held.enter_context(jupyter(plan))
        except CannotRunError as error:
            yield Gap(_JUPYTER, str(error))
        steps = {name: _stepping(way["open"], way["step"]) for name, way in ways.items()}
        opens = {name: _opening(way["open"], way["close"]) for name, way in ways.items()}
        server.settle()
        opened = measure(opens, plan.calls(160), GAP)
        spaced = measure(steps, plan.calls(200), GAP)
        packed = measure(steps, plan.calls(200), 0)
    timings = {"open and first step": opened, "step": spaced, "back to back: step": packed}
    columns = ["Python session", *(f"{title} ms" for title in timings)]
    rows: list[list[Value]] = [
        [name, *(timing[name].median * 1e3 for timing in timings.values())] for name in ways
    ]
    yield Table("Sessions", columns, rows, f"Medians. {versions(1)}.")
    if _JUPYTER in ways:
        for (title, timing), bound in zip(timings.items(), (15, 2, 2), strict=True):
            gain = timing[_JUPYTER].median / timing[_OURS].median
            yield at_least(bound, f"{title}: Jupyter / toolcell", gain)


class _Sessions:
    """Named sessions with the ways of the Jupyter peer. Each has a new name."""

    def __init__(self, client: Client) -> None:
        self._client, self._numbers, self._open = client, itertools.count(), []

    def open(self, source: str) -> tuple[float, str]:
        started, held = time.perf_counter(), contextlib.ExitStack()
        session = self._client.session("python", name=f"timed-{next(self._numbers)}")
        self._open.append((held.enter_context(session), held))
        answer = self.step(source)[1]
        return time.perf_counter() - started, answer

    def step(self, source: str) -> tuple[float, str]:
        started = time.perf_counter()
        result = self._open[-1][0].run(source)
        return time.perf_counter() - started, result.raise_for_status().text

    def close(self) -> None:
        session, held = self._open.pop()
        with held:
            session.delete()


def _opening(start: Step, close: Callable[[], object]) -> Subject:
    numbers = itertools.count()

    def subject() -> float:
        seconds, answer = start(_START.format(number := next(numbers)))
        close()
        check(answer, str(number))
        return seconds

    return subject


def _stepping(start: Step, step: Step) -> Subject:
    """Each step's source is new, and its answer depends on all the steps before it."""
    start(_START.format(0))
    numbers = itertools.count(1)

    def subject() -> float:
        seconds, answer = step(_ADD.format(number := next(numbers)))
        check(answer, str(number * (number + 1) // 2))
        return seconds

    return subject


def _restoring(plan: Plan) -> Findings:
    table, wanted = _table(plan.size(30_000_000, 100_000))
    loads, restores = [], []
    with serve("--session-idle=1s") as server:
        # The first round is not counted, since it waits for pandas to be imported.
        for number in range(plan.size(6, 2)):
            server.settle()
            started = time.perf_counter()
            with server.client.session("python", name=f"table-{number}") as session:
                session.upload("table.csv", table)
                check(session.run(_LOAD + _SUM).raise_for_status().value, wanted)
                loads.append(time.perf_counter() - started)
            size = _wait_until_saved(server.client)
            server.settle()
            started = time.perf_counter()
            with server.client.session("python", name=f"table-{number}") as session:
                check(session.run(_SUM).raise_for_status().value, wanted)
                restores.append(time.perf_counter() - started)
                check(
                    [(each.path, each.size) for each in session.list_files()],
                    [("table.csv", len(table))],
                )
                session.delete()
    load, restore = statistics.median(loads[1:]), statistics.median(restores[1:])
    rows: list[list[Value]] = [
        ["open, upload, load and sum", load * 1e3],
        ["attach, restore and sum", restore * 1e3],
    ]
    note = (
        f"Medians of {len(loads) - 1}, for a CSV file of {len(table) / 1e6:.0f} MB and "
        f"{wanted[0]:,} rows. The saved session is {size / 1e6:.0f} MB."
    )
    yield Table("Restoring a session", ["step", "ms"], rows, note)
    yield at_most(2, "restoring a table / its first upload and load", restore / load)


def _table(size: int) -> tuple[bytes, list[int]]:
    """A CSV file of text and numbers, and what `_SUM` gives for it."""
    chance, content = random.Random(0), bytearray(b"order,customer,region,units,price\n")
    rows = total = 0
    while len(content) < size:
        units, region = chance.randrange(100), chance.choice(("north", "south", "east", "west"))
        customer, price = f"customer {chance.randrange(50_000)}", chance.uniform(1, 500)
        content += f"{rows},{customer},{region},{units},{price:.2f}\n".encode()
        rows, total = rows + 1, total + units
    return bytes(content), [rows, total]


def _wait_until_saved(client: Client) -> int:
    """The size of the server's only session, once it has given up its cell."""
    deadline = time.monotonic() + _SAVE_SECONDS
    while (info := client.list_sessions()[0]).live:
        if time.monotonic() > deadline:
            raise WrongAnswerError(f"an idle session was not saved in {_SAVE_SECONDS} s")
        time.sleep(0.1)
    return info.saved_size


def _many(plan: Plan) -> Findings:
    live, named = plan.size((100, 1000), (2, 6))
    with serve(f"--sessions={live}") as server, ThreadPoolExecutor(plan.size(4, 1)) as pool:

        def run(number: int, source: str = _START) -> None:
            with server.client.session("python", name=f"user-{number}") as session:
                check(session.run(source.format(number)).raise_for_status().value, number)

        rows = [_census(server)]
        for numbers in (range(live), range(live, named)):
            list(pool.map(run, numbers))
            rows.append(_census(server))
        for number in range(0, named - live, plan.size(45, 1)):
            run(number, "total")
    columns = ["named sessions", "live", "cells", "processes", "server MiB", "cells MiB"]
    note = (
        f"With `--sessions {live}`. Memory is the proportional set size. Cells beyond the live "
        "sessions are the server's warm and spare ones, of which it keeps a bounded number."
    )
    yield Table("Many sessions", columns, rows, note)
    _, all_live, most_saved = rows
    yield at_least(named, "named sessions on one server", most_saved[0], "")
    yield at_least(live, "live sessions among them", most_saved[1], "")
    # The bound is not 0, because a few spare cells come and go.
    added = (most_saved[3] - all_live[3]) / (named - live)
    yield at_most(0.05, "processes added for each saved session", added, "")


def _census(server: Server) -> list[float]:
    server.settle()
    listed, (own, cells) = server.client.list_sessions(), processes.own_and_cells(server.pid)
    inside = [pid for cell in cells for pid in processes.tree(cell)]
    counts = [len(listed), sum(each.live for each in listed), len(cells), len(own) + len(inside)]
    return [*counts, processes.proportional_mib(own), processes.proportional_mib(inside)]
