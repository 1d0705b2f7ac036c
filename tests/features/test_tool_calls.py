"""What is common to all languages. Each one's own cases are in the conformance table."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel
from servers import CELL, Server, eventually

from toolcell import Limits, NotFoundError, PermissionDeniedError

RELAY = """
def main(x):
    try:
        return call_tool(*x)
    except ToolError as error:
        return f"{error.status}: {error}"
"""


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """One cell and no room to spare."""
    folder = tmp_path_factory.mktemp("tools")
    for name, tools, file, source in [
        ("down", ["down"], "main.py", "main = lambda n: n and 1 + call_tool('down', n - 1)"),
        ("typed", ["down"], "main.ts", "export const main = (n: number) => call_tool('down', n)"),
        ("uses", ["down", "gap"], "main.py", "main = lambda name: call_tool(name, 0)"),
        ("slow", [], "main.sh", "sleep 7030"),
    ]:
        (folder / name).mkdir()
        (folder / name / "tool.toml").write_text(f"tools = {tools}")
        (folder / name / file).write_text(source)
    flags = ["--cells=1", "--max-tool-calls=20", "--max-tool-depth=3", "--max-input=1MiB"]
    with Server(f"--tools={folder}", "--allow-tools=*", "--prewarm=false", *flags) as server:
        yield server


def test_every_language_reaches_a_registered_tool(generous, language):
    name, programs = language
    generous.register_tool("relay", "ruby", "def main(x) = [x]", replace=True)
    assert generous.execute(name, programs["calls_tools"], 5, tools=["relay"]).value == [[5], [5]]


@pytest.mark.parametrize(
    ("language", "source", "probe"),
    [
        (
            "python",
            "[tools.calculate(a=a, b=1)['sum'] for a in range(12)]",
            "'tools' in dir(__builtins__)",
        ),
        (
            "javascript",
            "const all = [...Array(12).keys()].map((a) => tools.calculate({ a, b: 1 }));"
            "(await Promise.all(all)).map((it) => it.sum)",
            "'tools' in globalThis",
        ),
    ],
)
def test_code_that_may_call_tools_has_them_as_attributes(generous, language, source, probe):
    result = generous.run(language, source, tools=["calculate"], last_value=True)
    assert result.value == [*range(1, 13)]
    assert generous.run(language, probe, last_value=True).value is False


def test_schemas_and_grants_are_checked(generous):
    relay = lambda *x: generous.execute("python", RELAY, x, tools=["calculate"]).value
    assert relay("calculate", {"a": 1, "b": 2})["sum"] == 3
    assert relay("calculate", {"a": 1}).startswith("invalid_input: ")
    assert "/b is required" in relay("calculate", {"a": 1})
    assert relay("process_text", {"text": ""}).startswith("permission_denied: ")
    assert 'Did you mean "calculate"' in relay("calculat", {})


def test_what_cannot_be_granted_is_refused_at_once(client, small):
    with pytest.raises(PermissionDeniedError, match="allow_tools"):
        client.execute("python", RELAY, tools=["calculate"])
    with pytest.raises(NotFoundError, match='Did you mean "down"'):
        small.client.execute("python", RELAY, tools=["dwon"])


def test_a_functions_type_is_its_schema(client):
    class Query(BaseModel):
        id: int

    def lookup(query: Query):
        return query.id or object()

    relay = lambda x: client.execute("python", RELAY, ["f", x], tools={"f": lookup}).value
    assert relay({"id": 7}) == 7
    assert relay({}).startswith("invalid_input: ") and "/id" in relay({})
    assert relay({"id": 0}).startswith("error: ") and "JSON" in relay({"id": 0})


def test_a_caller_fills_a_gap_but_replaces_no_tool(small):
    functions = dict.fromkeys(("down", "gap", "other"), lambda _: "mine")
    assert small.client.call("uses", "gap", tools=functions).value == "mine"
    assert small.client.call("uses", "down", tools=functions).value == 0
    assert "may not call" in small.client.call("uses", "other", tools=functions).error.message
    assert 'no tool named "gap"' in small.client.call("uses", "gap").error.message


@pytest.mark.full
def test_depth_count_and_size_are_limited(small):
    assert small.client.call("down", 3).value == 3
    assert "max_tool_depth" in small.client.call("down", 4).error.message
    loop = "main = lambda n: len([call_tool('down', 1) for _ in range(n)])"
    assert small.client.execute("python", loop, 10, tools=["down"]).value == 10
    assert (
        "max_tool_calls" in small.client.execute("python", loop, 11, tools=["down"]).error.message
    )
    large = small.client.execute(
        "py", "main = lambda _: call_tool('down', 'x' * 2**23)", tools="down"
    )
    assert "max_input" in large.error.message


@pytest.mark.full
def test_a_full_pool_does_not_deadlock(small):
    source = """
from concurrent.futures import ThreadPoolExecutor
main = lambda _: list(ThreadPoolExecutor(3).map(call_tool, ["typed", "down", "down"], [1, 2, 0]))
"""
    call = lambda _: small.client.execute("python", source, tools=["typed", "down"]).value
    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(call, range(3))) == [[1, 2, 0]] * 3


@pytest.mark.full
def test_the_outer_deadline_covers_all(small):
    options = {"limits": Limits(timeout=3)}
    result = small.client.execute("python", RELAY, ["slow", 1], tools=["slow"], **options)
    assert result.status == "timeout"
    eventually(lambda: not small.running("sleep 7030"))

    async def wait_for_ever():
        async with small.client._async_copy() as twin:
            tools = {"f": lambda _: asyncio.Event().wait()}
            return await twin.execute("python", RELAY, ["f", 1], tools=tools, **options)

    assert asyncio.run(wait_for_ever()).status == "timeout"


def test_an_async_client_runs_functions_side_by_side(client):
    source = """
from concurrent.futures import ThreadPoolExecutor
main = lambda _: sorted(ThreadPoolExecutor(3).map(call_tool, "fff", range(3)))
"""
    barrier = threading.Barrier(3)

    async def main():
        async with client._async_copy() as twin:
            return await twin.execute("python", source, tools={"f": lambda _: barrier.wait(20)})

    assert asyncio.run(main()).value == [0, 1, 2]


def test_a_cell_outlives_its_calls_to_tools(generous):
    source = f"import os\nmain = lambda _: call_tool('f', {CELL})"
    cells = [generous.execute("python", source, tools={"f": str}).value for _ in range(12)]
    assert None not in cells and len(set(cells)) <= 4
