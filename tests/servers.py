"""Real servers for the tests, each a process of its own on a private socket or port."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from toolcell import Client

ROOT = Path(__file__).resolve().parent.parent
TOOLCELL = [sys.executable, "-m", "executor_server"]
# Each parallel worker has its own, since the kernel counts some things by user.
ORDINARY_USER = 54321 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
API_KEY = 'sk-4f/9 "quoted" é+key'
# A Python expression whose value tells one cell from another.
CELL = (
    "(os.environ['TOOLCELL_SCRATCH'].removesuffix('/scratch')"
    " or os.readlink('/proc/self/ns/pid') + open('/proc/1/stat').read().split()[21])"
)


def cannot_run(reason):
    """Skip a test whose service cannot start. In CI that is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def descendants(pid):
    found = []
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            for child in map(int, children.read_text().split()):
                found += [child, *descendants(child)]
    return found


def command_line(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
    except OSError:
        return ""


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: rest.split() for name, _, rest in (line.partition(":") for line in lines)}


def open_to_all():
    """A command prefix. Folders that only root can enter are replaced, in a private mount
    namespace, by ones that hold just the interpreter and this checkout."""
    covers, binds = [], []
    for path in (Path(sys.base_prefix), Path(sys.prefix), ROOT):
        closed = [folder for folder in path.parents if not folder.stat().st_mode & 0o001]
        if closed:
            covers += ["--tmpfs", str(closed[-1])]
            binds += ["--dir", str(path), "--bind", str(path), str(path)]
    return ["bwrap", "--dev-bind", "/", "/", *covers, *binds]


def as_ordinary_user():
    """A command prefix."""
    if os.geteuid() != 0:
        return []
    user = [f"--reuid={ORDINARY_USER}", f"--regid={ORDINARY_USER}", "--clear-groups"]
    return [*open_to_all(), "setpriv", *user]


class Server:
    engine = None
    confined = False

    def __init__(self, *flags, env=None, prefix=()):
        self.folder = Path(tempfile.mkdtemp(prefix="tc-test-"))
        self.folder.chmod(0o777)
        self._log = self.folder / "log"
        defaults = [f"--listen=unix:{self.folder}/socket", f"--database={self.folder}/registry.db"]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, *TOOLCELL, "serve", *defaults, *map(str, flags)],
                stderr=log,
                cwd=self.folder,
                env=os.environ
                | {"HOME": str(self.folder), "XDG_STATE_HOME": str(self.folder)}
                | (env or {}),
            )
        eventually(lambda: "ready on" in self.log or self.process.poll() is not None, 150)
        ready = re.search(r"ready on (\S+)", self.log)
        assert ready, self.log
        self.pid = descendants(self.process.pid)[0] if "bwrap" in prefix else self.process.pid
        self.address = ready[1]
        self.client = Client(self.address)

    @property
    def log(self):
        return self._log.read_text()

    def processes(self):
        """Those below this server, and those in the containers of its engine."""
        found = descendants(self.pid)
        for path in Path("/proc").glob("[0-9]*/cgroup") if self.engine else ():
            with contextlib.suppress(OSError):
                if f"/{self.engine.folder.name}/" in path.read_text():
                    found.append(int(path.parent.name))
        return found

    def running(self, text):
        """The processes whose command line is `text`."""
        return [pid for pid in self.processes() if command_line(pid) == text]

    def stop(self):
        self.client.close()
        if self.process.poll() is None:
            os.kill(self.pid, 15)
        self.process.wait(60)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def run_command(*arguments, **options):
    command = [*options.pop("prefix", ()), *TOOLCELL, *map(str, arguments)]
    options.setdefault("input", "")
    options["env"] = os.environ | options.get("env", {})
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
