"""Each way in which users meet cgroup v2. These change the machine, so only the guest runs them."""

import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hosts.claims import cells_cgroups, check_doctor, doctor, limits_met, within
from servers import ORDINARY_USER, ROOT, Server, command_line, descendants, eventually
from soak.programs import LANGUAGES

from toolcell import Client, Limits

if not Path("/run/job").exists():
    pytest.exit("These tests are for the guest. Run: make test-cgroup2", returncode=2)

pytestmark = pytest.mark.timeout(900)

TOP = Path("/sys/fs/cgroup")
RUNTIME_FOLDER = f"/run/user/{ORDINARY_USER}"
AS_USER = ["setpriv", f"--reuid={ORDINARY_USER}", f"--regid={ORDINARY_USER}", "--clear-groups"]
AS_USER += ["env", f"XDG_RUNTIME_DIR={RUNTIME_FOLDER}"]
SCOPE = ["systemd-run", "--quiet", "--scope"]
DELEGATE = "--property=Delegate=yes"
FLAGS = ("--backend=native", "--prewarm=false")


def group_of(pid):
    return TOP / Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::/")


def groups_in(group):
    return sorted(str(path.relative_to(group)) for path in group.rglob("*") if path.is_dir())


class Shell:
    """A process that sits in a cgroup, and from whose cgroup of the moment commands start."""

    def __init__(self, start, user):
        self.process = subprocess.Popen([*start, "sleep", "9000"])
        eventually(lambda: Path(f"/proc/{self.process.pid}/comm").read_text() == "sleep\n", 120)
        self.group = group_of(self.process.pid)
        self._user = user

    @property
    def prefix(self):
        return [*within(group_of(self.process.pid)), *self._user]

    def is_as_it_was(self):
        enabled = (self.group / "cgroup.subtree_control").read_text().strip()
        return (
            group_of(self.process.pid) == self.group and not enabled and not groups_in(self.group)
        )


@pytest.fixture
def shell():
    with contextlib.ExitStack() as stack:

        def start(start, user=AS_USER):
            made = Shell(start, user)
            stack.enter_context(made.process)
            stack.callback(made.process.kill)
            return made

        yield start


@pytest.fixture(scope="module")
def desktop():
    """A command prefix: as the user, under that user's own systemd."""
    subprocess.run(["install", "-d", f"--owner={ORDINARY_USER}", RUNTIME_FOLDER], check=True)
    unit = f"user@{ORDINARY_USER}.service"
    settings = Path(f"/etc/systemd/system/{unit}.d")
    settings.mkdir(exist_ok=True)
    # There is no login manager here to give it that folder.
    no_login = f"PAMName=\nEnvironment=XDG_RUNTIME_DIR={RUNTIME_FOLDER}\nTimeoutStartSec=600"
    (settings / "no-login.conf").write_text(f"[Service]\n{no_login}\n")
    subprocess.run(["systemctl", "start", "--job-mode=ignore-dependencies", unit], check=True)
    return [*within(next(TOP.rglob(f"{unit}/init.scope"))), *AS_USER]


@pytest.fixture
def users_shell(shell):
    """In a group that the system's manager has delegated to the user."""
    return shell([*SCOPE, DELEGATE, f"--property=User={ORDINARY_USER}"])


def enforcement(prefix):
    """What holds a tool to its limits there, once `doctor` has proved right about it."""
    status, findings = doctor(prefix)
    assert status == 0
    with Server(*FLAGS, prefix=prefix) as server:
        return check_doctor(findings, server)


def test_the_guest_has_swap_to_escape_to():
    assert "/dev/vda" in Path("/proc/swaps").read_text()


def test_root_in_the_top_group():
    before = groups_in(TOP)
    assert enforcement(within(TOP)) == 2
    assert groups_in(TOP) == before


def test_root_beside_a_shell_in_a_delegated_scope(shell):
    roots = shell([*SCOPE, DELEGATE], user=[])
    with Server(*FLAGS, prefix=roots.prefix) as server:
        assert limits_met(server) == 2
    assert roots.is_as_it_was()


def test_a_user_beside_a_shell_in_a_delegated_scope(users_shell):
    assert enforcement(users_shell.prefix) == 2
    assert users_shell.is_as_it_was()


def test_a_user_in_a_login_session(shell):
    session = shell(SCOPE)
    assert enforcement(session.prefix) == f"cannot write to {session.group}"


def test_a_user_who_follows_the_docs(desktop):
    with Server(*FLAGS, prefix=[*desktop, *SCOPE, "--user", DELEGATE]) as server:
        assert limits_met(server) == 2


def test_a_terminal_on_a_desktop_is_left_alone(desktop, shell):
    terminal = shell([*desktop, *SCOPE, "--user"])
    assert enforcement(terminal.prefix) == f"{terminal.group} is not delegated"
    assert terminal.is_as_it_was()


@pytest.mark.parametrize(("delegate", "version"), [("yes", 2), ("no", None)])
def test_a_service_outlives_a_tool_that_runs_out_of_memory(delegate, version):
    unit = f"delegate-{delegate}.service"
    # The server takes the place of the service's only process.
    run = ["systemd-run", "--quiet", f"--unit={unit}", "--property=DefaultDependencies=no"]
    run += [f"--property=Delegate={delegate}", "--property=ExitType=cgroup", "sleep", "9001"]
    subprocess.run(run, check=True)
    group = TOP / "system.slice" / unit
    (first,) = eventually(lambda: (group / "cgroup.procs").read_text().split(), 120)
    alone = ["sh", "-c", f'kill -9 {first}; exec "$@"', "sh"]
    with Server(*FLAGS, prefix=[*within(group), *alone]) as server:
        met = limits_met(server)
        assert subprocess.run(["systemctl", "is-active", "--quiet", unit]).returncode == 0
        assert met == version and server.process.poll() is None


class ShippedService:
    """deploy/toolcell.service, set up as the deployment guide says, but with this installation."""

    def __init__(self, log):
        self._log = log
        subprocess.run(["useradd", "--system", "toolcell"], check=True)
        Path("/opt/toolcell").symlink_to(sys.prefix)
        Path("/etc/toolcell").mkdir()
        Path("/etc/toolcell/toolcell.toml").write_text("prewarm = false")
        shutil.copy(ROOT / "deploy/toolcell.service", "/etc/systemd/system")
        # The guest has no journal, and the checkout may be in a home folder.
        changes = Path("/etc/systemd/system/toolcell.service.d/guest.conf")
        changes.parent.mkdir()
        changes.write_text(f"[Service]\nStandardError=truncate:{log}\nProtectHome=read-only\n")
        self.systemctl("daemon-reload")

    @property
    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def systemctl(self, *words):
        command = ["systemctl", "--job-mode=ignore-dependencies", *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def show(self, name):
        return self.systemctl("show", "--value", f"--property={name}", "toolcell")

    def processes(self):
        return descendants(self.show("MainPID"))

    def __enter__(self):
        self.systemctl("start", "toolcell")
        eventually(lambda: "ready on" in self.log or self.show("SubState") != "running", 300)
        assert "ready on" in self.log, self.log
        self.client = Client("127.0.0.1:50051")
        return self

    def __exit__(self, *_):
        self.systemctl("stop", "toolcell")
        self.client.close()


def test_the_shipped_unit(tmp_path):
    service, generous = ShippedService(tmp_path / "log"), Limits(timeout=120)
    with service:
        assert limits_met(service) == 2
        for name, language in LANGUAGES.items():
            result = service.client.run(name, language.script, "said\n", limits=generous)
            assert result.stdout == "said\n", result
        service.client.register_tool("kept", "lua", "function main() return 7 end")
    assert service.show("Result") == "success"
    with service, ThreadPoolExecutor() as threads:
        assert service.client.call("kept").value == 7
        running = threads.submit(service.client.run, "shell", "sleep 7.107", limits=generous)
        eventually(lambda: "sleep 7.107" in map(command_line, service.processes()), 120)
        service.systemctl("stop", "toolcell")
        assert running.result().ok


def test_root_in_a_container_with_a_cgroup_of_its_own(shell):
    first = shell([*SCOPE, DELEGATE], user=[])  # As container engines make it.
    mount = f'umount {TOP} && mount -t cgroup2 cgroup2 {TOP} && exec "$@"'
    container = ["unshare", "--cgroup", "--mount", "sh", "-c", mount, "sh"]
    with Server(*FLAGS, prefix=[*first.prefix, *container]) as server:
        assert limits_met(server) == 2
    assert first.is_as_it_was()


def test_a_missing_controller():
    group = TOP / "sparing" / "server"
    group.mkdir(parents=True)
    (group.parent / "cgroup.subtree_control").write_text("+pids")
    assert enforcement(within(group)) == f"{group} has no memory controller"
    assert groups_in(group) == []


def test_a_group_that_allows_too_few_below_it(users_shell):
    (users_shell.group / "cgroup.max.descendants").write_text("1")
    with Server(*FLAGS, prefix=users_shell.prefix) as server:
        assert "watchdog" in server.log and users_shell.is_as_it_was()


def test_the_last_of_two_servers_tidies_up(users_shell):
    with Server(*FLAGS, prefix=users_shell.prefix) as first:
        with Server(*FLAGS, prefix=users_shell.prefix) as second:
            first.stop()
            assert limits_met(second) == 2
    assert users_shell.is_as_it_was()


def test_workers():
    group = TOP / "workers"
    group.mkdir()
    flags = (*FLAGS, "--workers=2", "--listen=127.0.0.1:0")
    with Server(*flags, prefix=within(group)) as server:

        def workers_with_cells():
            with Client(server.address) as client:
                assert client.run("shell", "true").ok
            return {path.parent for path in group.glob("*/cell-*")}

        eventually(lambda: len(workers_with_cells()) == 2, 300)
        assert limits_met(server) == 2
    assert groups_in(group) == []
    group.rmdir()


@pytest.mark.parametrize("workers", [1, 2])
def test_the_next_start_removes_a_killed_servers_groups(users_shell, workers):
    flags = (*FLAGS, f"--workers={workers}", "--listen=127.0.0.1:0")
    with Server(*flags, prefix=users_shell.prefix) as server, ThreadPoolExecutor() as threads:
        threads.submit(server.client.run, "shell", "sleep 7106")
        eventually(lambda: server.running("sleep 7106"), 120)
        cell, processes = TOP / cells_cgroups(server)[""].lstrip("/"), descendants(server.pid)
        server.process.kill()
        eventually(lambda: not any(map(command_line, processes)), 120)
    eventually(lambda: "populated 0" in (cell / "cgroup.events").read_text())
    with Server(*FLAGS, prefix=users_shell.prefix) as server:
        assert not cell.parent.exists() and "watchdog" not in server.log
    assert users_shell.is_as_it_was()


def test_doctor_on_confined_goes_by_the_kernels_landlock():
    status, findings = doctor([], "confined")
    state, details = findings["confined back end"]
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 12):
        assert (status, state) == (1, "warning") and "Use a newer kernel" in details
    else:
        assert (status, state) == (0, "ok")
