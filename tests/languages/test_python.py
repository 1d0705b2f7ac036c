"""What Python adds to the conformance table: types, figures, notebook steps and HTTP clients."""

import json
import subprocess
import sys

import pytest
from servers import Server
from web_origin import web_origin

MODELS = {
    "pydantic": """
from pydantic import BaseModel
class Line(BaseModel):
    quantity: int
class Order(BaseModel):
    day: date
    lines: list[Line]
""",
    "dataclass": """
from dataclasses import dataclass
@dataclass
class Line:
    quantity: int
@dataclass
class Order:
    day: date
    lines: list[Line]
""",
    "TypedDict": """
from typing import TypedDict
class Line(TypedDict):
    quantity: int
class Dated(TypedDict):
    day: date
class Order(Dated):
    lines: list[Line]
""",
}
TYPED_MAIN = '''
def main(order: Order):
    """Counts an order.

    In full.
    """
    fields = order if isinstance(order, dict) else vars(order)
    return [type(order).__name__, fields["day"].year, fields["lines"]]
'''
POINT = "from dataclasses import dataclass\n@dataclass\nclass Point:\n    x: int\n"
PYPLOT = "import matplotlib.pyplot as plt\n"
DRAWS = {"preload": ["matplotlib.pyplot"]}


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    with web_origin() as plain, web_origin(tmp_path_factory.mktemp("tls")) as secure:
        yield {"http": plain, "https": secure}


@pytest.fixture(scope="module")
def client(origins):
    allowed = ",".join(origin.host for origin in origins.values())
    with Server("--prewarm=false", f"--allow-network={allowed}") as server:
        yield server.client


@pytest.mark.parametrize("header", ["", "from __future__ import annotations\n"])
@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.full
def test_a_typed_parameter_is_an_instance_and_gives_the_schema(client, kind, header):
    source = f"{header}from datetime import date\n{MODELS[kind]}{TYPED_MAIN}"
    good = {"day": "2024-02-29", "lines": [{"quantity": 2}]}
    expected = ["dict" if kind == "TypedDict" else "Order", 2024, [{"quantity": 2}]]
    assert client.execute("python", source, good).value == expected

    bad = client.execute("python", source, {"lines": [{"quantity": "many"}]}, preload=["pydantic"])
    assert bad.status == "invalid_input"
    assert "/day: Field required" in bad.error.message
    assert "/lines/0/quantity" in bad.error.message

    name = f"order_{kind.lower()}_{len(header)}"
    tool = client.register_tool(name, "python", source)
    assert tool.description == "Counts an order.\n\nIn full."
    assert tool.input_schema["required"] == ["day", "lines"]
    assert tool.input_schema["$defs"]["Line"]["properties"]["quantity"]["type"] == "integer"
    assert client.call(name, good).value == expected


@pytest.mark.parametrize(
    ("entry", "input", "value"),
    [
        ("def main(p: list[Point]): return p[0].x", [{"x": 1}], 1),
        ("def main(p: Point | None): return p", None, None),
        ("async def main(p: 'Point'): return p.x", {"x": 1}, 1),
        ("def locate(p: Point): return p.x", {"x": 1}, 1),
        ("class T:\n    def run(self, p: Point): return p.x\nmain = T().run", {"x": 1}, 1),
        (
            "import functools\ndef inner(p: Point): return p.x\n"
            "main = functools.wraps(inner)(lambda *given: inner(*given))",
            {"x": 1},
            1,
        ),
    ],
)
def test_other_ways_to_type_the_parameter(client, entry, input, value):
    result = client.execute("python", POINT + entry, input, name="locate", preload=["pydantic"])
    assert (result.status, result.value) == ("ok", value)


@pytest.mark.parametrize("hint", ["", ": dict", ": dict[str, int]", ": 'OnlyForTheChecker'"])
def test_an_untyped_tool_loads_nothing(client, hint):
    source = (
        f"import sys\ndef main(x{hint}): return [x, {{'pydantic', 'typing'}} & {{*sys.modules}}]"
    )
    assert client.execute("python", source, {"a": "1"}).value == [{"a": "1"}, []]


@pytest.mark.parametrize(("entry", "value"), [("main(): return 7", 7), ("main(n): return n", 1)])
def test_a_cached_entry_point_gets_the_input_only_if_it_takes_one(client, entry, value):
    source = f"import functools\n@functools.cache\ndef {entry}"
    assert client.execute("python", source, 1).value == value


def test_registering_a_typed_tool_preloads_pydantic_and_does_not_call_it(client):
    source = f'''"""From the module."""
import sys
early = "pydantic" in sys.modules
{POINT}
def main(p: Point): return early if p.x else 1 / 0
'''
    assert client.register_tool("early", "python", source).description == "From the module."
    assert client.call("early", {"x": 1}).value is True


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("plt.plot([1]); plt.figure(); plt.plot([2])", ["figure_1.png", "figure_2.png"]),
        ("plt.plot([1]); plt.show(); plt.plot([2]); plt.show()", ["figure_1.png", "figure_2.png"]),
        ("plt.plot([1]); plt.show(); plt.close()", ["figure_1.png"]),
        ("plt.plot([1]); plt.show(block=False); plt.plot([2])", ["figure_1.png"]),
        ("plt.plot([1]); plt.savefig('a.png'); plt.show()", ["a.png"]),
        ("plt.plot([1]); plt.show(); plt.savefig('a.png')", ["a.png"]),
        ("plt.plot([1]); plt.show(); plt.savefig('figure_1.png')", ["figure_1.png"]),
        (
            "plt.figure(layout='constrained'); plt.colorbar(plt.imshow([[1]])); plt.savefig('a')",
            ["a.png"],
        ),
        ("plt.plot([1]); plt.gcf().savefig('a.png', dpi=50, bbox_inches='tight')", ["a.png"]),
        ("plt.plot([1]); plt.savefig('a.png'); plt.clf()", ["a.png"]),
        (
            "plt.plot([1]); plt.savefig('figure_1.png'); plt.plot([2])",
            ["figure_1.png", "figure_2.png"],
        ),
        ("import io; plt.plot([1]); plt.savefig(io.BytesIO())", []),
        ("plt.plot([1]); plt.savefig('/tmp/a.png')", ["figure_1.png"]),
        ("import os; os.chdir('/tmp'); plt.plot([1])", ["figure_1.png"]),
        ("plt.plot([1]); plt.close(); plt.figure()", []),
    ],
)
@pytest.mark.full
def test_each_figure_comes_back_once(client, code, names):
    result = client.execute("python", f"{PYPLOT}def main(_): {code}", **DRAWS)
    assert (result.status, result.stderr, sorted(result.files)) == ("ok", "", names)
    assert all(content.startswith(b"\x89PNG") for content in result.files.values())


def test_saving_after_show_saves_the_plot_and_not_a_blank(client):
    source = PYPLOT + "plt.plot([1]); plt.savefig('a.png'); plt.show(); plt.savefig('b.png')"
    files = client.run("python", source, **DRAWS).files
    assert files["a.png"] == files["b.png"]


@pytest.mark.parametrize(
    ("end", "status"), [("plt.show()", "ok"), ("exit()", "ok"), ("1 / 0", "error")]
)
@pytest.mark.full
def test_a_script_that_picks_its_own_back_end_sends_its_figure(client, end, status):
    source = f"import matplotlib\nmatplotlib.use('Agg')\n{PYPLOT}plt.plot([1])\n{end}"
    result = client.run("python", source)
    assert (result.status, list(result.files)) == (status, ["figure_1.png"])


def test_a_figure_that_cannot_be_drawn_is_the_error(client):
    result = client.execute("python", PYPLOT + r"def main(_): plt.title(r'$\nope$')", **DRAWS)
    assert result.status == "error" and "nope" in result.error.message


def test_a_session_sends_each_figure_once(client):
    steps = [PYPLOT + "fig, axes = plt.subplots(); axes.plot([1])", "1", "plt.plot([2]); plt.gcf()"]
    steps += ["axes.set_title('again'); fig", "2"]
    with client.session("python", **DRAWS) as session:
        sent = [list(session.run(step).files) for step in steps]
    assert sent == [["figure_1.png"], [], ["figure_2.png"], ["figure_3.png"], []]


def test_a_step_has_the_value_that_a_notebook_shows(client):
    steps = {
        "x = 2": None,
        "x; x + 1  # A comment": 3,
        "'é';": None,
        "": None,
        "{'a': (1, float('nan'))}": {"a": [1, None]},
        "{'a': 1}.keys()": ["a"],
        "[int]": "[<class 'int'>]",
        "import itertools\ncounter = itertools.count()\ncounter": "count(0)",
        "next(counter)": 0,
        "range(10**12)": "range(0, 1000000000000)",
        "import asyncio\ntask = asyncio.create_task(asyncio.sleep(0.01, 7))\nawait task": 7,
        "task.get_loop() is asyncio.get_running_loop() and await task": 7,
        "asyncio.run(asyncio.sleep(0, 8))": 8,
        "import pickle\nclass Box: size = 3\npickle.loads(pickle.dumps(Box())).size": 3,
        "from pathlib import Path\nPath('own.py').write_text('N = 4')\nimport own\nown.N": 4,
        "import os\nif child := os.fork(): os.waitpid(child, 0)\nbool(child)": True,
        "__name__": "__main__",
    }
    with client.session("python") as session:
        for step, value in steps.items():
            result = session.run(step)
            assert (result.error, result.value) == (None, value), step


@pytest.mark.parametrize(
    "source",
    [
        "valu = 'é'\nprint(value)",
        "import json\ntry: json.loads('{')\nexcept ValueError as e: raise KeyError(1) from e",
        "raise ExceptionGroup('both', [ValueError(1), KeyError(2)])",
        "e = ValueError(1)\ne.add_note('a note')\ne.__context__ = e\nraise e",
    ],
)
def test_a_scripts_traceback_is_the_real_interpreters(client, tmp_path, source):
    (tmp_path / "main.py").write_text(source)
    real = subprocess.run([sys.executable, tmp_path / "main.py"], capture_output=True, text=True)
    assert client.run("python", source).stderr == real.stderr.replace(
        str(tmp_path), "/scratch/tool"
    )


def test_a_traceback_shows_the_lines_of_each_step(client):
    with client.session("python") as session:
        session.run("def divide(n):\n    return 1 / n")
        syntax = session.run("kept = 1\nb = = 2").error
        error = session.run("kept = 2\n\ndivide(0)").error
        awaited = session.run("import asyncio\n1 / await asyncio.sleep(0, 0)").error
        assert session.run("bytearray(2**60)").error.type == "MemoryError"
        assert session.run("kept").value == 2
    assert (syntax.type, syntax.line, error.line) == ("SyntaxError", 2, 3)
    assert '"<step 3>", line 3, in <module>\n    divide(0)' in error.traceback
    assert '"<step 1>", line 2, in divide\n    return 1 / n' in error.traceback
    assert error.traceback.count("File ") == 2
    assert awaited.traceback.count("File ") == 1 and awaited.line == 2


def test_call_tool_converts_its_input_and_works_from_threads(client):
    source = """
from concurrent.futures import ThreadPoolExecutor
def main(_):
    with ThreadPoolExecutor(4) as threads:
        return [call_tool("relay"), *threads.map(call_tool, ["relay"] * 3, [{1}, (2,), b"3"])]
"""
    result = client.execute("python", source, tools={"relay": lambda given: given})
    assert result.value == [None, [1], [2], "3"]


def test_a_tool_error_has_a_status_and_the_line_of_the_call(client):
    source = "def main(_):\n    try: call_tool('a')\n    except ToolError as e: return e.status"
    assert client.execute("python", source).value == "permission_denied"
    error = client.execute("python", "def main(_):\n    call_tool('a')").error
    assert (error.type, error.line) == ("ToolError", 2)
    error = client.execute("python", "def main(_): call_tool('a', object())").error
    assert error.type == "TypeError" and "the input for 'a'" in error.message


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("module", "get"),
    [
        ("urllib.request", "urllib.request.urlopen(url).read()"),
        ("requests", "requests.get(url).text"),
        ("httpx", "httpx.get(url, follow_redirects=True).text"),
    ],
)
def test_http_clients_work_unchanged(client, origins, scheme, module, get):
    origin = origins[scheme]
    trust = "os.environ.update(SSL_CERT_FILE='ca.pem', REQUESTS_CA_BUNDLE='ca.pem')"
    source = f"import os, {module}\n{trust if origin.files else ''}\ndef main(url): return {get}"
    url = f"{origin.url}/?to=/end"
    result = client.execute("python", source, url, network=[origin.host], files=origin.files)
    assert result.ok, result
    assert json.loads(result.value)["path"] == "/end"
    assert client.execute("python", source, url, files=origin.files).status == "error"
