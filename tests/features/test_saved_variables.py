"""What a Python session has after it has been saved, and restored in a new process."""

import os

import pytest
from servers import eventually

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def restored(start_server):
    """Runs steps in a new session, waits for it to be saved, and returns it."""
    with start_server("--session-idle=1") as server:

        def restored(*steps):
            name = os.urandom(4).hex()
            session = server.client.session("python", name=name)
            for step in steps:
                session.run(step).raise_for_status()
            listed = server.client.list_sessions
            eventually(lambda: not any(it.live for it in listed() if it.name == name))
            return session

        yield restored


def test_definitions_imports_and_shared_objects_come_back(restored):
    session = restored(
        "!mkdir d; echo 'class Own: pass' > d/own.py\n%cd d\nimport own, xml.dom.minidom",
        "from IPython.display import HTML\ndisplay(HTML('a'))\n!rm ../figure_1.html",
        """
import dataclasses, enum, functools
rate = 2
def scale(n): return n * rate / n
@functools.cache
def cached(): return rate
@dataclasses.dataclass
class Point:
    x: int
    def scaled(self): return self.x * rate
class Child(Point):
    def scaled(self): return super().scaled() + 1
Colour = enum.Enum("Colour", "RED")
rows = [{"id": 1}]
same, by_id, point, red, mine = rows, {1: rows[0]}, Child(1), Colour.RED, own.Own()
""",
    )
    check = """
rate = 10
[scale(1), cached(), point.scaled(), isinstance(point, Point), dataclasses.asdict(point),
 same is rows, by_id[1] is rows[0], red is Colour.RED, type(mine) is own.Own,
 xml.dom.minidom.__name__, open("own.py").read(5)]
"""
    result = session.run(check).raise_for_status()
    assert result.value == [10, 10, 11, True, {"x": 1}, *[True] * 4, "xml.dom.minidom", "class"]
    assert result.notes == ()
    result = session.run("display(HTML('b'))\nscale(0)")
    assert '"<step 5>", line 2' in result.error.traceback and "n * rate" in result.error.traceback
    assert list(result.files) == ["figure_2.html"]


def test_one_failure_loses_one_name(restored):
    session = restored(
        """
import sqlite3
class Fragile:
    def __reduce__(self): return int, ("not a number",)
inner = [1]
holder = [b"x" * 200_000, (shared := [2]), (n for n in inner)]
fragile, file, connection = Fragile(), open("f", "w+"), sqlite3.connect(":memory:")
def query(): return connection
last = [inner, shared]
"""
    )
    result = session.run("connection = 3\n[last, last[0] is inner, last[1] is shared, query()]")
    assert (result.error, result.value) == (None, [[[1], [2]], True, True, 3])
    notes = " ".join(result.notes)
    assert all(name in notes for name in ("holder", "fragile", "file", "connection"))
    assert "generator" in notes and "not a number" in notes and "query" not in notes
    assert session.run("{'holder', 'fragile', 'file'} & {*dir()}").value == []


def test_tables_can_be_changed_and_do_not_change_each_other(restored):
    session = restored(
        "import numpy as np, pandas as pd\narray = np.arange(4_000_000.0)\n"
        "df = pd.DataFrame({'n': [1, 2], 'k': ['a', 'b']})\nother, tables = df[:], {'df': df}"
    )
    change = "array[0] = 5; df.loc[0] = [9, 'z']\n"
    result = session.run(change + "[array[[0, -1]], other.iloc[0].tolist(), tables['df'] is df]")
    assert (result.error, result.value) == (None, [[5, 3_999_999], [1, "a"], True])
