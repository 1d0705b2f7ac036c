"""The cells with warm imports: few, bounded, each tenant's own, and never in a call's way."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import CELL, Server, command_line, eventually
from tenants import guarded

HELD = "sorted(__import__('_frozen_importlib')._find_and_load.__globals__['_named'] - {''})"
MODULES = ["csv", "heapq", "decimal", "string", "textwrap", "uuid", "queue", "shlex", "difflib"]


def held(client, names):
    """What the parent that runs this import was told to load."""
    source = f"import {names}\ndef main(): return {HELD}"
    return client.execute("python", source).raise_for_status().value


def warm_parents(server):
    """The imports of each parent that has any, read from its waiting child."""
    found = []
    for pid in server.processes():
        try:
            variables = Path(f"/proc/{pid}/environ").read_text().split("\0")
            has_children = Path(f"/proc/{pid}/task/{pid}/children").read_text()
        except OSError:
            continue
        imports = next(
            (each[17:] for each in variables if each.startswith("TOOLCELL_IMPORTS=")), ""
        )
        if imports and "harness.py" in command_line(pid) and not has_children:
            found.append(imports)
    return found


def test_one_parent_serves_hundreds_of_sets():
    sets = [", ".join(each) for n in (3, 4) for each in itertools.combinations(MODULES, n)]
    random.Random(0).shuffle(sets)
    with Server("--prewarm=false") as server:
        for names in sets:
            held(server.client, names)
        eventually(lambda: set(MODULES) <= set(held(server.client, ", ".join(MODULES))))
        assert all(set(MODULES) <= set(held(server.client, names)) for names in sets)
        eventually(lambda: len(set(warm_parents(server))) == 1)


def test_a_program_that_imports_nothing_keeps_the_plain_parent(start_server):
    with start_server() as server:
        eventually(lambda: held(server.client, "csv"), 60)
        assert held(server.client, "sys") == []


def test_a_tenant_never_gets_anothers_imports(tmp_path):
    with guarded(tmp_path, tokens={"a": {}, "b": {}}) as server:
        eventually(lambda: "uuid" in held(server.clients["a"], "csv, uuid"))
        assert held(server.clients["b"], "csv") == []
        assert eventually(lambda: held(server.clients["b"], "csv")) == ["csv"]


def test_libraries_that_do_not_fit_the_budget_stay_cold():
    with Server("--prewarm=false", "--warm-memory=12MiB") as server:
        held(server.client, "numpy")
        eventually(lambda: "more than `warm_memory`" in server.log, 60)
        assert held(server.client, "numpy") == []
        eventually(lambda: held(server.client, "heapq"))


def test_they_give_way_to_other_cells():
    with Server("--prewarm=false", "--cells=2") as server:
        where = f"def main(): return {CELL}"
        plain = server.client.execute("python", f"import csv, os\n{where}").value
        eventually(lambda: warm_parents(server))
        assert server.client.run("shell", "echo 1").ok
        assert server.client.execute("python", f"import os\n{where}").value == plain
        eventually(lambda: not warm_parents(server))


@pytest.mark.parametrize("work", ["time.sleep(0.05)", "pass"])
def test_a_call_does_not_wait_for_a_warm_cell_that_sleeps_or_spins(work):
    # With three cells, only one may have warm imports.
    with (
        ThreadPoolExecutor(1) as threads,
        Server("--prewarm=false", "--cells=3", "--drain=0.1") as server,
    ):
        held(server.client, "csv")
        eventually(lambda: warm_parents(server))
        eventually(lambda: held(server.client, "csv"))
        logs, source = [], f"import csv, time\nprint({HELD})\nwhile True: {work}"
        slow = threads.submit(
            server.client.run, "python", source, on_log=lambda *log: logs.append(log)
        )
        eventually(lambda: logs)
        assert held(server.client, "csv") == []
        assert not slow.done()


def test_a_parent_that_fills_the_budget_is_still_replaced():
    with Server("--prewarm=false", "--cells=3") as server:
        for names in ("csv", "csv, uuid"):
            held(server.client, names)
            eventually(lambda names=names: warm_parents(server) == [names.replace(" ", "")])


def test_an_unused_parent_is_forgotten():
    with Server("--prewarm=false", "--idle=2") as server:
        eventually(lambda: held(server.client, "csv, uuid"))
        eventually(lambda: not warm_parents(server))
        time.sleep(3)  # Its cells may have gone a little before it.
        assert eventually(lambda: held(server.client, "csv")) == ["csv"]


def test_a_session_leaves_nothing_for_the_next_in_its_cell(start_server):
    leave = (
        "import csv, os, subprocess, tempfile\n"
        "csv.left = os.environ.__setitem__('LEFT', '1'); open('left', 'w').close()\n"
        "tempfile.mkstemp('.left')\n"
        "other = subprocess.Popen(['sleep', '61.5'], start_new_session=True)"
    )
    files = "os.listdir(), glob(os.getenv('TMPDIR') + '/*.left')"
    look = f"[hasattr(csv, 'left'), os.getenv('LEFT'), {files}]"
    used = set()

    def in_a_used_cell():
        with server.client.session("python") as session:
            cell = (
                session.run(f"import csv, os\nfrom glob import glob\n{CELL}")
                .raise_for_status()
                .value
            )
            assert session.run(look).value == [False, None, [], []]
            session.run(leave).raise_for_status()
        return cell in used or used.add(cell)

    with start_server() as server:
        eventually(in_a_used_cell, 60)
        eventually(lambda: not server.running("sleep 61.5"))
