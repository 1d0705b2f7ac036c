"""A server that has just started, and one that is idle."""

import statistics

import processes
from echo import ECHOES, INPUT, echo
from findings import Findings, Table, Value, at_most
from launch import serve
from plan import ROOT, Plan
from timing import check

_CELL_MIB = {"Python": 15, "JavaScript": 50, "TypeScript": 50}


def start(plan: Plan) -> Findings:
    """The time until a server is ready, its memory, and its first calls"""
    ready: dict[bool, list[float]] = {True: [], False: []}
    first: dict[tuple[str, bool], list[float]] = {}
    for _ in range(plan.size(3, 1)):
        for prewarm in ready:
            with serve(f"--prewarm={str(prewarm).lower()}") as server:
                ready[prewarm].append(server.ready_seconds)
                for language in ECHOES:
                    seconds = echo(server.client, language)()
                    assert seconds
                    first.setdefault((language, prewarm), []).append(seconds)
    with serve(f"--tools={ROOT / 'examples/tools'}") as server:
        server.settle()
        idle = processes.resident_mib(server.own)

    rows: list[list[Value]] = [["ready", *(statistics.median(ready[on]) * 1e3 for on in ready)]]
    for language, each in ECHOES.items():
        times = (statistics.median(first[language, on]) * 1e3 for on in ready)
        rows.append([f"first {each.title} call", *times])
    note = (
        "Medians. The calls are made in this order, as soon as the server is ready; the first "
        "also connects. Without `prewarm`, each waits for a sandbox."
    )
    yield Table("A cold server", ["step", "default ms", "--prewarm=false ms"], rows, note)
    yield at_most(2, "server ready", statistics.median(ready[True]), " s")
    yield at_most(150, "server's own memory, idle, with the example tools", idle, " MiB")


def memory(plan: Plan) -> Findings:
    """The memory of an idle warm cell"""
    with serve("--prewarm=false") as server:
        cells: dict[str, set[int]] = {}
        tools = {each.title: (language, each.source) for language, each in ECHOES.items()}
        tools["JavaScript on Deno"] = ("javascript", "const main = (x) => process.pid && x")
        for title, tool in tools.items():
            others = set(server.cells)
            check(server.client.execute(*tool, INPUT).raise_for_status().value, INPUT)
            cells[title] = set(server.cells) - others
        server.settle()
        # A language may have a second cell, for its compiler.
        sizes = {
            title: max(processes.proportional_mib(processes.tree(cell)) for cell in own)
            for title, own in cells.items()
        }
    rows: list[list[Value]] = [[title, size] for title, size in sizes.items()]
    note = (
        "The proportional set size of all of a cell's processes, its waiting child included, with "
        "one cell for each language. More cells share more pages, so each is then smaller."
    )
    yield Table("An idle warm cell", ["language", "MiB"], rows, note)
    for title, bound in _CELL_MIB.items():
        yield at_most(bound, f"idle {title} cell", sizes[title], " MiB")
