"""The server without what only Linux has. No real Mac has run these."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from servers import Server, run_command

HIDDEN = {"PYTHONPATH": str(Path(__file__).with_name("not_linux"))}


def toolcell(*arguments, **env):
    return run_command(*arguments, env=HIDDEN | env, fresh=True)


def test_every_module_outside_a_cell_imports():
    program = """
import executor_server, importlib, pkgutil, toolcell
for package in (executor_server, toolcell):
    for _, name, _ in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not {"cellkit", "__main__"} & {*name.split(".")}:
            importlib.import_module(name)
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | HIDDEN, check=True)


def test_with_no_engine_the_error_says_what_to_start():
    for command in (["doctor"], ["run", __file__]):
        said = toolcell(*command)
        assert "start a Docker engine" in said.stdout + said.stderr
        assert said.returncode and "Traceback" not in said.stderr


@pytest.mark.parametrize("flags", [[], ["--workers=2", "--listen=127.0.0.1:0"]])
def test_a_docker_engine_is_enough(engine, flags):
    assert toolcell("runtimes", "build", "lua", **engine.env).returncode == 0
    with Server("--prewarm=false", *flags, env=engine.env | HIDDEN, fresh=True) as server:
        result = server.client.execute("lua", "function main(x) return x + 1 end", 1)
        assert (result.value, result.backend) == (2, "docker")
        assert "needs Linux" in server.log and "Traceback" not in server.log
