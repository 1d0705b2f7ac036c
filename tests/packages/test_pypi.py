import json
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import Server, eventually, run_command

from toolcell import (
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
)

publish = runpy.run_path(str(Path(__file__).with_name("pypi_index.py")))["publish"]


# Installs are slow, so the other back ends run only the tests that name them.
pytestmark = [pytest.mark.full, pytest.mark.hosts("native")]


def version_of(module):
    return f"import {module}\ndef main(x): return {module}.VERSION"


def with_header(requirement, module):
    return (
        f'# /// script\n# dependencies = [\n#   "{requirement}",\n# ]\n# ///\n{version_of(module)}'
    )


@pytest.mark.hosts("native", "docker", "confined")
def test_two_tools_use_two_versions(packaged):
    client = packaged.client
    client.register_tool("old", "python", version_of("tc_words"), dependencies=["tc-words==1.0"])
    client.register_tool("new", "python", with_header("tc-words", "tc_words"))
    assert (client.call("old").value, client.call("new").value) == ("1.0", "2.0")
    assert client.execute("python", version_of("tc_words")).error.type == "ModuleNotFoundError"


@pytest.mark.hosts("native", "docker")
def test_packages_are_preloaded_read_only_and_recorded(packaged):
    source = """
import os, tc_greeter
def main(x):
    return [tc_greeter.LOADED_BY == os.getppid(), os.access(tc_greeter.__file__, os.W_OK)]
"""
    lines = []
    tool = packaged.client.register_tool(
        "greeter", "python", source, dependencies=["TC_Greeter"], on_progress=lines.append
    )
    assert tool.packages == {"tc-greeter": "1.0", "tc-words": "1.0"}
    assert "installing TC_Greeter" in lines[0] and any("tc-words==1.0" in line for line in lines)
    assert packaged.client.call("greeter").value == [True, False]


@pytest.mark.hosts("native", "docker")
def test_a_tools_package_wins_over_the_servers(packaged):
    packaged.client.register_tool("own", "python", version_of("pandas"), dependencies=["pandas"])
    assert packaged.client.call("own").value == "0.0.1"


def test_a_package_that_fails_at_import_fails_in_the_tool(packaged):
    packaged.client.register_tool(
        "faulty", "python", version_of("tc_faulty"), dependencies=["tc-faulty"]
    )
    assert packaged.client.call("faulty").error.message == "faulty at import"


def test_one_set_is_built_once(packaged):
    def register(number):
        wanted = ["tc-words<3", "pandas"][:: 1 if number % 2 else -1]
        packaged.client.register_tool(f"shared{number}", "python", "1", dependencies=wanted)

    with ThreadPoolExecutor() as threads:
        list(threads.map(register, range(4)))
    register(4)
    assert packaged.log.count("installing pandas, tc-words<3") == 1


@pytest.mark.parametrize(("name", "cause"), [("tc-absent", "tc-absent"), ("tc-source", "wheel")])
@pytest.mark.hosts("native", "docker")
def test_a_failed_install_registers_nothing(packaged, index, name, cause):
    with pytest.raises(FailedPreconditionError, match=cause):
        packaged.client.register_tool("failed", "python", "1", dependencies=[name])
    with pytest.raises(NotFoundError):
        packaged.client.get_tool("failed")
    assert not any("setup-ran" in path for path in index.requests)
    assert not list(packaged.folder.glob("toolcell/packages/toolcell-*"))


@pytest.mark.parametrize(
    "name",
    [
        "--index-url=x",
        "-r x",
        "./x",
        "/x",
        "x.whl",
        "a @ file:///x",
        "http://127.0.0.1/x",
        "a\nb",
        "",
    ],
)
def test_flags_paths_and_urls(client, name):
    with pytest.raises(InvalidArgumentError, match="Flags, paths and URLs"):
        client.register_tool("bad", "python", "1", dependencies=[name])


def test_a_language_without_packages(client):
    with pytest.raises(InvalidArgumentError, match="shell has no packages"):
        client.register_tool("bad", "shell", "true", dependencies=["jq"])


def test_ad_hoc_code_needs_the_operators_leave(packaged, start_server, index):
    source = with_header("tc-words", "tc_words")
    with pytest.raises(PermissionDeniedError, match="allow_packages"):
        packaged.client.execute("python", source)
    with pytest.raises(PermissionDeniedError, match="allow_packages"):
        packaged.client.run("python", "1", dependencies=["tc-words"])
    with start_server(index.flag, "--allow-packages") as server:
        assert server.client.execute("python", source).value == "2.0"


def test_the_install_is_not_charged_to_the_call(start_server, index, tmp_path):
    (tmp_path / "lone.py").write_text(with_header("tc-words", "tc_words"))
    with start_server(index.flag, f"--tools={tmp_path}") as server:
        result = server.client.call("lone", limits=Limits(timeout=1))
        assert result.value == "2.0" and "installed tc-words" in server.log


@pytest.mark.hosts("native", "docker")
def test_versions_outlive_restarts_and_pruning(start_server, index, tmp_path):
    name = f"tc-moving-{start_server.backend}"
    flags = (index.flag, f"--database={tmp_path}/db", f"--packages={tmp_path}/packages")

    def prune(*more):
        return run_command("packages", "prune", flags[2], *more, env=start_server.env).stdout

    def version_after_restart():
        with start_server(*flags) as server:
            return server.client.call("moving").value, "installing" in server.log

    publish(index.root / "pypi", name, "1.0")
    with start_server(*flags) as server:
        server.client.register_tool(
            "moving", "python", version_of(name.replace("-", "_")), dependencies=[name]
        )
        assert prune() == "0 removed\n"
    publish(index.root / "pypi", name, "2.0")
    assert version_after_restart() == ("1.0", False)
    assert prune("--unused-for=1h") == "0 removed\n"
    assert prune() == f"removed {name}\n1 removed\n"
    assert version_after_restart() == ("1.0", True)
    prune("--forget")
    assert version_after_restart() == ("2.0", True)
    prune("--forget")  # Nothing is newer, so this adds no version.
    with start_server(*flags) as server:
        assert server.client.call("moving").version == 2
        listed = server.client.tool_versions("moving")
        assert [tool.packages[name] for tool in listed] == ["1.0", "2.0"]
        assert server.client.call("moving", version=1).value == "1.0"
        server.client.rollback_tool("moving", 1)
    prune("--forget")
    assert version_after_restart() == ("1.0", True)


def test_each_version_of_a_tool_keeps_its_packages_on_every_replica(index, tmp_path):
    def replica(folder):
        flags = (f"--database={tmp_path}/db", f"--packages={tmp_path}/{folder}", "--prewarm=false")
        return Server(index.flag, *flags)

    def register(server, name, requirement, comment=""):
        source = version_of("tc_pinned") + comment
        options = {"dependencies": [requirement], "replace": True}
        tool = server.client.register_tool(name, "python", source, **options)
        return tool.version, tool.packages["tc-pinned"]

    publish(index.root / "pypi", "tc-pinned", "1.0")
    with replica("one") as server:
        assert register(server, "t", "tc-pinned") == (1, "1.0")
    publish(index.root / "pypi", "tc-pinned", "2.0")
    with replica("other") as server:
        assert register(server, "new", "tc-pinned") == (1, "2.0")
        assert register(server, "t", "tc-pinned") == (1, "1.0")
        assert register(server, "t", "tc-pinned", " # edited") == (2, "1.0")
        assert register(server, "t", "tc-pinned>=2") == (3, "2.0")
        assert server.client.call("t", version=1).value == "1.0"
        listed = [tool.packages["tc-pinned"] for tool in server.client.tool_versions("t")]
        assert listed == ["1.0", "1.0", "2.0"]
        assert server.client.rollback_tool("t", 2).packages == {"tc-pinned": "1.0"}
        assert [server.client.call(name).value for name in ("t", "new")] == ["1.0", "2.0"]


def test_forgetting_upgrades_the_operators_tools(index, tmp_path):
    (tmp_path / "lone.py").write_text(with_header("tc-rising", "tc_rising"))
    packages = f"--packages={tmp_path}/.packages"
    for version in ("1.0", "2.0"):
        publish(index.root / "pypi", "tc-rising", version)
        with Server(index.flag, packages, f"--tools={tmp_path}", "--prewarm=false") as server:
            assert server.client.call("lone").value == version
        run_command("packages", "prune", packages, "--forget")


def test_a_lock_in_format_1_is_honoured(index, tmp_path):
    shutil.copytree(Path(__file__).with_name("environments_format_1"), tmp_path / "environments")
    (lock,) = tmp_path.glob("environments/locks/*.json")
    with Server(index.flag, f"--packages={tmp_path}/environments", "--prewarm=false") as server:
        sample = lock.read_text()
        lock.write_text(json.dumps(json.loads(sample) | {"format": 99}))
        with pytest.raises(FailedPreconditionError, match="format 99"):
            server.client.register_tool("locked", "python", "1", dependencies=["tc-words"])
        lock.write_text(sample)
        tool = server.client.register_tool("locked", "python", "1", dependencies=["tc-words"])
        assert tool.packages == {"tc-words": "1.0"}


def test_a_kill_during_the_install_leaves_no_half(index, tmp_path):
    flags = (index.flag, f"--packages={tmp_path}", "--prewarm=false")
    tool = ("halved", "python", version_of("tc_words"))
    with Server(*flags) as server, ThreadPoolExecutor() as threads:
        threads.submit(server.client.register_tool, *tool, dependencies=["tc-words"])
        eventually(lambda: list(tmp_path.glob("toolcell-*")))
        server.process.kill()
    with Server(*flags) as server:
        server.client.register_tool(*tool, dependencies=["tc-words"])
        assert server.client.call("halved").value == "2.0"
        assert not list(tmp_path.glob("toolcell-*"))


def test_the_indexs_password_is_never_shown(index):
    url = index.url.replace("//", "//user:hunter2@")
    with Server(f"--package-index=pypi={url}/pypi", "--prewarm=false") as server:
        with pytest.raises(FailedPreconditionError) as raised:
            server.client.register_tool("t", "python", "1", dependencies=["tc-absent"])
        assert "hunter2" not in f"{raised.value}{server.log}"
