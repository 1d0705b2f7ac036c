"""The guards around the tests' floods and dangerous system calls are really in force."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
import safety


def test_a_process_cannot_take_more_memory_than_the_cap():
    code = f"import mmap; mmap.mmap(-1, {safety.MAX_MEMORY}, mmap.MAP_PRIVATE)"
    outcome = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "Cannot allocate memory" in outcome.stderr


def test_the_whole_run_is_in_a_capped_cgroup():
    if not (own := safety.own_v1_cgroups()):
        pytest.skip("there is no writable cgroup v1, so only the rlimits apply")
    assert int((own["pids"] / "pids.max").read_text()) == safety.MAX_PROCESSES
    assert int((own["memory"] / "memory.limit_in_bytes").read_text()) <= safety.MAX_MEMORY


def test_an_isolated_command_is_not_root_and_cannot_signal_the_tests():
    script = 'id -u; kill -0 "$0" || echo unreachable'
    with subprocess.Popen(["sleep", "60"]) as outside:
        command = safety.isolated_command("sh", "-c", script, str(outside.pid))
        user, *rest = subprocess.run(command, capture_output=True, text=True).stdout.split()
        outside.kill()
    assert user != "0" and rest == ["unreachable"]


def test_a_tool_that_is_not_isolated_is_noticed(client):
    with subprocess.Popen(["sleep", "60"]) as outside:
        server = SimpleNamespace(client=client, running=lambda _: [outside.pid])
        try:
            with pytest.raises(AssertionError, match=r"privileged|not isolated"):
                safety.check_isolated(server)
        finally:
            outside.kill()
