"""Where the `confined` back end cannot keep its promises, it says why and runs nothing."""

import errno
import shutil
import sys

import pytest
from contained_server import TOOLCELL, Container, beside_the_tests
from servers import ROOT, Server, run_command

from executor_server.backends.confined import ConfinedBackend
from executor_server.cellkit import landlock
from toolcell import FailedPreconditionError, UnavailableError

# Runs a command for which the kernel answers as one without Landlock does.
WITHOUT_LANDLOCK = """
import os, pyseccomp, sys
program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
program.add_rule(pyseccomp.ERRNO(int(sys.argv[1])), 444)
program.load()
os.execv(sys.argv[2], sys.argv[2:])
"""


@pytest.mark.parametrize(
    ("code", "reason"), [(errno.ENOSYS, "has none"), (errno.EOPNOTSUPP, "lsm= boot parameter")]
)
def test_a_kernel_without_landlock(tmp_path, code, reason):
    flags = ["--backend=confined", f"--listen=unix:{tmp_path}/s", f"--database={tmp_path}/db"]
    prefix = [sys.executable, "-c", WITHOUT_LANDLOCK, str(code)]
    outcome = run_command("serve", *flags, prefix=prefix)
    assert outcome.returncode == 2 and "Linux 6.12" in outcome.stderr and reason in outcome.stderr


def test_a_kernel_with_an_old_landlock(monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 5)
    with pytest.raises(UnavailableError, match=r"Linux 6\.12 or later.*signalling.*has version 5"):
        ConfinedBackend()


def test_a_root_that_cannot_drop_root(bare_engine):
    container = Container(bare_engine, cap_drop=["ALL"])
    try:
        code, said = container.run(*TOOLCELL, "serve", "--backend=confined", "--listen=unix:socket")
    finally:
        container.remove()
    assert code == 2 and "SETUID" in said and "ordinary user" in said


def test_a_tool_cannot_choose_it(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/main.sh").write_text("echo 1")
    (tmp_path / "t/tool.toml").write_text('backend = "confined"')
    refused = pytest.raises(FailedPreconditionError, match="--backend=confined")
    with Server(f"--tools={tmp_path}", "--prewarm=false") as server, refused:
        server.client.call("t")


@pytest.mark.full
def test_a_harness_that_leaves_its_parent_in_reach(tmp_path):
    for name in ("careful", "careless"):
        folder = shutil.copytree(ROOT / "examples/runtimes/perl", tmp_path / name)
        manifest = f'name = "{name}"\nextensions = [".{name}"]\n'
        (folder / "runtime.toml").write_text(
            manifest + 'harness = ["perl", "-I{runtime}", "{runtime}/harness.pl"]'
        )
    harness = tmp_path / "careless/harness.pl"
    harness.write_text(harness.read_text().replace("TOOLCELL_RULESET", "UNHEARD_OF"))
    flags = ["--backend=confined", f"--runtimes={tmp_path}", "--prewarm=false"]
    with Server(*flags, prefix=beside_the_tests()) as server:
        assert server.client.execute("careful", "sub main { kill 0, getppid }").value == 0
        with pytest.raises(FailedPreconditionError, match="TOOLCELL_RULESET"):
            server.client.execute("careless", "sub main { 1 }")
