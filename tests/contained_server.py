"""A server on the `confined` back end, inside a container of the private engine."""

import contextlib
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from private_engine import BASE
from servers import ORDINARY_USER, ROOT, Server, cannot_run, descendants, eventually, open_to_all

from executor_server.cellkit import landlock
from toolcell import Client

CONTAINERS = {
    # Just as `docker run` makes it, but that a failed test of a fork bomb spares the machine.
    "confined": {"pids_limit": 1000},
    # As Kubernetes' restricted profile has it.
    "confined-user": {
        "user": f"{ORDINARY_USER}:{ORDINARY_USER}",
        "cap_drop": ["ALL"],
        "security_opt": ["no-new-privileges"],
        "pids_limit": 500,
    },
}
TOOLCELL = ["python3", "-m", "executor_server"]


def missing():
    with contextlib.suppress(OSError):
        if landlock.version() >= landlock.ABI:
            return None
    return "the confined back end needs Linux 6.12 or later, with Landlock"


def beside_the_tests():
    """A command prefix for a confined server that must reach the tests' own loopback."""
    if reason := missing():
        cannot_run(reason)
    return [*open_to_all(), "--unshare-pid", "--as-pid-1", "--proc", "/proc"]


class Container:
    """It outlasts the programs run in it, so that whatever they leave behind can be seen."""

    def __init__(self, engine, env=None, user=None, **options):
        if reason := missing():
            cannot_run(reason)
        if sys.version_info[:2] != (3, 11):
            cannot_run("the container borrows the server's libraries, so they must be for 3.11")
        self.api = engine.api
        self.folder = Path(tempfile.mkdtemp(prefix="tc-test-"))
        self.folder.chmod(0o777)
        binds = [f"{ROOT}:{ROOT}:ro", f"{sysconfig.get_path('purelib')}:/opt/libraries:ro"]
        binds.append(f"{self.folder}:{self.folder}")
        own = {"PYTHONPATH": f"{ROOT}/sdk:{ROOT}:/opt/libraries", "HOME": str(self.folder)}
        self.id = self.api.create_container(
            BASE,
            ["bash", "-c", "while :; do sleep 3600; done"],
            user=user,
            working_dir=str(self.folder),
            environment=own | (env or {}),
            host_config=self.api.create_host_config(binds=binds, **options),
        )["Id"]
        self.api.start(self.id)
        self.first_pid = self.api.inspect_container(self.id)["State"]["Pid"]

    def run(self, *command):
        """Returns the exit code and the output."""
        started = self.api.exec_create(self.id, list(map(str, command)))
        output = self.api.exec_start(started).decode()
        return self.api.exec_inspect(started)["ExitCode"], output

    def start(self, log, *command):
        """Returns the process's id, as the host knows it."""
        logged = ["sh", "-c", 'exec "$@" >"$0" 2>&1', *map(str, (log, *command))]
        started = self.api.exec_create(self.id, logged)
        self.api.exec_start(started, detach=True)
        eventually(log.exists)
        return eventually(lambda: self.api.exec_inspect(started)["Pid"])

    def remove(self):
        self.api.remove_container(self.id, force=True)
        shutil.rmtree(self.folder, ignore_errors=True)


class ContainedServer(Server):
    confined = True

    def __init__(self, engine, *flags, **options):
        self.container = Container(engine, **options)
        self.folder = self.container.folder
        self._log = self.folder / "log"
        self.address = f"unix:{self.folder}/socket"
        flags = (f"--listen={self.address}", f"--database={self.folder}/registry.db", *flags)
        try:
            self.pid = self.container.start(
                self._log, *TOOLCELL, "serve", "--backend=confined", *flags
            )
            eventually(
                lambda: "ready on" in self.log or not Path(f"/proc/{self.pid}").exists(), 150
            )
            assert "ready on" in self.log, self.log
        except BaseException:
            self.container.remove()
            raise
        self.client = Client(self.address)

    def processes(self):
        """Those below this server, and those that have lost their parents."""
        return descendants(self.pid) + descendants(self.container.first_pid)

    def stop(self):
        self.client.close()
        self.container.remove()
