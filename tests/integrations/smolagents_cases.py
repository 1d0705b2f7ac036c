"""ToolcellExecutor beside smolagents' own executor. test_smolagents.py runs this file."""

import collections
import dataclasses
import datetime as dt
import gc
import json
import os
import sys
import threading
import time
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import pydantic
import pytest
from PIL import Image
from smolagents import ChatMessage, CodeAgent, FinalAnswerTool, Model, tool
from smolagents.local_python_executor import PythonExecutor

import toolcell
from toolcell.smolagents import ToolcellExecutor


@pytest.fixture(scope="module")
def client(request):
    if address := os.environ.get("ADDRESS"):
        return toolcell.Client(address)
    return request.getfixturevalue("server").client  # In the trial of the lowest versions.


class Scripted(Model):
    def __init__(self, *steps):
        super().__init__()
        self.steps = list(steps)

    def generate(self, messages, **_):
        code = self.steps.pop(0) if self.steps else "final_answer('no more steps')"
        return ChatMessage(role="assistant", content=f"<code>\n{code}\n</code>")


@pytest.fixture
def new_agent(client):
    made = []

    def new(*steps, local=False, tools=(), options=None, **more):
        executor = None if local else ToolcellExecutor(client, **options or {})
        tools = [add, fail, *tools]
        made.append(
            CodeAgent(tools, Scripted(*steps), executor=executor, verbosity_level=-1, **more)
        )
        return made[-1]

    yield new
    for agent in made:
        agent.cleanup()


def seen(agent):
    """What the model is shown of each step."""
    steps = [step for step in agent.memory.steps if hasattr(step, "observations")]
    return [(step.observations, step.error and str(step.error)) for step in steps]


def errors(agent):
    return [error for _, error in seen(agent)]


class OutOfStock(LookupError):
    pass


@tool
def add(a: int, b: int = 10) -> int:
    """Adds.

    Args:
        a: One number.
        b: Another.
    """
    return a + b


@tool
def fail(kind: str) -> str:
    """Raises.

    Args:
        kind: Which error.
    """
    if kind == "json":
        json.loads("{")
    if kind == "text":
        b"\xff".decode()
    if kind == "group":
        raise ExceptionGroup("several", [ValueError()])
    raise {"key": KeyError("tea"), "own": OutOfStock("no tea", 2), "os": OSError(2, "gone")}[kind]


def giving(function):
    @tool
    def app(value: object = None) -> object:
        """Runs in the app.

        Args:
            value: Anything.
        """
        return function(value)

    return app


STEPS = {
    "state": ["x = 2", "def f(n):\n    return n * x\nimport math", "final_answer(f(math.pi))"],
    "logs": ["print('é', 1)\nprint([2])\n'value'", "print('before')\n1 / 0", "print('after')"],
    "state after an error": ["x = 1\ny = int('z')\nx = 2", "x"],
    "values": ["1, 'a', {2: {3}}", "x = [1.5]", "x += [2]", "y: int = 3", "import re", "'a';"],
    "values of blocks": ["if 1:\n    2\nelse:\n    3", "for i in range(3):\n    i * 2\n    None"],
    "math": ["sqrt(16) + floor(2.5)"],
    "long output": ["print('ab' * 40_000)", "'xy' * 900_000", "list(range(200_000))"],
    "syntax error": ["print('never')\nx = (1,\ny = 2 2", "final_answer(1)"],
    "keyword answer": ["final_answer(answer={'a': (1, 2)})\nprint('never')"],
    "no answer": ["final_answer(None)"],
    "answer in a loop": ["def f():\n    for i in range(9):\n        final_answer(i)\nf()"],
    "answer in try": ["try:\n    final_answer(1)\nexcept Exception:\n    print('caught')"],
    "answer in bare try": ["try:\n    final_answer(1)\nexcept:\n    pass\nfinally:\n    print(2)"],
    "wrong answer": ["final_answer(1, 2)", "final_answer = 3\nfinal_answer(final_answer)"],
    "arguments": ["add(1), add(1, 2), add(b=1, a=5), add({'a': 1}), list(map(add, [1]))", "add()"],
    "a tool in a later step": ["def f():\n    return add(1)\n0", "f()"],
    "a tool raises": ["print(1)\nfail('key')", "fail('own')", "fail('os')", "fail('json')"],
    "it raises an odd class": ["fail('text')", "fail('group')"],
    "the code catches it": [
        "try:\n    fail('key')\nexcept KeyError as e:\n    print(e, e.args)",
        "try:\n    fail('own')\nexcept LookupError as e:\n    print([e])",
        "try:\n    fail('os')\nexcept FileNotFoundError as e:\n    print(e, e.errno)",
        "import json\ntry:\n    fail('json')\nexcept json.JSONDecodeError as e:\n    print(e)",
    ],
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_as_in_the_local_executor(new_agent, name):
    ours, local = (
        new_agent(*STEPS[name], local=local, additional_authorized_imports=["json"])
        for local in (False, True)
    )
    assert ours.run("Go.") == local.run("Go.")
    if name == "syntax error":  # The blanks before the caret may differ.
        assert errors(ours)[0].split() == errors(local)[0].replace("^", " ^").split()
    else:
        assert seen(ours) == seen(local)


def test_runs_share_variables_as_in_the_local_executor(new_agent):
    steps = ["items.append(2); n = 7; x = 1; final_answer(0)", "final_answer([items, n, x])"] * 2
    for agent in (new_agent(*steps), new_agent(*steps, local=True)):
        agent.run("Go.", additional_args={"items": [1], "n": 1})
        assert agent.run("Again.", reset=False) == [[1, 2], 1, 1]
        agent.run("Again.", additional_args={"items": [1]})
        assert agent.run("Again.") == [[1, 2], 1, 1]


def test_a_custom_final_answer_runs_in_the_app(new_agent):
    class Cited(FinalAnswerTool):
        inputs = {name: {"type": "string", "description": ""} for name in ("answer", "source")}

        def forward(self, answer, source):
            if not source:
                raise ValueError("cite a source")
            return threading.current_thread(), answer, source  # It never has to cross.

    agent = new_agent("final_answer('a', '')", "final_answer('a', source='b')", tools=[Cited()])
    assert agent.run("Go.") == (threading.current_thread(), "a", "b")
    assert errors(agent)[0].endswith("ValueError: cite a source")


def test_the_code_is_in_the_sandbox_and_the_tools_are_not(new_agent, monkeypatch, tmp_path):
    monkeypatch.setenv("APP_KEY", "hush")
    code = f"import os\nfinal_answer([app(), os.getenv('APP_KEY'), os.path.exists('{tmp_path}')])"
    agent = new_agent(code, tools=[giving(lambda _: len(os.environ["APP_KEY"]))])
    assert agent.run("Go.") == [4, None, False]
    assert isinstance(agent.python_executor, PythonExecutor)


def test_tools_can_be_called_from_threads_and_not_overwritten(new_agent):
    threads = "from concurrent.futures import ThreadPoolExecutor as Pool\n"
    agent = new_agent("add = 1", threads + "final_answer(list(Pool(4).map(add, range(20))))")
    assert agent.run("Go.") == list(range(10, 30))
    assert "Cannot assign to name 'add'" in errors(agent)[0]


def plain_values():
    oslo = ZoneInfo("Europe/Oslo")
    return [
        [None, True, 10**40, -0.0, float("nan"), float("inf"), 1j, "é\ud800\0", b"\xff", ["bytes"]],
        [(), {1}, frozenset(), {(1, 2): 3, 1: 2, "1": 4}, bytearray(b"a"), range(1, 9, 2)],
        [collections.Counter("aab"), collections.OrderedDict(a=1), collections.deque([1])],
        [Decimal("1.10"), Fraction(1, 3), uuid.UUID(int=5), Path("a/b"), dt.timedelta(-1, 2, 3)],
        [dt.date(2020, 1, 2), dt.time(1, 2), dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=oslo)],
        [dt.datetime(2020, 1, 2, tzinfo=dt.UTC), dt.datetime(2020, 1, 2, 3, 4, 5, 6)],
    ]


def there_and_back(new_agent, value):
    """It crosses as a variable, an argument, a tool's result and a final answer."""
    agent = new_agent("final_answer(app([value])[0])", tools=[giving(lambda value: value)])
    answer = agent.run("Go.", additional_args={"value": value})
    assert errors(agent) == [None]
    return answer


def test_plain_values_cross(new_agent):
    assert repr(there_and_back(new_agent, plain_values())) == repr(plain_values())


def test_arrays_and_frames_cross(new_agent):
    import numpy as np
    import pandas as pd

    days = pd.date_range("2020-03-28", periods=3, tz="Europe/Oslo", name="day")
    frame = pd.DataFrame(
        {
            "float": np.array([0.1, np.nan, np.inf], "float32"),
            "text": ["a", None, "nan"],
            "objects": pd.Series(["a", "b", None], dtype=object),
            "mixed": [[1], {"a": 2}, pd.Timestamp("2020-01-01 00:00:00.000000001")],
            "nullable": pd.array([2**60 + 1, None, 3], "Int64"),
            "flag": pd.array([True, None, False]),
            "kind": pd.Categorical(["x", None, "y"], ["y", "x"], ordered=True),
            "bin": pd.cut([1, 5, 9], 2),
            "when": days,
            "naive": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
            "span": days - days[0],
            "month": pd.period_range("2020-01", periods=3, freq="M"),
        }
    )
    frames = [frame, frame.set_index(days), frame[:0], frame[[]], frame[["text", "text"]]]
    frames += [frame.groupby(["when", "month"]).agg({"float": ["min", "max"]}), pd.DataFrame()]
    series = [frame["objects"], frame["text"].value_counts(), frame.iloc[0]]
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.array(["é"]), np.empty((0, 2))]
    arrays += [np.array([[1, "a"]], object), np.float32(0.1), np.float64(2), np.bool_(True)]
    back = there_and_back(new_agent, [frames, series, arrays])
    for got, sent in zip(back[0], frames, strict=True):
        pd.testing.assert_frame_equal(got, sent, check_exact=True)
    for got, sent in zip(back[1], series, strict=True):
        pd.testing.assert_series_equal(got, sent, check_exact=True)
    assert repr(back[2]) == repr(arrays)
    code = "df.loc[0, 'float'] = 2; a[0] = 5; final_answer([df['float'][0], a.sum()])"
    assert new_agent(code).run("Go.", additional_args={"df": frame, "a": np.ones(2)}) == [2, 6]


def test_images_cross(new_agent):
    from smolagents import AgentImage

    picture = Image.radial_gradient("L").resize((9, 5))
    images = [picture.convert(mode) for mode in ("1", "L", "RGB", "RGBA", "CMYK", "F")]
    images.append(Image.merge("RGB", [picture, picture.rotate(90), picture]).quantize(4))
    back = there_and_back(new_agent, [*images, AgentImage(picture)])
    for got, sent in zip(back, [*images, picture], strict=True):
        assert (got.mode, got.convert("RGBA")) == (sent.mode, sent.convert("RGBA"))
    answer = new_agent("final_answer(app().rotate(180))", tools=[giving(lambda _: picture)]).run("")
    assert isinstance(answer, AgentImage) and answer.to_raw() == picture.rotate(180)


def test_a_value_may_be_larger_than_the_servers_input(new_agent):
    agent = new_agent("final_answer(app()[::-1])", tools=[giving(lambda _: data)])
    data = os.urandom(13 << 20)
    assert agent.run("Go.") == data[::-1]


def test_the_apps_records_have_their_fields_and_come_back_as_themselves(new_agent):
    @dataclasses.dataclass
    class Line:
        item: str
        key: str = dataclasses.field(default="hush", repr=False)

    class Order(pydantic.BaseModel):
        lines: list[Line]

    order = Order(lines=[Line("tea")])
    steps = ["o = app(); print(o)", "o.lines.clear(); app(o)", "final_answer(app())"]
    agent = new_agent(*steps, tools=[giving(lambda _: order)])
    assert agent.run("Go.") is order
    assert "logs:\nOrder(lines=[Line(item='tea')])\n" in seen(agent)[0][0]
    assert "this Order has changed" in errors(agent)[1]


def test_a_value_that_cannot_cross_is_an_error(new_agent):
    steps = [
        "final_answer([object()])",
        "app(x for x in 'a')",
        "app()",
        "x = []; x.append(x); app(x)",
        "app(range(10**12))",
        "import numpy; final_answer(numpy.ma.array([1], mask=[True]))",
    ]
    agent = new_agent(*steps, tools=[giving(lambda _: threading.Lock())])
    assert agent.run("Go.") == "no more steps"
    said = ["type object cannot", "type generator cannot", "app ran, but", "contains itself"]
    said += ["ranges or indexes of over", "type MaskedArray cannot"]
    for part, error in zip(said, errors(agent), strict=False):
        assert part in error
    with pytest.raises(toolcell.InvalidArgumentError, match=r"additional_args\['db'\].*type lock"):
        agent.run("Go.", additional_args={"db": threading.Lock()})


def test_a_steps_own_value_may_stay_in_the_sandbox(new_agent):
    agent = new_agent("import re\nm = re.match('a', 'a')", "final_answer(m.group())")
    assert agent.run("Go.") == "a"
    assert seen(agent)[0][0].endswith("<re.Match object; span=(0, 1), match='a'>")
    assert repr(agent.memory.steps[1].action_output) == "<a Match that stays in the sandbox>"


def test_a_value_that_needs_a_library_names_it(new_agent, monkeypatch):
    monkeypatch.setitem(sys.modules, "numpy", None)
    agent = new_agent("import numpy; a = numpy.ones(1)", "final_answer(a)", "final_answer(1)")
    assert agent.run("Go.") == 1
    assert errors(agent)[0] is None and "the value needs numpy" in errors(agent)[1]


def test_a_malformed_request_calls_nothing(new_agent):
    calls = []
    values = [["pickle", "gAQu"], ["array", "|O8", ["tuple", 1], "AAAAAAAAAAA="], ["record", "", 1]]
    requests = [["call", "app", ["tuple", ["tuple", each], ["dict"]]] for each in values]
    code = "import json\nfinal_answer([call_tool('smolagents', [0, json.dumps(r), False])[0] "
    agent = new_agent(code + f"for r in {requests}])", tools=[giving(calls.append)])
    assert ["cannot be rebuilt" in reply for reply in agent.run("Go.")] == [True] * 3
    assert calls == []


def test_any_installed_module_can_be_imported(new_agent):
    steps = ["import csv, sqlite3", "import no_such_module", "import sys; sys.exit(3)"]
    agent = new_agent(*steps, additional_authorized_imports=["csv", "no_such_module"])
    agent.run("Go.")
    assert errors(agent)[0] is None and "not installed in the sandbox" in errors(agent)[1]
    assert errors(agent)[2].endswith("SystemExit: 3")


def test_the_agent_goes_on_after_a_timeout(new_agent):
    spin = (
        "x = 1; print('started')\nwhile True:\n    try:\n        x = 2\n    except:\n        pass"
    )
    agent = new_agent(spin, "final_answer(x)", options={"timeout_seconds": 2})
    assert agent.run("Go.") == 2
    too_long = "Code execution exceeded the maximum execution time of 2 seconds"
    assert seen(agent)[0] == ("Execution logs:\nstarted\n", too_long)


def test_the_agent_goes_on_after_a_crash(new_agent):
    agent = new_agent("import os; os._exit(1)", "final_answer(add(n))")
    assert agent.run("Go.", additional_args={"n": 1}) == 11
    assert errors(agent)[0] and "Its variables were lost" in seen(agent)[1][0]


@pytest.mark.parametrize("local", [True, False])
def test_a_managed_agent_has_its_own_variables(new_agent, local):
    named = {"name": "helper", "description": "Helps."}
    helper = new_agent("x = add(n)", "final_answer(x)", local=local, **named)
    code = "x = 0\nreport = helper(task='Add.', additional_args={'n': 5})"
    boss = new_agent(code, "final_answer([x, report[-2:]])", managed_agents=[helper])
    assert boss.run("Go.") == [0, "15"]


def test_a_slow_managed_agent_does_not_use_the_steps_time(new_agent):
    slow = giving(lambda _: time.sleep(3.5))  # Also over the server's default timeout.
    helper = new_agent("app(); final_answer(7)", tools=[slow], name="helper", description="Helps.")
    options = {"timeout_seconds": 3}
    boss = new_agent("final_answer(helper('Wait.'))", managed_agents=[helper], options=options)
    assert boss.run("Go.").endswith("7")


def test_the_limit_timeout_bounds_the_tools_time_too(new_agent):
    options = {"limits": toolcell.Limits(timeout=1.5)}
    slow = giving(lambda _: time.sleep(2))
    agent = new_agent("for _ in range(9): app()", "final_answer(1)", tools=[slow], options=options)
    assert agent.run("Go.") == 1
    assert "with its tools and managed agents, ran out of time" in errors(agent)[0]


def test_two_agents_cannot_share_an_executor(new_agent):
    helper = new_agent(name="helper", description="Helps.")
    boss = new_agent("helper('Go.')", "final_answer(add(1))", managed_agents=[helper])
    helper.python_executor = boss.python_executor
    assert boss.run("Go.") == 11
    assert "Give each agent its own" in errors(boss)[0]


def test_an_idle_agent_makes_room_and_keeps_its_variables(new_agent, client):
    first = "items.append(2)\ndef f():\n    return add(sum(items))\nfinal_answer(0)"
    agent = new_agent(first, "final_answer(f())")
    agent.run("Go.", additional_args={"items": [1]})
    with client.session("python"), client.session("python"):  # All that the server has room for.
        pass
    assert agent.run("Again.", reset=False) == 13
    assert seen(agent)[-1] == ("Execution logs:\nLast output from code snippet:\n13", None)


def test_the_session_goes_with_the_agent(client):
    def names():
        return {each.name for each in client.list_sessions()}

    before = names()
    model = Scripted("x = 1", "final_answer(x)", "final_answer('x' in dir())")
    with CodeAgent([], model, executor=ToolcellExecutor(client), verbosity_level=-1) as agent:
        assert agent.run("Go.") == 1 and len(names() - before) == 1
    assert names() <= before
    assert agent.run("Again.") is False and len(names() - before) == 1
    del agent
    gc.collect()
    assert names() <= before


def test_a_server_that_is_down_fails_the_run(tmp_path):
    executor = ToolcellExecutor(toolcell.Client(f"unix:{tmp_path}/none"))
    with pytest.raises(toolcell.UnavailableError):
        CodeAgent([], Scripted(), executor=executor, verbosity_level=-1).run("Go.")
