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
from fork_server import ForkedCommand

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


def with_small_disk(folder, then="true"):
    """A command prefix."""
    if os.geteuid() != 0:
        cannot_run("mounting a small disk needs root")
    mount = 'mount -t tmpfs -o size=4m,nr_inodes=200 small "$0"'
    script = f'{mount} && {then} && exec "$@"'
    return ["unshare", "--mount", "--propagation=private", "sh", "-c", script, str(folder)]


def start_command(arguments, streams, *, cwd=".", env=None, prefix=(), fresh=False):
    """Starts `toolcell` as a fork, unless it is to be `fresh` or needs a new interpreter."""
    arguments, env = list(map(str, arguments)), env or {}
    read_at_import = any(name.startswith(("PYTHON", "OTEL_")) for name in env)
    if not (fresh or prefix or read_at_import):
        fds = [stream.fileno() for stream in streams]
        return ForkedCommand(arguments, fds, os.path.abspath(cwd), os.environ | env)
    files = dict(zip(("stdin", "stdout", "stderr"), streams, strict=True))
    command = [*prefix, *TOOLCELL, *arguments]
    return subprocess.Popen(command, cwd=cwd, env=os.environ | env, **files)


class Server:
    engine = None
    confined = False

    def __init__(self, *flags, env=None, **options):
        self.folder = Path(tempfile.mkdtemp(prefix="tc-test-"))
        self.folder.chmod(0o777)
        self._log = self.folder / "log"
        defaults = [f"--listen=unix:{self.folder}/socket", f"--database={self.folder}/registry.db"]
        env = {"HOME": str(self.folder), "XDG_STATE_HOME": str(self.folder)} | (env or {})
        with open(os.devnull) as nothing, self._log.open("w") as log:
            self.process = start_command(
                ["serve", *defaults, *flags],
                (nothing, log, log),
                cwd=self.folder,
                env=env,
                **options,
            )
        eventually(lambda: "ready on" in self.log or self.process.poll() is not None, 150)
        ready = re.search(r"ready on (\S+)", self.log)
        assert ready, self.log
        wrapped = "bwrap" in options.get("prefix", ())
        self.pid = descendants(self.process.pid)[0] if wrapped else self.process.pid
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
            with contextlib.suppress(ProcessLookupError):  # Its end may not be reported yet.
                os.kill(self.pid, 15)
        self.process.wait(60)
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def run_command(*arguments, input="", seconds=120, **options):
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        streams[0].write(input)
        streams[0].seek(0)
        process = start_command(arguments, streams, **options)
        stack.callback(process.kill)
        status = process.wait(seconds)
        for stream in streams:
            stream.seek(0)
        return subprocess.CompletedProcess(arguments, status, streams[1].read(), streams[2].read())
