"""A server of several processes. The kernel spreads connections over them (SO_REUSEPORT).

Each is started afresh, since a process that has gRPC's threads must not fork.
"""

import asyncio
import contextlib
import dataclasses
import logging
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import uvloop

from toolcell import InvalidArgumentError, ToolcellError, UnavailableError
from toolcell._shared.locked_dir import LockedDir

from .backends.cgroups import CgroupTree
from .backends.delegation import NoCgroup
from .backends.host import is_linux
from .config.settings import Settings, WorkerGroup
from .telemetry.escaping import log_to_stderr
from .transports.addresses import bind_http, bound_address, check_addresses

log = logging.getLogger("toolcell")

_Worker = asyncio.subprocess.Process


async def serve_with_workers(settings: Settings, on_ready: Callable[[str], None]) -> None:
    """If a worker dies, the others drain and the server fails, as one process would."""
    if settings.listen.startswith("unix:"):
        raise InvalidArgumentError(
            "workers: several need a HOST:PORT to share, not a Unix socket. Change --listen."
        )
    if settings.cells < settings.workers:
        raise InvalidArgumentError(
            "workers: there are fewer cells than workers, and each needs a cell. Raise `cells`."
        )
    with contextlib.ExitStack() as held:
        address, http = check_addresses(settings)
        settings = dataclasses.replace(
            settings, listen=held.enter_context(_reserved(address)), http=http
        )
        temporary = tempfile.gettempdir()
        # It will hold a socket, whose path must be short.
        folder = LockedDir(Path(temporary if len(temporary) < 60 else "/tmp"), shutil.rmtree)
        held.callback(folder.release)
        if settings.cgroups and settings.backend in ("auto", "native") and is_linux():
            # Set up the cgroup first. On cgroup v2, a worker that found other processes in its
            # group would conclude that the group is not delegated.
            with contextlib.suppress(NoCgroup):
                held.callback(CgroupTree().close)
        per_worker = [
            dataclasses.replace(settings, worker_group=WorkerGroup(index, folder.path, http_socket))
            for index, http_socket in enumerate(_http_sockets(http, settings.workers))
        ]
        await _run_workers(per_worker, lambda: on_ready(settings.listen))


@contextlib.contextmanager
def _reserved(address: str) -> Iterator[str]:
    """Bind the address, which resolves port 0, and hold it so that the workers can share it."""
    host, _, port = address.rpartition(":")
    with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        # Otherwise an earlier server's connections in TIME_WAIT would hold the port.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            holder.bind((host.strip("[]"), int(port)))
        except OSError as error:
            raise UnavailableError(
                f"cannot listen on {address}: {error.strerror}. Choose another with --listen."
            ) from None
        yield f"{host}:{holder.getsockname()[1]}"


def _http_sockets(address: str | None, count: int) -> list[int | None]:
    """A descriptor for each worker. Only TCP can spread connections evenly over several sockets."""
    if not address:
        return [None] * count
    first = bind_http(address, shared=True)
    address = bound_address(address, first)
    is_unix = address.startswith("unix:")
    rest = [first.dup() if is_unix else bind_http(address, shared=True) for _ in range(count - 1)]
    return [each.detach() for each in (first, *rest)]


async def _run_workers(per_worker: list[Settings], on_ready: Callable[[], None]) -> None:
    workers: list[_Worker] = []
    stopping = False

    def stop() -> None:
        nonlocal stopping
        stopping = True
        for worker in workers:
            with contextlib.suppress(ProcessLookupError):
                worker.terminate()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    try:
        # Start the first worker alone, so that a bad setting is reported once.
        for group in (per_worker[:1], per_worker[1:]):
            started = [await _start(settings) for settings in group if not stopping]
            workers += started
            await asyncio.gather(*map(_await_ready, started))
        on_ready()
        ends = [asyncio.create_task(worker.wait()) for worker in workers]
        done, _ = await asyncio.wait(ends, return_when="FIRST_COMPLETED")
        raise UnavailableError(f"a worker ended with status {done.pop().result()}.")
    except UnavailableError:
        if not stopping:
            stop()
            raise
    finally:
        await asyncio.gather(*(worker.wait() for worker in workers))


async def _start(settings: Settings) -> _Worker:
    http_socket = settings.worker_group and settings.worker_group.http_socket
    inherited = [http_socket] if http_socket else []
    # A new session keeps Ctrl-C from reaching it directly: this process forwards the signal.
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "executor_server.workers"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        pass_fds=inherited,
    )
    for fd in inherited:
        os.close(fd)
    assert worker.stdin
    worker.stdin.write(pickle.dumps(settings))
    return worker


async def _await_ready(worker: _Worker) -> None:
    assert worker.stdout
    if (line := await worker.stdout.readline()) != b"ready\n":
        message = (line + await worker.stdout.read()).decode(errors="replace").strip()
        raise UnavailableError(message or "a worker did not start.")


async def _work(settings: Settings) -> None:
    from .server import serve

    def announce(_: str) -> None:
        print("ready", flush=True)

    # Its stdin closes only if the leader was killed, and no cell may outlive the server.
    asyncio.get_running_loop().add_reader(0, os._exit, 1)
    await serve(settings, True, announce, asyncio.Event())


if __name__ == "__main__":
    own: Settings = pickle.load(sys.stdin.buffer)
    log_to_stderr()
    log.setLevel(logging.WARNING if own.worker_group and own.worker_group.index else logging.INFO)
    try:
        uvloop.run(_work(own))
    except ToolcellError as error:
        print(error)
        sys.exit(2)
