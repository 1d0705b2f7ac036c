"""What is particular to containers. The conformance and containment tests run on them too."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import private_engine
import pytest
from servers import ROOT, Server, eventually, run_command

from executor_server.backends.containers import Container
from executor_server.config.settings import load_settings
from executor_server.server import open_service
from toolcell import FailedPreconditionError, UnavailableError
from toolcell.v1.toolcell_pb2 import RunRequest

ECHO = "def main(x) = x"


def containers(engine, server):
    """`server` must have its own TMPDIR, where its claim is."""
    found = engine.api.containers(all=True, filters={"label": "toolcell.owner"})
    return [each for each in found if each["Labels"]["toolcell.owner"].startswith(server.temporary)]


def start(engine, tmp_path, *flags):
    server = Server("--prewarm=false", *flags, env=engine.env | {"TMPDIR": str(tmp_path)})
    server.temporary, server.engine = f"{tmp_path}/", engine
    return server


def test_auto_prefers_containers_for_three_languages_and_says_why(engine):
    with Server(env=engine.env) as server:
        backends = {each.name: each.backend for each in server.client.list_runtimes()}
        assert [name for name in backends if backends[name] == "docker"] == ["php", "ruby", "shell"]
        assert server.client.execute("ruby", ECHO, 1).backend == "docker"
        assert "python runs on native" in server.log


def test_auto_says_why_it_has_no_containers(server):
    assert "ruby runs on native: no Docker engine" in server.log


def test_a_tool_may_ask_for_a_back_end(engine, tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/tool.toml").write_text('backend = "docker"')
    (tmp_path / "t/main.lua").write_text("function main() end")
    with start(engine, tmp_path, f"--tools={tmp_path}/t", "--backend=native") as server:
        assert server.client.call("t").backend == "docker"


async def test_a_container_that_dies_as_it_gets_its_limits_did_not_start(engine, monkeypatch):
    set_limits = Container._update

    def kill_first(container, *limits):
        engine.api.remove_container(container.name, force=True)
        set_limits(container, *limits)

    for name, value in engine.env.items():
        monkeypatch.setenv(name, value)
    settings = load_settings({"backend": "docker", "prewarm": False})
    async with open_service(settings, stored=False) as service:
        principal = service.authenticate(None)
        await service.run(principal, RunRequest(language="shell", source=":"))  # After the probe.
        monkeypatch.setattr(Container, "_update", kill_first)
        with pytest.raises(FailedPreconditionError, match="ruby did not start"):
            await service.run(principal, RunRequest(language="ruby", source="1"))


def test_a_container_is_locked_down_and_stays_warm(engine, tmp_path):
    with start(engine, tmp_path, "--cells=1") as server:
        assert [server.client.execute("ruby", ECHO, n).value for n in range(5)] == list(range(5))
        (container,) = containers(engine, server)
        facts = engine.api.inspect_container(container["Id"])
        host = facts["HostConfig"]
        assert (facts["Mounts"], host["Binds"], facts["ExecIDs"]) == ([], None, None)
        assert (host["NetworkMode"], host["CapDrop"]) == ("none", ["ALL"])
        assert host["ReadonlyRootfs"] and not host["Privileged"]
        assert not server.client.run("shell", "touch /dev/mqueue/left").ok
    assert not containers(engine, server)


def test_a_killed_server_leaves_no_container_and_others_are_untouched(engine, tmp_path):
    with start(engine, tmp_path) as survivor, start(engine, tmp_path) as victim:
        survivor.client.execute("ruby", ECHO)
        (kept,) = containers(engine, survivor)
        with ThreadPoolExecutor() as threads:
            threads.submit(victim.client.run, "shell", "sleep 7010")
            eventually(lambda: victim.running("sleep 7010"))
            (doomed,) = [each for each in containers(engine, victim) if each["Id"] != kept["Id"]]
            victim.process.kill()
        eventually(lambda: len(containers(engine, victim)) == 1)
        # As if each had been caught between making a container and starting it.
        unstarted = [
            engine.api.create_container(each["ImageID"], "true", labels=each["Labels"])["Id"]
            for each in (kept, doomed)
        ]
        with start(engine, tmp_path) as successor:
            successor.client.execute("ruby", ECHO)
        assert {each["Id"] for each in containers(engine, survivor)} == {kept["Id"], unstarted[0]}
        assert survivor.client.execute("ruby", ECHO, 1).value == 1
        engine.api.remove_container(unstarted[0])


def test_a_missing_engine_or_image_and_an_engine_that_dies(bare_engine, tmp_path):
    own = private_engine.Engine()
    with start(own, tmp_path, "--backend=docker") as server, ThreadPoolExecutor() as threads:
        with pytest.raises(UnavailableError, match=r"engine at .*docker\.sock does not answer"):
            server.client.run("shell", "true")
        with own:
            with pytest.raises(FailedPreconditionError, match="toolcell runtimes build shell"):
                server.client.run("shell", "true")
            assert "Step 1" in own.build_images("shell").stderr
            call = threads.submit(server.client.run, "shell", "sleep 7011")
            eventually(lambda: server.running("sleep 7011"))
            own.crash()
            with pytest.raises(UnavailableError, match=r"cut off.*does not answer"):
                call.result()
            with pytest.raises(UnavailableError, match="does not answer"):
                server.client.run("shell", "true")
            own.start()
            assert server.client.execute("shell", "cat", 1).value == 1
            eventually(lambda: len(containers(own, server)) == 1)
            server.stop()


def test_an_image_needs_no_python_and_its_volumes_are_not_writable(engine, tmp_path):
    (tmp_path / "Dockerfile").write_text(
        f"FROM {private_engine.BASE}\n"
        "RUN rm -r /usr/bin/python3* /usr/lib/python3* && mkdir -m 777 /data\n"
        'VOLUME /data\nENV GREETING=hello\nENTRYPOINT ["false"]\n'
    )
    assert "error" not in str(list(engine.api.build(str(tmp_path), tag="own-perl", rm=True)))
    manifest = (
        'name = "perl"\nextensions = [".pl"]\ncommand = ["perl", "{source}"]\nimage = "own-perl"'
    )
    with start(engine, tmp_path, "--allow-runtimes") as server:
        assert server.client.register_runtime({"runtime.toml": manifest}).backend == "docker"
        source = 'print $ENV{GREETING}, open(my $f, ">", "/data/x") ? "!" : ""'
        assert server.client.execute("perl", source).value == "hello"


@pytest.mark.parametrize("name", ["perl", "c"])
def test_an_example_runtime_in_a_container(engine, tmp_path, name):
    folder = shutil.copytree(ROOT / "examples/runtimes" / name, tmp_path / name)
    manifest = (folder / "runtime.toml").read_text().split("\n")
    manifest = [
        f'image = "{private_engine.BASE}"' if line.startswith("image") else line
        for line in manifest
    ]
    (folder / "runtime.toml").write_text("\n".join(manifest))
    engine.build_images(name, "--runtimes", folder)
    # The whole table runs on `native`. These cases need the image's interpreter or compiler.
    programs = tomllib.loads((folder / "checks.toml").read_text())["programs"]
    kept = [f"{key} = {json.dumps(programs[key])}" for key in ("syntax_error", "files")]
    (folder / "checks.toml").write_text("\n".join(["[programs]", *kept]))
    outcome = run_command("runtimes", "check", "--runtimes", folder, env=engine.env)
    assert outcome.returncode == 0 and "on docker" in outcome.stdout, outcome.stdout
    assert re.search(r"syntax_error +passed.*files +passed", outcome.stdout, re.S), outcome.stdout


def test_an_oci_runtime_can_be_named(engine, tmp_path):
    with start(engine, tmp_path, "--backend=docker", "--oci-runtime=second") as server:
        assert server.client.execute("ruby", ECHO, 1).value == 1
        (container,) = containers(engine, server)
        assert engine.api.inspect_container(container["Id"])["HostConfig"]["Runtime"] == "second"
    server = start(engine, tmp_path, "--backend=docker", "--oci-runtime=absent")
    with server, pytest.raises(FailedPreconditionError, match='no OCI runtime "absent"'):
        server.client.execute("ruby", ECHO)


def test_the_demo_uses_containers(engine):
    command = [sys.executable, ROOT / "examples/demo.py"]
    printed = subprocess.check_output(command, env=os.environ | engine.env, text=True)
    assert all(f"({name}, docker)" in printed for name in ("php", "ruby", "shell"))
