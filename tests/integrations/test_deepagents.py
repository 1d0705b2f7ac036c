"""toolcell.deepagents, with the real deepagents in an environment of its own."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packages.conftest import index  # noqa: F401
from real_clients import client_environment
from servers import ROOT, Server, run_command

from toolcell import Client, FailedPreconditionError
from toolcell.deepagents import ToolcellSandbox

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("deepagents")]

CASES = Path(__file__).with_name("deepagents_cases")
ENV = {
    "LANGSMITH_TRACING": "false",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # Compiling deepagents and its imports takes seconds.
}
# langchain-tests 1.1.9 expects deepagents 0.6's `write` and `glob`. From 0.7, its protocol says
# that `write` overwrites, and that `glob` gives only files, by their absolute paths.
OUTDATED = {
    "test_write_existing_file_fails",
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
}
ATTACH = """
import sys, time, toolcell
from toolcell.deepagents import ToolcellSandbox
client = toolcell.Client(sys.argv[1])
sandbox = ToolcellSandbox(client, "chat-42")
"""


@pytest.fixture(scope="module")
def current():
    with client_environment("deepagents") as environment:
        yield environment


@pytest.fixture(scope="module")
def access(index, tmp_path_factory):  # noqa: F811
    """A server with two tenants, as the variables that the cases read."""
    tokens = f"--tokens={tmp_path_factory.mktemp('tokens')}/tokens.toml"
    made = {
        name: run_command("tokens", "new", tenant, f"--tenant={tenant}", "--scope=run", tokens)
        for name, tenant in (("TOKEN", "ann"), ("OTHER_TOKEN", "bob"))
    }
    flags = ["--listen=127.0.0.1:0", "--prewarm=false", "--allow-packages", index.flag, tokens]
    with Server(*flags) as server:
        yield {"ADDRESS": server.address} | {name: it.stdout.strip() for name, it in made.items()}


def run_cases(environment, file, access, folder):
    """How many cases passed, and the names of the others."""
    (folder / "pytest.ini").write_text("[pytest]\nasyncio_mode = auto\n")
    flags = ["-c", folder / "pytest.ini", "--noconftest", "-p", "pytest_asyncio.plugin"]
    flags += ["-p", "no:cacheprovider", f"--junitxml={folder}/report.xml"]
    done = environment.run("pytest", *flags, CASES / file, env=access | ENV)
    print(done.stdout[-20_000:], done.stderr)
    cases = list(ElementTree.parse(folder / "report.xml").iter("testcase"))
    others = {case.get("name") for case in cases if len(case)}  # Failed, skipped or xfailed.
    return len(cases) - len(others), others


def printed(environment, program, *arguments):
    done = environment.run("python", "-c", program, *arguments, env=ENV)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_the_whole_standard_suite_passes_with_the_deepagents_that_it_is_for(access, tmp_path):
    with client_environment("deepagents-0.6") as environment:
        assert run_cases(environment, "standard.py", access, tmp_path) == (86, set())


def test_the_standard_suite_with_the_current_deepagents(current, access, tmp_path):
    assert run_cases(current, "standard.py", access, tmp_path) == (79, OUTDATED)


def test_agents(current, access, tmp_path):
    assert run_cases(current, "agents.py", access, tmp_path) == (19, set())


def test_files_outlast_the_cell_and_the_server_or_are_named(current, tmp_path):
    first = """
sandbox.write("/report.md", "report")
sandbox.execute("echo -n made > made.txt; touch /tmp/draft ~/notes")
while client.list_sessions()[0].live:
    time.sleep(0.05)
print(sandbox.read("/report.md").file_data["content"])
print(sandbox.read("/tmp/draft").error)
print(sandbox.execute("cat made.txt").output)
print(sandbox.execute("echo -n late | tee late.txt /tmp/late").output)
"""
    second = "print(sandbox.execute('cat report.md made.txt late.txt').output)"
    lost = (
        "[The sandbox was restarted, and lost {}. "
        "When the sandbox restarts, only /mnt/data and installed packages are kept.]"
    ).format
    flags = ["--prewarm=false", f"--database={tmp_path}/db", f"--session-store={tmp_path}/store"]
    with Server(*flags, "--session-idle=1s") as server:
        assert printed(current, ATTACH + first, server.address) == [
            "report",
            "File '/tmp/draft': file_not_found",
            lost("/scratch/home/notes, /tmp/draft"),
            "made",
            lost("/scratch/home/notes, /tmp/draft"),
            "late",
        ]
    with Server(*flags) as server:
        assert printed(current, ATTACH + second, server.address) == [
            "reportmadelate",
            lost("/tmp/late"),
        ]


@pytest.mark.hosts("docker", "confined")
def test_other_back_ends(current, start_server):
    program = """
try:
    sandbox.write("/a.py", "open('/tmp/b', 'w').write('tea')")
    print(sandbox.execute("python /mnt/data/a.py; sleep 100", timeout=3).exit_code)
    print(sandbox.download_files(["/tmp/b"])[0].content, len(sandbox.grep("tea").matches))
except toolcell.FailedPreconditionError as error:
    print(error)
"""
    with start_server() as server:
        said = printed(current, ATTACH + program, server.address)
    if start_server.backend == "confined":
        assert "Use the `native` back end" in said[0]
    else:
        assert said == ["124", "b'tea' 1"]


def test_the_guide_prints_what_it_says(current):
    page = (ROOT / "docs/guides/deepagents.md").read_text()
    program = "\n".join(re.findall(r"```python\n(.*?)```", page, re.S))
    with Server("--prewarm=false") as server:
        program = program.replace("Client()", f"Client({server.address!r})")
        assert printed(current, program) == re.findall(r"# prints (.*)", program) != []


def test_without_deepagents_the_error_names_the_extra():
    with pytest.raises(FailedPreconditionError, match=r"toolcell\[deepagents\]"):
        ToolcellSandbox(Client("unix:/nonexistent/socket"), "chat-42")
