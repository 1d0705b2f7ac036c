"""What a Python session has after it has been saved, and restored in a new process."""

import os

import pytest
from servers import eventually

pytestmark = pytest.mark.full

KEY = "not-for-the-store"
one_back_end = pytest.mark.parametrize("start_server", ["native"], indirect=True)


@pytest.fixture(scope="module")
def restored(start_server):
    """Runs steps in a new session, waits for it to be saved, and returns it."""
    with start_server("--session-idle=1", "--allow-secrets=KEY", env={"KEY": KEY}) as server:

        def restored(*steps, **options):
            name = os.urandom(4).hex()
            session = server.client.session("python", name=name, **options)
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


@one_back_end
def test_tables_in_one_container_do_not_change_each_other(restored):
    session = restored(
        """
import numpy as np, pandas as pd
df = pd.DataFrame({"k": ["a", "b"], "n": pd.array([1, 2], "Int64")})
tables = [df.reset_index(drop=True), df.rename(columns=str), df.assign(copy=df.k)]
layers = [np.zeros(1)]
weights = {"first": layers[0]}
"""
    )
    change = "tables[0].loc[0] = ['z', 9]; tables[2].loc[0, 'k'] = 'y'; layers[0] += 1\n"
    result = session.run(change + "[[it.iloc[0].tolist() for it in tables], weights]")
    assert result.value == [[["z", 9], ["a", 1], ["y", 1, "a"]], {"first": [1]}]


@one_back_end
def test_closures_enums_errors_and_slots_behave_as_before(restored):
    session = restored(
        """
import dataclasses, enum, functools, typing
def counter():
    n = 0
    def add(times):
        nonlocal n
        n += 1
        return times > 1 and add(times - 1)
    return add, lambda: n
add, count = counter()
class Planet(enum.Enum):
    EARTH = HOME = (5, 6)
    def __init__(self, mass, radius): self.mass = mass
class Missing(Exception):
    def __init__(self, key): super().__init__(f"no {key}")
@dataclasses.dataclass(slots=True)
class Point:
    x: int
class Pair(typing.NamedTuple):
    x: int
class Lazy:
    @functools.cached_property
    def one(self): return 1
error, point, pair = Missing("x"), Point(1), Pair(2)
"""
    )
    result = session.run(
        "add(2)\n[count(), Planet['HOME'].mass, str(error), point.x, hasattr(point, '__dict__'),"
        " pair.x, Lazy().one]"
    )
    assert (result.value, result.notes) == ([2, 5, "no x", 1, False, 2, 1], ())


@one_back_end
def test_library_objects_still_work(restored):
    session = restored(
        """
import os, random, matplotlib, openpyxl, pandas as pd
from matplotlib import rcParams as style
from random import randrange
class Sales(pd.DataFrame): pass
sales, environment = Sales({"n": [1]}), os.environ
sales.title = "north"
with pd.ExcelWriter("b.xlsx") as writer: sales.to_excel(writer, index=False)
workbook = pd.ExcelFile("b.xlsx")
sheet = (book := openpyxl.Workbook()).active
sheet.column_dimensions["A"].width = 30
sheet["A1"].font = openpyxl.styles.Font(bold=True)
"""
    )
    result = session.run(
        """
sheet.column_dimensions["B"].width = 40
sheet["B1"].font = openpyxl.styles.Font(italic=True)
book.save("a.xlsx"); random.seed(1)
read = openpyxl.load_workbook("a.xlsx").active
[[read.column_dimensions[it].width for it in "AB"], read["A1"].font.b, read["B1"].font.i,
 style is matplotlib.rcParams, environment is os.environ, type(sales) is Sales, sales.title,
 randrange(100), workbook.parse()]
"""
    )
    assert result.notes == ()
    assert result.value == [[30, 40], *[True] * 5, "north", 17, [{"n": 1}]]


def test_leftovers_need_no_note(restored):
    session = restored(
        """
import csv, multiprocessing, os, re, sqlite3, tempfile, zipfile, PIL.Image
from concurrent.futures import ThreadPoolExecutor
with open("a.csv", "w") as f: (rows := csv.writer(f)).writerows(["a", "1"])
with open("a.csv") as g: read = list(reader := csv.DictReader(g))
with zipfile.ZipFile("a.zip", "w") as archive: archive.write("a.csv")
with tempfile.NamedTemporaryFile() as temporary: pass
with ThreadPoolExecutor() as threads: future = threads.submit(abs, -1)
with multiprocessing.Pool(1) as pool: pass
PIL.Image.new("L", (1, 1)).save("a.png")
with PIL.Image.open("a.png") as image: pass
cursor = (connection := sqlite3.connect(":memory:")).cursor()
connection.close()
opened, match = zipfile.ZipFile(os.path.abspath("a.zip")), re.search("b(.)", "abc")
"""
    )
    result = session.run(
        "[f.closed, f.name, reader.fieldnames, archive.namelist(), future.result(),"
        " opened.read('a.csv')[:1], match[1], match.span()]"
    )
    assert result.notes == ()
    assert result.value == [True, "a.csv", ["a"], ["a.csv"], 1, "a", "c", [1, 3]]
    assert "was closed" in session.run("cursor.execute('select 1')").error.message


def test_settings_come_back_and_secrets_are_not_saved(restored):
    session = restored(
        """
import logging, os, random, sys, warnings, matplotlib.pyplot as plt, numpy as np, pandas as pd
os.environ.update(MINE="1", COPY="Bearer " + os.environ["KEY"])
del os.environ["MPLBACKEND"]
sys.path.insert(0, "/mnt/data/lib")
random.seed(1); np.random.seed(1)
pd.options.display.float_format = "{:.1f}".format
plt.style.use("ggplot")
plt.plot([1, 2]); plt.gcf().set_size_inches(2, 1)
warnings.filterwarnings("ignore")
logging.basicConfig(level=logging.INFO, format="> %(message)s")
""",
        secrets=["KEY"],
    )
    result = session.run(
        """
warnings.warn("hidden"); logging.info("shown"); plt.savefig("late.png", dpi=10)
[[os.getenv(name) for name in ("MINE", "COPY", "MPLBACKEND")], len(os.environ["KEY"]), sys.path[0],
 random.randrange(100), np.random.randint(100), pd.Series([0.123]).to_string(index=False),
 plt.rcParams["axes.grid"], plt.imread("late.png").shape[:2]]
"""
    )
    assert result.value == [
        ["1", None, None],
        len(KEY),
        "/mnt/data/lib",
        17,
        37,
        "0.1",
        True,
        [10, 20],
    ]
    assert result.stderr == "> shown\n"
    (note,) = result.notes
    assert note.endswith(": os.environ['COPY'] (it holds a secret).")
