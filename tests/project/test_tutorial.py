"""The tutorial works when it is followed word for word, and prints what it shows."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from fake_providers import FakeProvider, Reply
from servers import ROOT, eventually

pytestmark = pytest.mark.full

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
# A block of code, and the block of output that may follow it.
STEPS = re.findall(r"```(sh|python)\n(.*?)```\n(?:\n```text\n(.*?)```)?", TUTORIAL, re.DOTALL)


class Terminal:
    """A shell in an empty folder, with the virtual environment active and no API key."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("OPENAI_")} | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "XDG_STATE_HOME": str(folder / "state"),
            "no_proxy": "127.0.0.1",
        }

    def start(self, command, output, **variables):
        return subprocess.Popen(
            ["bash", "-ec", command],
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, command, **variables):
        return self.start(command, subprocess.PIPE, **variables).communicate()[0]

    @contextlib.contextmanager
    def serving(self, command):
        log = self.folder / "server.log"
        with log.open("w") as output, self.start(f"exec {command}", output) as server:
            try:
                eventually(lambda: "ready on" in log.read_text() or server.poll() is not None, 150)
                assert server.poll() is None, log.read_text()
                yield
            finally:
                server.terminate()


def test_each_step_prints_what_the_tutorial_shows(tmp_path):
    assert sum(bool(shown) for *_, shown in STEPS) == TUTORIAL.count("```text") > 0
    terminal = Terminal(tmp_path)
    with contextlib.ExitStack() as running:
        for language, code, shown in STEPS:
            if language == "python":
                name = re.match(r"# (\S+\.py)\n", code)[1]
                (tmp_path / name).write_text(code)
                assert terminal.run(f"python {name}") == shown
            elif code.startswith("toolcell serve"):
                running.enter_context(terminal.serving(code))
            else:
                assert terminal.run(code) == shown

        # The last step changes one line to use a real model, which a fake provider plays here.
        agent, line = tmp_path / "agent.py", re.search(r"`(model = .*?)`", TUTORIAL)[1]
        agent.write_text(re.sub(r"(?m)^model = .*", line, agent.read_text()))
        call = Reply(calls=[("split_bill", '{"total": 120, "people": 5}')])
        with FakeProvider(call, Reply("24 each.")) as provider:
            variables = {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "none"}
            assert terminal.run("python agent.py", **variables) == "{'each': 24.0}\n24 each.\n"
