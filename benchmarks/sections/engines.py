"""JavaScript's two engines."""

from echo import EMPTY, INPUT, empty_round_trip
from findings import Findings, Table, Value, at_most
from indexes import package_indexes
from launch import serve, serve_empty
from plan import Plan
from timing import GAP, Subject, measure, timed

from toolcell import Client

# Long enough for a cell to start its next Deno process.
WIDE_GAP = 0.2

_V8, _DENO, _MODULE, _PACKAGE = "V8", "Deno, CommonJS", "Deno, ES module", "Deno, with a package"
_TARGETS = ((3.5, _V8, EMPTY), (5, _DENO, EMPTY), (5, _MODULE, EMPTY), (1.5, _PACKAGE, _DENO))
_TOOLS = {
    _V8: "function main(x) { return x }",
    _DENO: 'const path = require("node:path");\nfunction main(x) { return path.sep && x }',
    _MODULE: 'import path from "node:path";\nexport const main = (x) => path.sep && x',
    _PACKAGE: 'const greet = require("tc-common");\nfunction main(x) { return greet("you") && x }',
}


def engines(plan: Plan) -> Findings:
    """A trivial JavaScript call on each engine, and with a package"""
    with package_indexes() as flag, serve(flag) as server, serve_empty() as empty:
        subjects = {EMPTY: empty_round_trip(empty)}
        subjects |= {title: _register(server.client, title) for title in _TOOLS}
        server.settle()
        paces = [measure(subjects, plan.calls(200), gap) for gap in (WIDE_GAP, GAP, 0)]
    wide, spaced, packed = paces
    rows: list[list[Value]] = [
        [name, *(pace[name].median * 1e3 for pace in paces), packed[name].per_second]
        for name in subjects
    ]
    columns = ["subject", "200 ms apart: ms", "20 ms apart: ms", "back to back: ms", "calls/s"]
    note = "Medians. A call that comes before Deno has started waits for it."
    yield Table("JavaScript engines", columns, rows, note)
    for label, pace in (("200", wide), ("20", spaced)):
        for bound, name, other in _TARGETS:
            ratio = pace[name].median / pace[other].median
            yield at_most(bound, f"{name} / {other}, {label} ms apart", ratio)


def _register(client: Client, title: str) -> Subject:
    name = f"engine_{list(_TOOLS).index(title)}"
    dependencies = ["tc-common"] * (title == _PACKAGE)
    client.register_tool(name, "javascript", _TOOLS[title], dependencies=dependencies)

    def answer() -> object:
        result = client.call(name, INPUT).raise_for_status()
        return result.value, result.engine

    return timed(answer, (INPUT, "v8" if title == _V8 else "deno"))
