"""The example web app tells its whole story, on both of its workers."""

import base64
import contextlib
import io
import json
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import httpx
import openpyxl
import pytest
from servers import ROOT, command_line, descendants, eventually
from web_origin import one_package_index

pytestmark = pytest.mark.full

TABULATE = "def tabulate(rows, headers): return f'from the index: {list(rows)}'"


@pytest.fixture
def index(tmp_path):
    """A package index with a stand-in for tabulate."""
    with one_package_index(tmp_path, "tabulate", "0.0.7", TABULATE) as flag:
        yield flag


@pytest.fixture
def app(tmp_path, index):
    command = [sys.executable, ROOT / "examples/web_chat/start.py", "--port=0", index]
    command += ["--backend=native", "--prewarm=false", f"--packages={tmp_path}/packages"]
    env, log = os.environ | {"XDG_STATE_HOME": str(tmp_path)}, tmp_path / "log"
    pipes = {"stdin": subprocess.PIPE, "stdout": log.open("w"), "stderr": subprocess.STDOUT}
    with pipes["stdout"], subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as process:

        def wait_for(text, times):
            eventually(lambda: log.read_text().count(text) == times or process.poll(), 120)
            assert process.poll() is None

        try:
            wait_for("Application startup complete", 2)
            wait_for("Ready.", 1)
            url = re.search(r"running on (http\S+)", log.read_text())[1]
            workers = re.findall(r"Started server process \[(\d+)", log.read_text())
            yield SimpleNamespace(url=url, workers=workers, process=process, wait_for=wait_for)
        finally:
            process.terminate()
            process.wait(60)
            print(log.read_text())
    assert "Traceback" not in log.read_text()


def turn(app, worker, text, *attachments):
    """The events of one turn, from this worker. The kernel picks a connection's, so try several."""
    content = [{"type": "text", "text": text}, *attachments]
    messages = [{"id": "m", "role": "user", "content": content}]
    body = {"threadId": "t", "runId": "r", "messages": messages}
    with httpx.Client(base_url=app.url, trust_env=False, timeout=120) as http:
        # Only a connection to the right worker is kept.
        def reaches_it():
            with http.stream("GET", "/") as page:
                return page.headers["x-worker"] == worker and page.read()

        eventually(reaches_it, 60)
        with http.stream("POST", "/chat", json=body) as response:
            assert (response.status_code, response.headers["x-worker"]) == (200, worker)
            for line in response.iter_lines():
                if line.startswith("data: "):
                    yield json.loads(line.removeprefix("data: "))


def outcome(events):
    events = list(events)
    assert events[-1]["type"] == "RUN_FINISHED", events[-1]
    assert all(each["metadata"]["ok"] for each in events if "metadata" in each), events
    custom = [each["value"] for each in events if each["type"] == "CUSTOM"]
    return SimpleNamespace(
        answer="".join(each["delta"] for each in events if each["type"] == "TEXT_MESSAGE_CONTENT"),
        output="".join(each.get("text", "") for each in custom),
        files=[base64.b64decode(each["data"]) for each in custom if "data" in each],
    )


def spreadsheet(*rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    data = base64.b64encode(file.getvalue()).decode()
    source = {"type": "data", "mimeType": "application/octet-stream", "value": data}
    return {"type": "document", "source": source, "metadata": {"filename": "fruit.xlsx"}}


def server_of(app):
    return {pid for pid in descendants(app.process.pid) if " serve " in command_line(pid)}


def test_the_whole_story(app):
    one, two = app.workers
    sheet = spreadsheet(["fruit", "kilos"], ["fig", 70], ["plum", 400], ["fig", 900])
    explored = outcome(turn(app, one, "Explore this file.", sheet))
    assert explored.answer == "fruit.xlsx has 3 rows, and its kilos adds up to 1,370."

    installed = outcome(turn(app, two, "Install tabulate."))
    assert "tabulate 0.0.7" in installed.answer
    assert "from the index: [('fig', 970), ('plum', 400)]" in installed.output

    drawn = outcome(turn(app, one, "Draw a chart."))
    assert drawn.answer == "fig leads, with 970."
    assert [file[:4] for file in drawn.files] == [b"\x89PNG"]

    with contextlib.closing(turn(app, two, "Simulate.")) as events:
        assert any("sample 2" in each.get("value", {}).get("text", "") for each in events)
    stopped = outcome(turn(app, one, "Carry on.")).answer
    kept, samples = map(
        int, re.match(r"I still had (\d+) samples, and now have (\d+)", stopped).groups()
    )
    assert 2 <= kept < 100

    before = server_of(app)
    os.write(app.process.stdin.fileno(), b"\n")
    app.wait_for("Ready.", 2)
    assert before and not before & server_of(app)
    for worker in (two, one):
        carried = outcome(turn(app, worker, "Carry on."))
        assert carried.answer.startswith(f"I still had {samples} samples")
        assert "from the index" in carried.output
        samples += 200
