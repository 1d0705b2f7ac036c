"""A run's `files`, where no thread keeps them."""

import io

import pytest
from scripting import scripted, told

from toolcell import CodeInterpreter, Executor, InvalidArgumentError, ToolCall

READ = ToolCall("run_code", {"code": "print(open('a.csv').read())"})


@pytest.mark.parametrize("session", [None, pytest.param(True, marks=pytest.mark.full)])
def test_the_model_is_told_of_them_and_its_code_finds_them(client, tmp_path, session):
    (path := tmp_path / "a.csv").write_text("1,2")
    agent = scripted(READ, "done", tools=[CodeInterpreter(session=session)])
    run = Executor(client).run_sync(agent, "go", files=[path])
    assert (told(run), run.files) == (["stdout:\n1,2\n"], {})
    assert run.messages[0].content == "go\n\n[Attached files: a.csv (3 bytes)]"


@pytest.mark.full
def test_a_sub_agent_gets_them_and_a_resumed_run_takes_them_again(client):
    coder = scripted(READ, "read", name="coder", tools=[CodeInterpreter(needs_approval=True)])
    ask = ToolCall("ask_agent", {"name": "coder", "question": "Read it."})
    lead, executor = scripted(ask, "done", sub_agents=[coder]), Executor(client)
    paused = executor.run_sync(lead, "go", files={"a.csv": b"1,2"}).paused
    run = executor.run_sync(lead, paused.approve(), files={"a.csv": b"1,2"}).tool_calls[0].value
    assert told(run) == ["stdout:\n1,2\n"]
    assert run.messages[0].content.count("a.csv (3 bytes)") == 1


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (["absent.csv"], "'absent.csv': No such file"),
        ({"a.csv": "1,2\n"}, "pass text.encode"),
        (".", "not a regular file"),
        ([b"1,2"], "Give content with a name"),
        (io.StringIO(__file__), "must list paths, not StringIO"),
        ({"a": 1}, "bytes or a path, not int"),
        *(({name: b""}, "cannot name a file") for name in ("../a", "/a", "", "a\nb", 1)),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_asked(files, said):
    with pytest.raises(InvalidArgumentError, match=said):
        Executor().run_sync(scripted(), "go", files=files)


def test_one_file_does_not_replace_another(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x").touch()
    with pytest.raises(InvalidArgumentError, match='two files are named "x"'):
        Executor().run_sync(scripted(), "go", files=tmp_path.glob("*/x"))
