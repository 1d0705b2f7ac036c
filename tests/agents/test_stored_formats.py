"""The samples in release_29dd047 were written by that commit. Never change them."""

import json
import shutil
from pathlib import Path

import pytest
from scripting import is_paired, scripted, told

from toolcell import (
    Executor,
    InvalidArgumentError,
    Message,
    Messages,
    PausedRun,
    ToolCall,
    ToolResult,
    tool,
)
from toolcell.threads import Threads

SAMPLES = Path(__file__).with_name("release_29dd047")
GIF = b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;"
draw = tool(lambda: ToolResult("drawn", files={"a.gif": GIF}), name="draw")
pay = tool(lambda: "paid", name="pay", needs_approval=True)


async def test_the_last_releases_thread_and_paused_run_carry_on_with_images(tmp_path):
    threads = Threads(shutil.copytree(SAMPLES / "threads", tmp_path / "threads"))
    agent = scripted(ToolCall("draw"), "Paid.", tools=[draw, pay])
    paused = PausedRun.from_json((SAMPLES / "paused.json").read_text())
    run = await Executor().with_interceptors(threads).run(agent, paused.approve())
    assert told(run) == ["drawn", "drawn", "paid", "drawn"]
    stored = await threads.collection(agent, user="ann", thread="t").all()
    assert stored == run.messages and is_paired(stored)
    assert stored[-2].images == {"a.gif": GIF}
    assert stored[:4] == Messages.from_json((SAMPLES / "messages.json").read_text())
    items = await threads.store.load("toolcell.threads", "helper/ann/t/messages")
    assert [item["version"] for item in items[-3:]] == [1, 2, 1]
    await threads.collection(agent, user="ann", thread="t").save(stored[-3:])


def test_what_has_no_image_is_written_as_the_last_release_wrote_it():
    for kind, name in {Messages: "messages.json", PausedRun: "paused.json"}.items():
        text = (SAMPLES / name).read_text()
        assert json.loads(kind.from_json(text).to_json()) == json.loads(text)


def test_version_2_holds_images():
    text = (
        '{"format": "toolcell.messages", "version": 2, '
        '"messages": [{"role": "user", "id": "1", "images": {"a.png": "YWJj"}}]}'
    )
    assert Messages.from_json(text) == [Message("user", images={"a.png": b"abc"})]
    assert Messages.from_json(text).to_json() == text
    with pytest.raises(InvalidArgumentError, match="damaged"):
        Messages.from_json(text.replace("YWJj", "!"))


def test_a_paused_run_keeps_its_images():
    agent = scripted([ToolCall("draw"), ToolCall("pay")], "done", tools=[draw, pay])
    text = Executor().run_sync(agent, "go", files={"mine.gif": GIF}).paused.to_json()
    assert json.loads(text)["version"] == 2
    Executor().run_sync(agent, PausedRun.from_json(text).approve())
    shown = [name for each in agent.model.requests[-1].messages for name in each.images]
    assert shown == ["mine.gif", "a.gif"]
