"""Packages that are installed while a session runs: by the caller, by `pip` or by `npm`."""

import os
import signal

import pytest
from scripting import scripted, told
from servers import Server, eventually

from toolcell import CodeInterpreter, Executor, Limits, ToolCall
from toolcell.threads import Threads

pytestmark = [pytest.mark.full, pytest.mark.hosts("native")]
everywhere = pytest.mark.hosts("native", "docker", "confined")

RUN = """
import os, subprocess, sys
FOLDER = os.environ["TOOLCELL_CELL"] + "/packages"
def sh(command):
    done = subprocess.run(command, shell=True, text=True, capture_output=True)
    return [done.returncode, (done.stdout + done.stderr).strip()]
"""


@pytest.fixture(scope="session")
def allowed(start_server, index):
    with start_server(index.flag, "--allow-packages") as server:
        yield server.client


def value(session, source):
    result = session.run(source)
    assert result.ok, (result.error, result.stderr)
    return result.value


@everywhere
def test_pip_installs_for_the_same_step_and_a_new_version_leaves_nothing_of_the_old(allowed):
    with allowed.session("python") as session:
        value(session, RUN)
        said = value(session, "sh('pip3 install --user --no-cache-dir TC_Words==1.0')")
        assert said == [0, "Successfully installed tc-words-1.0"]
        step = """
            subprocess.run([sys.executable, "-m", "pip", "install", "-qU", "tc-words"], check=True)
            import tc_words
            tc_words.VERSION, [it for it in os.listdir(FOLDER) if it.endswith("-info")]
        """
        result = session.run(step)
        assert result.value == ["2.0", ["tc_words-2.0.dist-info"]]
        assert result.stdout + result.stderr == ""
    assert not allowed.run("python", "import tc_words").ok
    with allowed.session("python") as session:
        assert session.run("import tc_words").error.type == "ModuleNotFoundError"


@pytest.mark.hosts("native", "ordinary-user", "docker", "gvisor", "confined-user")
def test_a_session_cannot_change_its_packages_folder(host):
    step = """
        import os
        folder = os.path.realpath(os.environ["TOOLCELL_CELL"] + "/packages")
        def refuses(change, *arguments):
            try:
                change(*arguments)
            except OSError:
                return True
            return False
        [os.listdir(folder), refuses(os.mkdir, folder + "/a"), refuses(os.chmod, folder, 0o777),
         refuses(os.mkdir, folder + "2")]
    """
    with host.client.session("python") as session:
        assert value(session, step) == [[], True, True, True]


@everywhere
def test_packages_are_read_only_and_take_none_of_the_sessions_space(allowed, index, publish):
    publish(index.root / "pypi", "tc-large", "1.0", "#" * 6_000_000)
    limits = Limits(scratch="4MiB")
    with allowed.session(
        "python", name="large", dependencies=["tc-words"], limits=limits
    ) as session:
        value(session, "1")  # Only now does it have a cell.
        assert session.install("tc-large").packages == {"tc-large": "1.0", "tc-words": "2.0"}
        step = """
            import os, tc_large, tc_words
            open(os.environ["TMPDIR"] + "/a", "wb").write(bytes(3_000_000))
            os.path.getsize(tc_large.__file__) > 6_000_000
        """
        assert value(session, step) is True
        for change in ("open(tc_large.__file__, 'a')", "os.remove(tc_large.__file__)"):
            assert session.run(change).error.type in ("OSError", "PermissionError")


def test_an_agent_installs_a_package_that_its_thread_keeps(allowed):
    executor = Executor(allowed).with_interceptors(Threads("memory:"))

    def say(code, thread):
        agent = scripted(ToolCall("run_code", {"code": code}), "done", tools=[CodeInterpreter()])
        return told(executor.run_sync(agent, "go", thread=thread))[-1]

    use = "import tc_words\ntc_words.VERSION"
    assert say(f"%pip install tc-words==1.0\n{use}", "a").startswith("1.0\n")
    assert say(use, "a") == "1.0"
    assert "ModuleNotFoundError" in say(use, "b")


def test_a_requirements_file_and_a_version_that_is_already_loaded(allowed):
    files = {"a.txt": "# Ours.\n-r b.txt\nmsgspec  # The server has it.\n", "b.txt": "tc-greeter"}
    with allowed.session("python", name="file", files=files) as session:
        value(session, RUN + "sh('pip install tc-words')\nimport tc_words")
        result = session.run("said = sh('pip install -r a.txt')\nimport tc_greeter\nsaid")
        assert result.value[1].splitlines() == [
            "Requirement already satisfied: msgspec",
            "Successfully installed tc-greeter-1.0 tc-words-1.0",
        ]
        assert "1.0 is installed, but this session has already loaded version 2.0" in result.stderr
        assert "tc-greeter==1.0" in value(session, "sh('pip freeze')")[1]
        assert value(session, "sh('python -c \"import pip._internal\"')") == [0, ""]
        session.install("tc-greeter==1.0")
        assert session.run("1").stderr == ""
        assert session.run("%pip install 'tc-greeter>1'").error.type == "InstallError"
        assert value(session, "sh('pip install tc-greeter')")[1].startswith("Requirement already")


def test_a_library_of_the_servers_that_is_replaced_while_loaded(allowed):
    with allowed.session("python") as session:
        value(session, "import pandas")
        result = session.run("%pip install -q pandas==0.0.1")
        assert "pandas 0.0.1 is installed, but this session has already loaded" in result.stderr
        value(session, "%pip install tc-words==1.0\nimport tc_words")
        assert "loaded version 1.0" in session.run("%pip install tc-words==2.0").stderr
        assert session.run("%pip install tc-words==1.0").stderr == ""


def test_an_installed_package_replaces_one_that_the_parent_has_warm(allowed):
    hidden = "__import__('_frozen_importlib')._find_and_load.__globals__['hidden']"

    def in_a_warm_session():
        with allowed.session("python") as session:
            if value(session, f"'pandas' in getattr({hidden}, 'modules', ())"):
                return value(session, "!pip install pandas==0.0.1\nimport pandas\npandas.VERSION")
            return value(session, "import pandas")

    assert eventually(in_a_warm_session, 90) == "0.0.1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tc-absent", "cannot install tc-absent"),
        ("git+https://example.invalid/a.git", "Flags, paths and URLs are not allowed"),
        ("--pre tc-words", "--pre is not supported"),
        ("-r absent.txt", "Could not open requirements file"),
        ("", "at least one requirement"),
    ],
)
def test_pip_says_why_it_failed(allowed, arguments, message):
    with allowed.session("python") as session:
        code, said = value(session, f"{RUN}sh('pip install {arguments}')")
        assert code == 1 and message in said


def test_without_allow_packages_only_what_is_there_can_be_asked_for(client):
    with client.session("python") as session:
        value(session, RUN)
        said = value(session, "sh('pip install --break-system-packages \"pandas>=2\"')")
        assert said == [0, "Requirement already satisfied: pandas>=2"]
        code, said = value(session, "sh('pip install -U pandas pip')")
        assert code == 0 and "nothing was upgraded" in said
        for missing in ("tc-words", "pandas==0.0.1", "pandas[hdf5]"):
            code, said = value(session, f"sh('pip install {missing}')")
            assert code == 1 and "allow_packages" in said
    with client.session("javascript") as session:
        error = session.run("1\n!npm i tc-common").error
        assert (error.type, error.line) == ("PackageError", 2) and "allow_packages" in error.message


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("python", "import os, sys; os.execvp('pip', ['pip', 'install', 'tc-words'])"),
        ("javascript", "require('child_process').execSync('npm install tc-common')"),
    ],
)
def test_outside_a_session_the_answer_is_dependencies(allowed, language, source):
    result = allowed.run(language, source)
    assert not result.ok and "List them in the call's `dependencies`" in result.stderr


@everywhere
def test_npm_installs_for_the_same_step(allowed):
    with allowed.session("javascript") as session:
        step = '!npm install tc-versioned@^1\nimport { version } from "tc-versioned"; version'
        assert value(session, step) == "1.2.0"
        step = """
            const { execSync } = require("child_process");
            const load = () => import("tc-module");
            await load().catch(() => execSync("npm i --save --no-audit tc-module tc-common"));
            [(await load()).triple(1), require("tc-common")("you")]
        """
        assert value(session, step) == [3, "hello, you"]


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_the_ways_to_write_npm_install(allowed, language):
    with allowed.session(language) as session:
        step = """
            import { execSync } from "node:child_process";
            execSync("npm install @tc/scoped", { stdio: "inherit" });
            import { scope } from "@tc/scoped";
            %npm i tc-versioned@1.0.0
            [scope, require("tc-versioned").version, `\n!npm install tc-absent`]
        """
        assert value(session, step) == ["tc", "1.0.0", "\n!npm install tc-absent"]
        assert "2.0.0 replaces 1.0.0" in session.run("!npm i tc-versioned@2").stderr
        if language == "typescript":  # A decorator needs the compile step.
            step = "!npm i tc-common\n@((it: any) => it) class A {}\nrequire('tc-common/extra')"
            assert value(session, step) == "extra"


@pytest.mark.parametrize(
    ("language", "steps"),
    [
        ("typescript", {"tc-common": "import a from 'tc-common'; a('you') === 'hello, you'"}),
        (
            "ruby",
            {"oddname": "require 'odd_name'", "greeter": "require 'greeter'; greet(1) == 'HI 1'"},
        ),
        (
            "php",
            {
                "acme/functions": "twice(2) === 4",
                "acme/greeter": "require 'vendor/autoload.php';"
                "Acme\\Greeter\\Greeter::greet(twice(1)) === 'HI 2'",
            },
        ),
    ],
)
def test_the_next_step_can_use_what_the_caller_installs(allowed, language, steps):
    with allowed.session(language, name=language) as session:
        assert value(session, "1 + 1") == 2
        for dependency, step in steps.items():
            assert dependency in session.install(dependency).packages
            assert value(session, step) is True


def test_no_folder_of_packages_is_left_behind(index, tmp_path):
    def left():
        return list(tmp_path.glob("toolcell-*/*/tc_words"))

    flags, env = (index.flag, "--allow-packages", "--prewarm=false"), {"TMPDIR": str(tmp_path)}
    with Server(*flags, env=env, fresh=True) as server:
        with server.client.session("python") as session:
            value(session, "%pip install tc-words")
            assert left()
        eventually(lambda: not left())
        value(server.client.session("python", name="kept"), "%pip install tc-words")
        assert left()
        os.kill(server.pid, signal.SIGKILL)
    with Server(*flags, env=env, fresh=True) as server:
        assert server.client.run("python", "1").ok and not left()


@pytest.mark.hosts("docker")
def test_no_volume_outlives_its_session(start_server, index, engine):
    def volumes():
        return {each["Name"] for each in engine.api.volumes()["Volumes"] or ()}

    before = volumes()
    with start_server(index.flag, "--allow-packages") as server:
        value(server.client.session("python", name="kept"), "%pip install tc-words")
        ours = volumes() - before
        assert ours
        os.kill(server.pid, signal.SIGKILL)
        eventually(lambda: not ours & volumes())
