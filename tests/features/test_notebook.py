"""Python's sessions as a notebook: magics, interrupts, previews and rich output."""

import json
import tempfile
from pathlib import Path

import pytest
from servers import ROOT, Server, eventually

from toolcell import Limits

full = pytest.mark.full
PNG = b"\x89PNG"
SHOWS = """
import matplotlib.pyplot as plt, pandas as pd
from IPython.display import HTML, SVG, Image, Markdown, display as imported
from PIL import Image as Picture
def main():
    display(HTML("<b>é</b>"))
    plt.plot([1, 2]); plt.show()
    Picture.new("CMYK", (2, 2)).show()
    imported(SVG("<svg></svg>"), Markdown("# Title"), Image("figure_3.png"))
    display(pd.DataFrame({f"column_{n}": [n] for n in range(15)}), [1])
    figure, axes = plt.subplots(); axes.plot([3]); display(figure)
"""


def values(session, *steps):
    return [session.run(step).raise_for_status().value for step in steps]


def test_magics_and_commands(generous):
    steps = {
        "%time x = 6\nx": (6, "Wall time"),
        "\n%%time\ny = 7\nx * y": (42, "Wall time"),
        "%timeit -n1 -r1 x": (None, "per loop"),
        "%%bash\necho $((1 + 2))": (None, "3\n"),
        "%%writefile own.py\nN = 4": (None, "Writing own.py"),
        "!mkdir d && mv own.py d && echo {x} $y\n!false\n_exit_code": (1, "6 7\n"),
        "%cd d\nimport own\nown.N": (4, "/d\n"),
        "lines = !ls\nlines": (["own.py"], ""),
        "%%capture kept\nprint(1)\n!echo 2": (None, ""),
        "kept.stdout": ("1\n2\n", ""),
        "_ * 2": ("1\n2\n1\n2\n", ""),
        "len?": (None, "Return the number of items"),
        "%matplotlib inline\nimport asyncio\nawait asyncio.sleep(0, 5)": (5, ""),
        "!true\n1;": (None, ""),
        'text = """\n>>> 1\n%time\n"""\ntext': ("\n>>> 1\n%time\n", ""),
    }
    with generous.session("python") as session:
        assert values(session, "import threading; threading.active_count()") == [1]
        for step, (value, printed) in steps.items():
            result = session.run(step)
            assert (result.error, result.value, result.stderr) == (None, value, ""), step
            assert printed in result.stdout and bool(printed) == bool(result.stdout), step
            assert "\x1b" not in result.stdout


def test_an_error_in_or_after_a_magic_ends_the_step_at_its_line(client):
    steps = {
        "\n\n!true\n1 / 0": ("ZeroDivisionError", 4),
        "\n%time 1 / 0\nwent_on = 1": ("ZeroDivisionError", 2),
        "%%capture\nx = 1\n1 / 0": ("ZeroDivisionError", 3),
        "\n!true\nx = = 1": ("SyntaxError", 3),
        "\nif 1:\n  if 1: pass\n x": ("IndentationError", 4),
        "%nothing": ("UsageError", 1),
        "%%bash\nexit 3": ("CalledProcessError", 1),
        "\nnext(iter(()))": ("StopIteration", 2),
        "%%capture\nnext(iter(()))": ("StopIteration", 2),
        "went_on": ("NameError", 1),
        "time": ("NameError", 1),
    }
    with client.session("python") as session:
        for step, expected in steps.items():
            error = session.run(step).error
            assert (error.type, error.line) == expected, step
            assert "/IPython/" not in error.traceback
        assert "\n    1 + 1 / 0\n        ~~^~~\n" in session.run("1 + 1 / 0").error.traceback


@pytest.mark.parametrize(
    "step",
    [
        "while True: pass",
        "await asyncio.sleep(1.5)",
        *(
            pytest.param(step, marks=full)
            for step in (
                "time.sleep(60)",
                "while await asyncio.sleep(0, True): time.sleep(60)",
                "asyncio.run(asyncio.sleep(60))",
                "subprocess.run(['sleep', '60'])",
                "!sleep 60",
                "lines = !sleep 60",
            )
        ),
    ],
)
def test_a_timeout_stops_the_step_and_keeps_the_variables(client, step):
    with client.session("python") as session:
        session.run("import asyncio, subprocess, time; n = 1")
        result = session.run(f"n = 2\n{step}\nn = 3", limits=Limits(timeout=0.5))
        assert (result.status, result.session_ended) == ("timeout", False)
        pending = "await asyncio.sleep(0)\nn, len(asyncio.all_tasks())"
        assert values(session, pending) == [[2, 1]]


def test_an_exit_ends_only_the_step(client):
    tests = "import unittest\nclass T(unittest.TestCase):\n def test(self): assert n == {}\nunittest.main()"  # fmt: skip  # noqa: E501
    with client.session("python") as session:
        exits = ("n = 1; exit(0); n = 2", "import sys; sys.exit()", tests.format(1))
        assert (
            values(session, *exits, "import asyncio; await asyncio.sleep(0); quit()") == [None] * 4
        )
        for step, code in (("\nexit(3)", "3"), ("exit('why')", "1: why"), (tests.format(2), "1")):
            error = session.run(step).error
            assert (error.type, error.message) == ("ExitError", f"exited with code {code}")
        assert values(session, "n, sys.stdin.read()") == [[1, ""]]


@full
def test_a_large_table_has_a_short_preview_and_is_cut_only_if_it_must_be(client):
    make = "import numpy as np, pandas as pd\ndf = pd.DataFrame({'n': range(200_000), 'k': 'a'})"
    with client.session("python", limits=Limits(memory="256MiB")) as session:
        result = session.run(f"{make}\ndf")
        assert result.value == [{"n": n, "k": "a"} for n in range(200_000)]
        assert result.preview.endswith("[200000 rows x 2 columns]") and len(result.preview) < 500
        for step, start in {
            "pd.DataFrame(np.zeros((200_000, 40)))": "  ",
            "np.random.rand(10_000_000)": "array([0.",
            "{'rows': [[0.123456789] * 1000] * 100_000}": '{"rows":[[0.123456789,',
            "pd.DataFrame({'text': ['x' * 100_000] * 5000}, dtype=object)": "  ",
            "'x' * 50_000_000": "'xxx",
        }.items():
            result = session.run(step).raise_for_status()
            assert result.truncated == ("value",), step
            assert result.preview.startswith(start) and len(result.preview) < 9000
        assert values(session, "len(df)") == [200_000]
    script = client.run("python", f"{make}\ndf", last_value=True)
    assert script.preview.endswith("[200000 rows x 2 columns]")


@full
def test_a_steps_value_is_the_json_that_a_tool_would_return(client):
    expressions = (
        "pd.DataFrame({'a%s': [1.5, None], 2: ['x,y', None], 'd': pd.to_datetime([0, None])})",
        "pd.DataFrame({'f': np.float32([0.1]), 'i': pd.array([None], 'Int64'), 'l': [[1]]})",
        "pd.DataFrame({'k': ['a', 'b'], 'n': [True, False]}).set_index('k')",
        "[pd.DataFrame(), pd.DataFrame(index=[1]), pd.Series([], dtype=int), np.zeros((2, 0))]",
        "[pd.Series(range(30_000)), pd.Series(1, index=map(str, range(30_000)))]",
        "[np.arange(60_000).reshape(2, -1), np.matrix([[1]]), np.float32([0.1, 'nan'])]",
        "[np.array([0], 'datetime64[ns]'), np.array([[{}]]), {n: None for n in range(30_000)}]",
        "{1: {2.5: (), None: {3}}, 'b': [b'x', np.array(1), np.array(['a'])]}",
    )
    start, listed = "import numpy as np, pandas as pd\n", ", ".join(expressions)
    tool = client.execute("python", f"{start}def main(): return [{listed}]").raise_for_status()
    with client.session("python") as session:
        assert values(session, start, *expressions)[1:] == tool.value


@full
@pytest.mark.parametrize("mode", ["step", "script", "tool"])
def test_what_is_shown_comes_back_as_files_in_order(generous, mode):
    if mode == "step":
        with generous.session("python") as session:
            result = session.run(SHOWS + "main()")
    elif mode == "script":
        result = generous.run("python", SHOWS + "main()")
    else:
        result = generous.execute("python", SHOWS)
    files = result.raise_for_status().files
    suffixes = ["html", "png", "png", "svg", "md", "png", "png"]
    assert list(files) == [f"figure_{n}.{suffix}" for n, suffix in enumerate(suffixes, 1)]
    assert all(content.startswith(PNG) for name, content in files.items() if name.endswith("png"))
    assert files["figure_1.html"].decode("utf-8-sig") == "<b>é</b>"
    header, row, listed = result.stdout.splitlines()
    assert (len(header.split()), row.split()[-1], listed, result.stderr) == (15, "14", "[1]", "")


@full
def test_a_last_value_is_shown_and_no_name_is_used_twice(client):
    chart = "import plotly.graph_objects as go\nchart = go.Figure(go.Bar(y=[31337]))\n"
    with client.session("python") as session:
        page = session.run(chart + "chart.show()").files["figure_1.html"].decode()
        assert "31337" in page and "plotly.js v" in page and "<script src" not in page
        result = session.run("!rm figure_1.html\nchart")
        assert (list(result.files), result.preview) == (
            ["figure_2.html"],
            "[shown as figure_2.html]",
        )
        table = "import pandas as pd\ntable = pd.DataFrame([1])\n"
        assert session.run(table + "table").files == {}
        assert list(
            session.run("from IPython.display import HTML\nHTML(table.to_html())").files
        ) == ["figure_3.html"]
    assert list(client.run("python", chart + "chart", last_value=True).files) == ["figure_1.html"]


def test_a_call_loads_ipython_only_to_show_something_rich(client):
    source = "import json, sys\ndisplay(1)\nprint(json.dumps('IPython' in sys.modules))"
    assert list(map(json.loads, client.run("python", source).stdout.split())) == [1, False]


@full
def test_a_failed_install_fails_the_step(client):
    with client.session("python") as session:
        for start in ("%pip", "%uv pip", "!pip", "!python -m pip"):
            error = session.run(f"{start} install ./not-a-name\nwent_on = 1").error
            assert (error.type, error.line) == ("InstallError", 1), start
        assert values(session, "'went_on' in dir()") == [False]


@full
def test_an_image_with_no_ipython_or_cloudpickle_has_plain_sessions():
    manifest = (ROOT / "runtimes/python/runtime.toml").read_text()
    manifest = manifest[manifest.index("harness =") :].replace("{runtime}", "{builtin}/python")
    manifest = manifest.replace("[env]\n", '[env]\nPYTHONPATH = "{runtime}"\n')
    with tempfile.TemporaryDirectory(prefix="tc-test-") as runtimes:
        Path(runtimes).chmod(0o755)
        (folder := Path(runtimes, "bare")).mkdir()
        (folder / "runtime.toml").write_text(f'name = "bare"\nextensions = [".py3"]\n{manifest}')
        for name in ("IPython", "cloudpickle"):
            (folder / f"{name}.py").write_text("raise ImportError")
        with Server(f"--runtimes={runtimes}", "--prewarm=false", "--session-idle=2") as server:
            session = server.client.session("bare", name="a")
            start = "import asyncio\ndef f(): pass\nn = await asyncio.sleep(0, [1])\nn"
            assert values(session, start, "exit()") == [[1], None]
            assert session.run("display(n)").stdout == "[1]\n"
            assert session.run("%time 1").error.type == "SyntaxError"
            assert session.run("while True: pass", limits=Limits(timeout=0.5)).status == "timeout"
            eventually(lambda: not server.client.list_sessions()[0].live)
            result = session.run("n")
            assert result.value == [1] and "f (" in result.notes[0]


@full
def test_a_chart_saved_in_mnt_data_comes_back_once(client):
    source = "import matplotlib.pyplot as plt; plt.plot([1]); plt.savefig('/mnt/data/chart.png')"
    assert list(client.run("python", source).files) == ["chart.png"]
