"""Runs smolagents_cases.py and the guide where the real smolagents is installed."""

import re
import sys
from pathlib import Path

import pytest
from real_clients import client_environment
from servers import ROOT, Server

from toolcell import FailedPreconditionError
from toolcell.smolagents import ToolcellExecutor

OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@pytest.fixture(scope="module")
def run_python():
    # The cases rely on the default timeout being short, and on there being few live sessions.
    flags = ("--prewarm=false", "--timeout=3", "--max-timeout=120", "--sessions=2")
    with client_environment("smolagents") as environment, Server(*flags) as server:

        def run(*arguments):
            done = environment.run("python", *arguments, env=OFFLINE | {"ADDRESS": server.address})
            assert done.returncode == 0, done.stdout[-12000:] + done.stderr[-4000:]
            return done.stdout

        yield run


@pytest.mark.full
@pytest.mark.xdist_group("smolagents")
def test_the_cases_pass(run_python):
    cases = Path(__file__).with_name("smolagents_cases.py")
    options = (
        "-q",
        "--tb=short",
        "-rN",
        "--noconftest",
        "--config-file=/dev/null",
        "-pno:cacheprovider",
    )
    assert re.search(r"\n\d+ passed", run_python("-m", "pytest", *options, cases))


@pytest.mark.full
@pytest.mark.xdist_group("smolagents")
def test_the_guide_runs(run_python):
    guide = (ROOT / "docs/guides/smolagents.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", guide, re.S))
    program = program.replace("toolcell.local()", "toolcell.Client(os.environ['ADDRESS'])")
    model = 'Scripted(\'open("report.csv", "w").write("a,b"); final_answer(6 * 7)\')'
    start = f"import os, sys; sys.path[0] = {str(Path(__file__).parent)!r}\n"
    start += "from smolagents_cases import Scripted\n"
    printed = run_python("-c", start + program.replace("InferenceClientModel()", model))
    said = re.findall(r"# prints (.*)", program)
    assert said and set(said) <= set(printed.splitlines())


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "smolagents.local_python_executor", None)
    with pytest.raises(FailedPreconditionError, match=r"toolcell\[smolagents\]"):
        ToolcellExecutor(None)
