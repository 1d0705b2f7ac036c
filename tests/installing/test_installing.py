"""What a user gets from a wheel or a git URL, with the latest version of every dependency."""

import subprocess
import sys
import zipfile

import pytest
from servers import ROOT, Server, run_command

pytestmark = pytest.mark.full

DOUBLERS = {
    "py": "def main(x): return x * 2",
    "js": "function main(x) { return x * 2 }",
    "ts": "enum By { Two = 2 }\nexport function main(x: number): number { return x * By.Two }",
    "lua": "function main(x) return x * 2 end",
    "php": "<?php function main($x) { return $x * 2; }",
    "rb": "def main(x) = x * 2",
    "sh": "jq '. * 2'",
}

REMOTE_CALLER = """
import asyncio, importlib.util, sys, toolcell
assert toolcell.__file__.startswith(sys.prefix) and not importlib.util.find_spec("sqlalchemy")
address, token = sys.argv[1:]
with toolcell.Client(address, token=token) as client, client.session("python") as session:
    print(client.call("calculate", {"a": 10, "b": 5}).value["product"])
    print(session.run("6 * 7").value)
print(asyncio.run(toolcell.AsyncClient(address, token=token).execute("shell", "echo 3")).value)
"""


@pytest.fixture
def git_url(tmp_path):
    """A commit of the files as they are now, so that a change is tested before it is committed."""
    subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    git = ["git", f"--git-dir={tmp_path}/.git", f"--work-tree={ROOT}"]
    git += ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=0"]
    subprocess.run([*git, "add", "--all"], check=True, cwd=ROOT)
    subprocess.run([*git, "commit", "--quiet", "--no-verify", "--message=test"], check=True)
    return f"git+{tmp_path.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_run_works_in_all_seven_languages(request, new_environment, source):
    environment = new_environment(sys.executable)
    requirement = f"toolcell[server] @ {request.getfixturevalue(source)}"
    environment.pip("install", requirement)
    for extension, program in DOUBLERS.items():
        (environment.folder / f"double.{extension}").write_text(program)
        outcome = environment.run("toolcell", "run", f"double.{extension}", "--input=21")
        assert (outcome.returncode, outcome.stdout, outcome.stderr) == (0, "42\n", ""), extension
    outcome = environment.run(
        "toolcell", "serve", "--listen=127.0.0.1:0", "--database=postgresql://"
    )
    assert outcome.returncode == 2 and "`postgres` extra" in outcome.stderr


def test_the_wheel_has_the_consoles_files(wheel):
    files = (ROOT / "executor_server/transports/http/console").glob("[st]*/*")
    wanted = {str(path.relative_to(ROOT)) for path in files}
    assert wanted and wanted <= set(zipfile.ZipFile(wheel).namelist())


@pytest.mark.parametrize("versions", ["highest", "lowest-direct"])
def test_the_base_install_calls_a_remote_server(new_environment, wheel, tmp_path, versions):
    environment = new_environment("3.11" if versions == "lowest-direct" else sys.executable)
    environment.pip("install", f"--resolution={versions}", "-r", ROOT / "pyproject.toml", wheel)
    flags = [f"--tokens={tmp_path}/tokens.toml"]
    token = run_command("tokens", "new", "app", "--scope=call", "--scope=run", *flags).stdout
    flags += ["--listen=127.0.0.1:0", f"--tools={ROOT}/examples/tools", "--prewarm=false"]
    with Server(*flags) as server:
        outcome = environment.run("python", "-c", REMOTE_CALLER, server.address, token.strip())
    assert outcome.stdout.split() == ["50", "42", "3"], outcome.stderr
    outcome = environment.run("toolcell", "doctor")
    assert outcome.returncode == 2 and "`server` extra" in outcome.stderr
