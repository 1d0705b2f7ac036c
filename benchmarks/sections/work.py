"""Short programs as models write them, in toolcell, in its peers and with no sandbox."""

import contextlib
import itertools
import queue
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

import programs as p
from crowd import cores
from findings import CannotRunError, Findings, Gap, Table, Value, at_least, at_most
from floor import FLOOR, floor
from interpreters import Runner, describe, unsandboxed
from launch import serve
from paces import Paces
from peers import ProgramFailedError, program_runners, versions
from plan import Plan
from programs import Program, Workload
from timing import Subject, WrongAnswerError, check

from toolcell import Client

TITLE = "Real programs"
OURS, FRESH, CANNOT = "toolcell", "no sandbox", "cannot run"
# Each peer's ways, as peer_worker.py names them.
PEERS = {
    "llm-sandbox on bubblewrap": ["llm-sandbox"],
    "sandlock": ["sandlock, run", "sandlock, fork"],
    "pydantic-monty": ["pydantic-monty"],
}

# Those of a group take turns, since a target compares them.
_GROUPS = [
    [p.PLAIN, p.STANDARD],
    [p.NUMPY],
    [p.PANDAS],
    [p.CHART],
    [p.SESSION],
    [p.BATCH],
    [p.JAVASCRIPT, p.TYPESCRIPT],
    [p.RUBY],
]
_AT_MOST_TWICE = [(p.STANDARD, p.PLAIN), (p.TYPESCRIPT, p.JAVASCRIPT)]
_GAINS = [(p.NUMPY, 12), (p.PANDAS, 30), (p.CHART, 6), (p.BATCH, 4)]
# The server starts to load a library in the background a moment after its first use.
_SETTLE_SECONDS = 3

# Milliseconds, or `CANNOT`, by workload and subject.
Medians = dict[tuple[str, str], float | str]


def work(plan: Plan) -> Findings:
    """Programs as models write them, against fresh interpreters and other sandboxes"""
    first: dict[str, float] = {}
    spaced: Medians = {}
    packed: Medians = {}
    absent: dict[str, str] = {}
    with serve() as server:
        server.settle()
        for group in _GROUPS:
            with contextlib.ExitStack() as held:
                subjects: dict[tuple[str, str], Subject | None] = {}
                for load in group:
                    home = held.enter_context(tempfile.TemporaryDirectory(prefix="tc-bench-"))
                    # This goes first, and so writes any bytecode that the libraries lack.
                    fresh = _subject(plan, load, [unsandboxed(home)] * cores())
                    first[load.title], ours = _our_subject(plan, load, server.client)
                    used = time.monotonic()
                    ways = {OURS: ours, FRESH: fresh} | _peers(plan, load, home, held, absent)
                    subjects |= {(load.title, way): each for way, each in ways.items()}
                if p.PLAIN in group:
                    subjects[FLOOR, OURS] = held.enter_context(floor())
                if not plan.quick:
                    time.sleep(max(0, used + _SETTLE_SECONDS - time.monotonic()))
                    server.settle()
                able = {str(key): each for key, each in subjects.items() if each}
                peers = [str(key) for key in subjects if key[1] not in (OURS, FRESH)]
                paces = Paces(able, plan.calls(40), brief=peers)
            for medians, timings in ((spaced, paces.spaced), (packed, paces.packed)):
                for key, each in subjects.items():
                    medians[key] = timings[str(key)].median * 1e3 if each else CANNOT

    note = (
        "Medians in ms, with new source on every call. `first call` is toolcell's first use of the "
        f"program's libraries, and `gain` is `{FRESH}` / `{OURS}`. `sandlock, fork` copies a "
        f"process that was told which modules to import. {versions()}."
    )
    yield _table(TITLE, spaced, first, note)
    yield _table(f"{TITLE}, back to back", packed, {}, "Medians in ms.")
    yield from itertools.starmap(Gap, absent.items())
    for pace, medians in (("spaced", spaced), ("back to back", packed)):
        for load, other in _AT_MOST_TWICE:
            ratio = float(medians[load.title, OURS]) / float(medians[other.title, OURS])
            yield at_most(2, f"{load.title} / {other.title} ({pace})", ratio)
        for load, bound in _GAINS:
            gain = _gain(medians, load.title)
            yield at_least(bound, f"{load.title}: {FRESH} / {OURS} ({pace})", gain)


def _our_subject(plan: Plan, load: Workload, client: Client) -> tuple[float, Subject]:
    """The milliseconds of its first call, and a subject whose libraries have been used twice."""

    def send(programs: list[Program]) -> float:
        language, sources = programs[0].language, [each.source for each in programs]
        with contextlib.ExitStack() as held:
            started = time.perf_counter()
            if load.sent_as == "batch":
                results = client.run_batch(language, sources)
            elif load.sent_as == "session":
                results = [held.enter_context(client.session(language)).run(*sources)]
            else:
                results = [client.run(language, *sources)]
            seconds = time.perf_counter() - started
        for result, program in zip(results, programs, strict=True):
            check(result.raise_for_status().stdout, program.prints)
            check("sales.png" in result.files, load is p.CHART)
        return seconds

    calls = _calls(plan, load)
    if load.sent_as == "batch":
        uses: Iterable[list[Program]] = [next(calls)]
    else:
        uses = [[each.renewed()] for each in load.samples * plan.size(2, 1)]
    first, *_ = map(send, uses)
    return first * 1e3, lambda: send(next(calls))


def _peers(
    plan: Plan, load: Workload, home: str, held: contextlib.ExitStack, absent: dict[str, str]
) -> dict[str, Subject | None]:
    """A subject for each way of each peer, or `None` if it cannot run these programs."""
    subjects: dict[str, Subject | None] = {}
    for name, ways in PEERS.items():
        try:
            workers = [
                held.enter_context(program_runners(plan, name, describe(home), load.samples))
                for _ in range(cores() if load.sent_as == "batch" else 1)
            ]
        except CannotRunError as error:
            absent[name] = str(error)
            continue
        for way in ways:
            try:
                subjects[way] = _subject(plan, load, [worker[way] for worker in workers])
            except (ProgramFailedError, WrongAnswerError) as error:
                print(f"({way} cannot run `{load.title}`: {error})", file=sys.stderr)
                subjects[way] = None
    return subjects


def _subject(plan: Plan, load: Workload, runners: list[Runner]) -> Subject:
    """It runs the samples first, to fill caches. A batch is shared out among the runners."""
    idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
    for runner in runners:
        idle.put(runner)

    def run(program: Program) -> float:
        runner = idle.get()
        try:
            seconds, printed = runner(program)
        finally:
            idle.put(runner)
        check(printed, program.prints)
        return seconds

    def subject() -> float | None:
        if load.sent_as != "batch":
            return run(*next(calls))
        with ThreadPoolExecutor(len(runners)) as threads:
            list(threads.map(run, next(calls)))
        return None

    for sample in load.samples:
        run(sample.renewed())
    calls = _calls(plan, load)
    return subject


def _calls(plan: Plan, load: Workload) -> Iterator[list[Program]]:
    """The programs of each call, in the same order for every subject."""
    stream = load.stream()
    size = plan.size(p.BATCH_SIZE, len(load.samples)) if load.sent_as == "batch" else 1
    while True:
        yield list(itertools.islice(stream, size))


def _gain(medians: Medians, title: str) -> float:
    return float(medians[title, FRESH]) / float(medians[title, OURS])


def _table(title: str, medians: Medians, first: Mapping[str, float], note: str) -> Table:
    others = list(dict.fromkeys(way for _, way in medians if way != OURS))
    rows: list[list[Value]] = []
    for name in [*(load.title for group in _GROUPS for load in group), FLOOR]:
        row = [name, medians[name, OURS], *(medians.get((name, way)) for way in others)]
        row.append(None if name == FLOOR else _gain(medians, name))
        rows.append([*row, first.get(name)] if first else row)
    return Table(
        title, ["program", OURS, *others, "gain", *["first call"] * bool(first)], rows, note
    )
