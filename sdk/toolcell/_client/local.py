"""A private server for one program."""

import os
import subprocess
import sys
import weakref
from collections.abc import Mapping
from importlib.util import find_spec

from .._shared.errors import FailedPreconditionError, UnavailableError
from .client import Client

StrPath = str | os.PathLike[str]

_STOP_SECONDS = 15


def require_server() -> None:
    if not all(find_spec(module) for module in ("click", "grpc_health", "jsonschema_rs", "uvloop")):
        raise FailedPreconditionError(
            "the toolcell server is not installed. Install toolcell with its `server` extra."
        )


class _LocalClient(Client):
    """A client that owns its server."""

    def __init__(self, address: str, server: "subprocess.Popen[bytes]") -> None:
        super().__init__(address)
        self._stop = weakref.finalize(self, _stop, server, os.getpid())

    def close(self) -> None:
        super().close()
        self._stop()


def local(
    tools: StrPath | None = None,
    *,
    backend: str | None = None,
    runtimes: StrPath | None = None,
    **settings: object,
) -> Client:
    """Start a server on a Unix socket in a private folder, and return a client of it.

    The server stops when the client is closed, or when this process ends. Tools that are
    registered with it are not stored. `settings` are those of `toolcell serve`.
    """
    return start_private({"tools": tools, "backend": backend, "runtimes": runtimes, **settings})


def start_private(flags: Mapping[str, object]) -> Client:
    require_server()
    command = [sys.executable, "-P", "-m", "executor_server", "serve", "--private"]
    for name, value in flags.items():
        if value is not None:
            command.append(f"--{name.replace('_', '-')}={_flag_text(value)}")
    # The server prints one line when it is ready, and stops when its stdin closes. It gets its own
    # process session, so that Ctrl-C reaches only the app.
    server = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    assert server.stdout is not None
    try:
        word, _, rest = server.stdout.readline().decode().partition(" ")
        if word != "ready":
            reason = (rest + server.stdout.read().decode()).strip() or "see its output on stderr"
            raise UnavailableError(f"the local server did not start: {reason}")
    except BaseException:
        _stop(server, os.getpid())
        raise
    return _LocalClient(rest.strip(), server)


def _flag_text(value: object) -> str:
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _stop(server: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # A forked copy of the app is exiting.
        return
    with server:
        server.terminate()
        try:
            server.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            server.kill()
