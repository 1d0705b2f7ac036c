"""Real deep agents with a scripted model. test_deepagents.py runs this beside deepagents."""

import asyncio
import hashlib
import os
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from deepagents import create_deep_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

import toolcell
from toolcell.deepagents import ToolcellSandbox

QUESTION = {"messages": [("user", "Go.")]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


def call(tool, id=None, **arguments):
    return {"name": tool, "args": arguments, "id": id or uuid.uuid4().hex}


def agent(sandbox, *turns, **options):
    """A turn is a call, or a list of calls that are made at once."""
    replies = [AIMessage("", tool_calls=it if isinstance(it, list) else [it]) for it in turns]
    model = Scripted(messages=iter([*replies, AIMessage("Done.")]))
    return create_deep_agent(model, backend=sandbox, **options)


def results(state):
    return [message.text for message in state["messages"] if message.type == "tool"]


def told(sandbox, *turns):
    return results(agent(sandbox, *turns).invoke(QUESTION))


def outcome(sandbox, command, **options):
    response = sandbox.execute(command, **options)
    return response.output, response.exit_code


@pytest.fixture(scope="module")
def client():
    with toolcell.Client(os.environ["ADDRESS"], token=os.environ["TOKEN"]) as client:
        yield client


@pytest.fixture
def sandbox(client):
    sandbox = ToolcellSandbox(client, uuid.uuid4().hex)
    yield sandbox
    sandbox.session.delete()


def test_an_agent_analyses_edits_and_searches(sandbox):
    program = "import pandas\nprint(pandas.read_csv('/mnt/data/sales.csv').total.sum())"
    said = told(
        sandbox,
        call("write_file", file_path="/sales.csv", content="region,total\nnorth,40\nsouth,2\n"),
        call("write_file", file_path="/workspace/sum.py", content=program),
        call("execute", command="python /workspace/sum.py"),
        call("execute", command="python /mnt/data/workspace/sum.py"),
        call("edit_file", file_path="/sales.csv", old_string="south,2", new_string="south,60"),
        call("execute", command="python workspace/sum.py"),
        call("grep", pattern="south", output_mode="content"),
        call("glob", pattern="*.py"),
        call("delete", file_path="/workspace"),
        call("ls", path="/"),
    )
    assert "/mnt/data/workspace/sum.py" in said[1]
    assert "/a/b.txt is /mnt/data/a/b.txt in commands" in said[2]
    assert said[3] == "42\n\n[Command succeeded with exit code 0]"
    assert said[5].startswith("100\n")
    assert "/mnt/data/sales.csv" in said[6] and "south,60" in said[6]
    assert said[7] == "['/mnt/data/workspace/sum.py']"
    assert said[9] == "['/mnt/data/sales.csv']"


def test_a_large_output_is_offloaded(sandbox):
    pointer, page, found = told(
        sandbox,
        call("execute", id="big", command="seq 100000"),
        call("read_file", file_path="/large_tool_results/big", offset=54320, limit=1),
        call("grep", pattern="99999", path="/large_tool_results/"),
    )
    assert len(pointer) < 5000 and "/mnt/data/large_tool_results/big" in pointer
    assert "54321" in page and "54322\n" not in page
    assert "/mnt/data/large_tool_results/big" in found


def test_output_over_the_limit_keeps_its_ends(sandbox):
    response = sandbox.execute("seq 1000000")
    assert (response.truncated, response.exit_code) == (True, 0)
    assert response.output.startswith("1\n2\n") and response.output.endswith("\n1000000\n")


def test_a_timeout_ends_the_command_and_not_the_sandbox(sandbox):
    _, late, after, refused = told(
        sandbox,
        call("execute", command="echo kept > /tmp/a"),
        call("execute", command="trap '' INT TERM; echo begun; sleep 777", timeout=2),
        call("execute", command="cat /tmp/a; grep -ls '77[7]' /proc/*/cmdline | wc -l"),
        call("execute", command="true", timeout=3000),
    )
    assert late.startswith("begun\n") and "`timeout`" in late and "exit code 124" in late
    assert after.startswith("kept\n0\n")
    assert "ceiling of 300 s" in refused


def test_commands(sandbox):
    assert outcome(sandbox, "echo 1; echo 2 >&2; echo 3; exit 7") == ("1\n2\n3\n", 7)
    assert outcome(sandbox, "kill -9 $$") == ("", 137)
    assert outcome(sandbox, "cat; read line\necho $?") == ("1\n", 0)
    assert outcome(sandbox, "cd /tmp; export A=1; set -e") == ("", 0)
    assert outcome(sandbox, 'echo "$PWD $A"', timeout=0) == ("/mnt/data \n", 0)
    assert outcome(sandbox, "if")[1] == 2
    assert outcome(sandbox, f"wc -c <<< {'é' * 100_000}") == ("200001\n", 0)
    with pytest.raises(toolcell.InvalidArgumentError, match="NUL"):
        sandbox.execute("echo \0")


def test_a_background_process_goes_on_and_stays_out_of_later_output(sandbox):
    loop = "until [ -e go ]; do sleep 0.01; done; seq 100000 && touch finished"
    assert outcome(sandbox, f"({loop}) & echo started") == ("started\n", 0)
    assert sandbox.execute("sleep 100", timeout=0.2).exit_code == 124
    assert outcome(sandbox, "touch go; until [ -e finished ]; do sleep 0.01; done") == ("", 0)


def test_running_out_of_memory_or_space_keeps_the_files(client):
    limits = toolcell.Limits(memory="128MiB", scratch="8MiB")
    sandbox = ToolcellSandbox(client, "small", limits=limits)
    sandbox.write("/a.txt", "tea")
    output, code = outcome(sandbox, "python -c 'b\"x\" * (1 << 29)'")
    assert code == 137 and "`memory`" in output
    output, code = outcome(sandbox, "cat a.txt")
    assert output.startswith("tea\n[") and "only /mnt/data and installed packages" in output
    assert "`scratch`" in sandbox.upload_files([("/a.txt", bytes(9 << 20))])[0].error
    assert "No space left" in sandbox.execute("head -c 9M /dev/zero > full").output
    assert sandbox.write("/a.txt", "x" * 500_000).error
    assert outcome(sandbox, "rm full; ls -A; cat a.txt") == ("a.txt\ntea", 0)


@pytest.mark.parametrize("folder", ["/mnt/data", "/tmp"])
def test_large_binary_files(sandbox, folder):
    content, path = random.randbytes(20 << 20), f"{folder}/in/a.bin"
    assert sandbox.upload_files([(path, content)])[0].error is None
    digest = sandbox.execute(f"sha256sum {path}; cp {path} {folder}/b.bin").output.split()[0]
    assert digest == hashlib.sha256(content).hexdigest()
    assert sandbox.download_files([f"{folder}/b.bin"])[0].content == content
    assert outcome(sandbox, f"rm -r {folder}/in {folder}/b.bin; ls -A") == ("", 0)


def test_paths_and_contents_stay_text(sandbox):
    name = "$(touch x) `touch y` '\"; {0} \\ é\n-z"
    assert sandbox.write(f"/{name}", name).path == f"/mnt/data/{name}"
    assert sandbox.read(f"/{name}").file_data["content"] == name
    assert sandbox.download_files([f"/{name}"])[0].content == name.encode()
    assert [entry["path"] for entry in sandbox.ls("/").entries] == [f"/mnt/data/{name}"]
    assert sandbox.delete(f"/{name}").error is None
    assert sandbox.ls("/").entries == []


def test_file_errors(sandbox):
    sandbox.execute("mkdir folder; touch file locked; chmod 444 locked")
    paths = ["/folder", "/file/a", "/locked", "/usr/a", "/a\0", "/" + "a" * 300, "/fine"]
    assert [each.error for each in sandbox.upload_files([(path, b"") for path in paths])] == [
        *("is_directory", "invalid_path", "permission_denied", "permission_denied"),
        *("invalid_path", "invalid_path", None),
    ]
    assert "Only /mnt/data and /tmp are writable" in sandbox.write("/usr/a", "").error
    assert sandbox.ls("/" + "a" * 300).error
    assert sandbox.download_files(["/dev/zero"])[0].error == "invalid_path"


def test_the_file_tools_take_any_file(sandbox):
    sandbox.write("/json.py", "raise SystemExit('the wrong json')")
    text = "я" * 250_000  # As JSON, it is over the limit `logs`.
    sandbox.write("/a.txt", text)
    assert sandbox.read("/a.txt").file_data["content"] == text
    assert sandbox.edit("/a.txt", text, "b").occurrences == 1
    sandbox.execute("chmod +x a.txt; ln -s a.txt link")
    sandbox.write("/link", "echo ran")
    assert outcome(sandbox, "./a.txt") == ("ran\n", 0)


def test_skills_and_memory_are_read_from_the_sandbox(sandbox):
    skill = b"---\nname: tea\ndescription: Brews tea.\n---\nBoil water."
    sandbox.upload_files([("/skills/tea/SKILL.md", skill), ("/AGENTS.md", b"Ann likes oolong.")])
    prompts = []

    class Listening(Scripted):
        def _generate(self, messages, *arguments, **options):
            prompts.append(messages[0].text)
            return super()._generate(messages, *arguments, **options)

    options = {"skills": ["/skills/"], "memory": ["/AGENTS.md"]}
    create_deep_agent(Listening(messages=iter(["Hi."])), backend=sandbox, **options).invoke(
        QUESTION
    )
    assert "/mnt/data/skills/tea/SKILL.md" in prompts[0] and "Ann likes oolong." in prompts[0]


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_tool_calls(sandbox, is_async):
    writes = [call("write_file", file_path=f"/{n}.txt", content=f"text {n}") for n in range(5)]
    reads = [call("execute", command=f"cat {n}.txt") for n in range(5)]
    graph = agent(sandbox, writes, [*reads, call("grep", pattern="text 3")])
    said = results(asyncio.run(graph.ainvoke(QUESTION)) if is_async else graph.invoke(QUESTION))
    assert [each.splitlines()[0] for each in said[5:10]] == [f"text {n}" for n in range(5)]
    assert said[10] == "/mnt/data/3.txt"


def test_parallel_transfers(sandbox):
    def round_trip(number):
        content, path = bytes([number]) * (number << 18), f"/tmp/{number}"
        sandbox.upload_files([(path, content)])
        return sandbox.download_files([path])[0].content == content

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(round_trip, range(8)))


def test_pip_installs(sandbox):
    command = "pip install -q tc-words==1.0 && python -c 'import tc_words as w; print(w.VERSION)'"
    assert outcome(sandbox, command) == ("1.0\n", 0)


def test_tenants_are_apart(sandbox):
    sandbox.execute("echo mine | tee a /tmp/a")
    with toolcell.Client(os.environ["ADDRESS"], token=os.environ["OTHER_TOKEN"]) as other:
        found = ToolcellSandbox(other, sandbox.id).download_files(["/a", "/tmp/a"])
    assert [each.error for each in found] == ["file_not_found"] * 2
    assert [each.content for each in sandbox.download_files(["/a", "/tmp/a"])] == [b"mine\n"] * 2


def test_mistakes(client):
    with pytest.raises(toolcell.InvalidArgumentError, match="not AsyncClient"):
        ToolcellSandbox(toolcell.AsyncClient(os.environ["ADDRESS"]), "a")
    with pytest.raises(toolcell.InvalidArgumentError, match="name must be text"):
        ToolcellSandbox(client, None)
    with toolcell.Client("unix:/nonexistent/socket") as down:
        with pytest.raises(toolcell.UnavailableError):
            ToolcellSandbox(down, "a").read("/a")
