"""Holds what `doctor` and a server's log say about a host against what a tool meets there."""

import re
from pathlib import Path

from servers import run_command

from toolcell import Limits

SMALL = Limits(memory="32MiB", processes=8, timeout=120)
HOLDS = "import time\ndef main(x):\n held = b'x' * (x << 20); time.sleep(60 if x > 32 else 0)"
# No process maps this memory, so only the kernel can count it.
HIDES = """
import ctypes, os
def main(x):
    file = ctypes.CDLL(None).memfd_create(b"hidden", 0)  # Not every build has `os.memfd_create`.
    for _ in range(x):
        os.write(file, b"x" * (1 << 20))
"""
FORKS = """
import os, time
def main(x):
    for started in range(40):
        try:
            os.fork() or time.sleep(60)
        except BlockingIOError:
            return started
    time.sleep(60)
"""


def within(group):
    """A command prefix."""
    return ["sh", "-c", 'echo 0 >"$0/cgroup.procs" && exec "$@"', str(group)]


def doctor(prefix, backend="native", **options):
    """Its exit status, and its rows by check: the state and the details."""
    outcome = run_command("doctor", "shell", f"--backend={backend}", prefix=prefix, **options)
    rows = [re.split(r"  +", line, maxsplit=2) for line in outcome.stdout.splitlines()[1:]]
    assert rows, outcome.stderr
    findings = {}
    for state, check, details in rows:
        earlier = f"{findings[check][1]} " if check in findings else ""
        findings[check] = (state, earlier + details)
    return outcome.returncode, findings


def cells_cgroups(server):
    """The hierarchies in which the kernel has one of this server's cells, with its path in each."""
    for pid in server.processes():
        try:
            lines = Path(f"/proc/{pid}/cgroup").read_text().splitlines()
        except OSError:  # The last call's child may just have ended.
            continue
        rows = [line.split(":", 2) for line in lines]
        if found := {names: path for _, names, path in rows if "/cell-" in path}:
            return found
    return {}


def limits_met(server):
    """Tries the limits from a tool. Returns the version of the cgroup that holds it, or None."""
    execute = lambda source, size=0: server.client.execute("python", source, size, limits=SMALL)
    assert execute(HOLDS, 20).ok
    hierarchies = cells_cgroups(server)
    forked = execute(FORKS)
    assert forked.value == 7, forked
    assert execute(HOLDS, 64).status == "memory_limit"
    hidden = execute(HIDES, 64)
    if not hierarchies:
        assert hidden.error.type == "OSError" and "watchdog" in server.log
        return None
    assert hidden.status == "memory_limit" and "watchdog" not in server.log
    return 2 if "" in hierarchies else 1


def check_doctor(findings, server):
    """Returns the cgroup's version, or the reason for which there is none."""
    real_user = Path(f"/proc/{server.pid}").stat().st_uid
    assert findings["host"][1].endswith("as an ordinary user" if real_user else "as root")
    state, details = findings["native limits"]
    if version := limits_met(server):
        assert (state, details) == ("ok", f"cgroup v{version}")
        return version
    assert state == "warning" and "watchdog enforces memory limits" in details
    assert details in server.log
    return re.search(r"no cgroup \((.*?)\), so", details)[1]
