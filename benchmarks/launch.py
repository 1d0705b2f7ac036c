"""The servers under test, each a process of its own on a loopback port."""

import compileall
import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import processes
from echo import write_tools
from findings import CannotRunError

from toolcell import Client

TOOLCELL = [sys.executable, "-m", "executor_server"]

_START_SECONDS = 120


@dataclass(frozen=True)
class Server:
    address: str
    client: Client
    pid: int
    ready_seconds: float
    log: Path

    @property
    def own(self) -> list[int]:
        return processes.own_and_cells(self.pid)[0]

    @property
    def cells(self) -> list[int]:
        return processes.own_and_cells(self.pid)[1]

    def settle(self, most_seconds: float = 6) -> None:
        """Wait until it has stopped warming cells."""
        before, deadline = -1.0, time.monotonic() + most_seconds
        while time.monotonic() < deadline:
            used = processes.cpu_seconds(processes.tree(self.pid), reaped=True)
            if used == before:
                return
            before = used
            time.sleep(0.15)

    def has_logged(self, text: str, most_seconds: float = 10) -> bool:
        """Wait for `text`, since a call's line is written some time after its reply."""
        deadline = time.monotonic() + most_seconds
        while not (found := text in self.log.read_text()) and time.monotonic() < deadline:
            time.sleep(0.02)
        return found


@contextlib.contextmanager
def serve(
    *flags: str,
    env: Mapping[str, str] | None = None,
    token: str | None = None,
    prefix: Sequence[str] = (),
) -> Iterator[Server]:
    """`native`, the echo tools and default settings, unless `flags` say otherwise."""
    with tempfile.TemporaryDirectory(prefix="tc-bench-") as name:
        folder = Path(name)
        folder.chmod(0o755)
        command = [*prefix, *TOOLCELL, "serve", "--listen=127.0.0.1:0", "--backend=native"]
        command += [f"--tools={write_tools(folder / 'tools')}", *flags]
        environment = {**os.environ, "XDG_STATE_HOME": name, **(env or {})}
        log = folder / "log"
        started = time.perf_counter()
        with (
            log.open("w") as stderr,
            subprocess.Popen(command, stderr=stderr, cwd=folder, env=environment) as process,
        ):
            try:
                while not (ready := re.search(r"ready on (\S+)\n", log.read_text())):
                    if process.poll() is not None or time.perf_counter() > started + _START_SECONDS:
                        raise CannotRunError(f"the server did not start: {log.read_text()[-300:]}")
                    time.sleep(0.01)
                seconds = time.perf_counter() - started
                with Client(ready[1], token=token) as client:
                    yield Server(ready[1], client, process.pid, seconds, log)
            finally:
                # A wrapper command exits when its child does, but does not forward signals.
                for pid in processes.children(process.pid) if prefix else ():
                    os.kill(pid, signal.SIGTERM)
                if not prefix:
                    process.terminate()


def use_checkout(folder: Path) -> dict[str, str]:
    """The variables with which a process runs another checkout's server and SDK."""
    # Its cells cannot write bytecode, and would be slower without it.
    for part in ("executor_server", "runtimes", "sdk"):
        compileall.compile_dir(folder / part, quiet=2)
    return {"PYTHONPATH": os.pathsep.join([str(folder / "sdk"), str(folder)])}


@contextlib.contextmanager
def serve_empty() -> Iterator[str]:
    """The address of a gRPC server whose one method does nothing."""
    command = [sys.executable, str(Path(__file__).with_name("empty_server.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield f"127.0.0.1:{int(process.stdout.readline())}"
