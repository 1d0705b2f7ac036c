"""Protects the machine from a flood or a system call that the sandbox under test fails to stop."""

import contextlib
import os
import resource
from pathlib import Path

from servers import as_ordinary_user, eventually, status_of

MAX_PROCESSES = 4096
# The shared servers' idle cells count too, and near the cap every server ends its large calls.
MAX_MEMORY = min(12 << 30, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4)
_CGROUP_LIMITS = {
    "memory": ("memory.limit_in_bytes", MAX_MEMORY),
    "pids": ("pids.max", MAX_PROCESSES),
}


@contextlib.contextmanager
def capped():
    """Caps the memory and processes of this process and of all that it starts.

    The rlimits hold on any host: for each process's memory, and for each user's processes. A
    writable cgroup v1 also caps the totals. On v2, a group of ours would keep the servers from
    making theirs, so start the tests in a scope with `MemoryMax` and `TasksMax` for that.
    """
    running = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    _lower(resource.RLIMIT_NPROC, running + MAX_PROCESSES)
    _lower(resource.RLIMIT_DATA, MAX_MEMORY)
    with contextlib.ExitStack() as stack:
        for controller, own in own_v1_cgroups().items():
            stack.enter_context(_in_new_cgroup(own, *_CGROUP_LIMITS[controller]))
        yield


def own_v1_cgroups():
    """This process's memory and pids groups, if it may make others below them."""
    rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    folders = {name: Path(f"/sys/fs/cgroup/{name}{path}") for _, name, path in rows}
    return {
        n: path for n, path in folders.items() if n in _CGROUP_LIMITS and os.access(path, os.W_OK)
    }


def _lower(limit, value):
    soft, _ = resource.getrlimit(limit)
    if soft == resource.RLIM_INFINITY or value < soft:
        resource.setrlimit(limit, (value, value))


@contextlib.contextmanager
def _in_new_cgroup(parent, limit_file, limit):
    group = parent / f"tests-{os.urandom(6).hex()}"
    group.mkdir()
    try:
        (group / limit_file).write_text(str(limit))
        (group / "cgroup.procs").write_text("0")
        yield
    finally:
        (parent / "cgroup.procs").write_text("0")
        for folder, _, _ in os.walk(group, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def check_isolated(server):
    """Fails unless the kernel has this server's tools unprivileged, in another PID namespace."""
    if getattr(server, "kind", "") == "gvisor":  # The host's kernel sees none of its processes.
        seen = server.client.execute(
            "python", "import os; main = lambda: [os.uname()[2], os.getuid()]"
        )
        assert seen.value[0] != os.uname()[2] and seen.value[1] != 0, f"not isolated: {seen}"
        return
    seconds = f"7900.{os.getpid()}"
    with server.client.session("python") as session:
        session.run(f"import subprocess; subprocess.Popen(['sleep', '{seconds}']).pid")
        (tool,) = eventually(lambda: server.running(f"sleep {seconds}"))
        status = status_of(tool)
    assert "0" not in status["Uid"] and int(status["CapEff"][0], 16) == 0, f"privileged: {status}"
    assert len(status["NSpid"]) > len(status_of("self")["NSpid"]), f"not isolated: {status}"


def isolated_command(*command):
    """The command as an unprivileged process, alone in a new PID namespace."""
    return [*as_ordinary_user(), "bwrap", "--dev-bind", "/", "/", "--unshare-all", *command]
