"""What the agent SDK costs: to install, to import, and for each run beside pydantic-ai.

It exits with 1 if a target is missed.
"""

import asyncio
import re
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from pathlib import Path

import pydantic_ai
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from timing import measure

from toolcell import Agent, Executor, ScriptedModel, ToolCall

RUNS = 400
IMPORTS = 21
BASE = ["chardet", "clevercsv", "docstring-parser", "grpcio", "protobuf", "pydantic"]
# `import google.protobuf` and `import pydantic` load almost nothing, so the baseline imports the
# smallest part of each that is usable.
THE_THREE = "import grpc, google.protobuf, pydantic"
THE_THREE_IN_USE = "import grpc, google.protobuf.descriptor_pool; from pydantic import BaseModel"

Row = tuple[str, float, float, float]


def import_time(statement: str) -> float:
    """In a new interpreter, without its own start. CPU time, which a busy machine changes less."""
    program = f"import time; t = time.process_time(); {statement}; print(time.process_time() - t)"
    return float(subprocess.check_output([sys.executable, "-c", program]))


def import_row(ours: str, theirs: str) -> Row:
    pairs = [(import_time(ours), import_time(theirs)) for _ in range(IMPORTS)]
    mine, base = (statistics.median(times) for times in zip(*pairs, strict=True))
    return f"`{ours}` / `{theirs}`", mine, base, 1.3


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def add_async(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def run_row(function: Callable[..., object], sync: bool) -> Row:
    """Model, tool, model. Both models are async and answer at once, from the tool's result."""
    name, arguments = function.__name__, {"a": 1, "b": 2}
    model = ScriptedModel(ToolCall(name, arguments), lambda r: r.messages[-1].content, repeat=True)
    ours, executor = Agent("adder", model, "Add.", tools=[function]), Executor()

    async def reply(messages, _) -> ModelResponse:
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(name, arguments)])
        return ModelResponse([TextPart(str(messages[-1].parts[0].content))])

    theirs = pydantic_ai.Agent(FunctionModel(reply), instructions="Add.", tools=[function])
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)

    def subject(run_sync: Callable, run: Callable[..., Awaitable], *first: object):
        def once() -> None:
            done = run_sync(*first, "go") if sync else loop.run_until_complete(run(*first, "go"))
            assert done.output == "3"
            model.requests.clear()

        return once

    subjects = {
        "ours": subject(executor.run_sync, executor.run, ours),
        "theirs": subject(theirs.run_sync, theirs.run),
    }
    timings = measure(subjects, RUNS, gap=0)
    loop.close()
    what = "`run_sync`, sync tool" if sync else "`run`, async tool"
    peer = f"pydantic-ai {version('pydantic-ai-slim')}"
    return f"{what} / {peer}", timings["ours"].median, timings["theirs"].median, 0.5


def main() -> None:
    project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())[
        "project"
    ]
    needs = sorted(re.split(r"[^\w-]", each)[0] for each in project["dependencies"])
    print(f"The base install needs: {', '.join(needs)}\n")
    rows = [
        import_row("import toolcell", THE_THREE),
        import_row("import toolcell", THE_THREE_IN_USE),
        import_row("from toolcell import Agent, Executor, tool", THE_THREE_IN_USE),
        run_row(add_async, sync=False),
        run_row(add, sync=True),
    ]
    print(
        "| toolcell / beside | toolcell, ms | beside, ms | ratio | target |\n|---|---|---|---|---|"
    )
    for what, ours, theirs, target in rows:
        verdict = "met" if ours / theirs <= target else "MISSED"
        figures = f"{ours * 1000:.2f} | {theirs * 1000:.2f} | {ours / theirs:.2f}"
        print(f"| {what} | {figures} | {target}, {verdict} |")
    sys.exit(needs != BASE or any(ours / theirs > target for _, ours, theirs, target in rows))


if __name__ == "__main__":
    main()
