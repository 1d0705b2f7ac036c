"""Starts `toolcell` commands as forks of a process that has imported them already.

Importing takes one to three seconds, which is most of what a test's own server costs. A fork runs
the same code from `main` on, with the arguments, folder, environment and streams that it is given.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys

_PRELOADED = [
    "cli.invoke",
    "cli.serve",
    "cli.doctor",
    "backends.containers",
    "registry.store",
    "server",
    "transports.http.transport",
]


class ForkedCommand:
    """Has the part of Popen's interface that the tests use. `streams` are three descriptors."""

    def __init__(self, arguments, streams, cwd, env):
        self.args, self.returncode = arguments, None
        self._reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            request = json.dumps([arguments, str(cwd), {k: str(v) for k, v in env.items()}])
            socket.send_fds(_connection(), [request.encode()], [theirs.fileno(), *streams])
        self.pid = int(self._reports.recv(32))

    def poll(self, timeout=0):
        if self.returncode is None:
            poller = select.poll()
            poller.register(self._reports, select.POLLIN)
            if poller.poll(timeout * 1000):
                with self._reports:
                    self.returncode = int(self._reports.recv(32))
        return self.returncode

    def wait(self, timeout=300):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):  # It is reaped before it is reported.
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _connection():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen([sys.executable, "-P", __file__], stdin=theirs)
    atexit.register(lambda: (ours.close(), process.wait()))
    return ours


def _serve():
    """Returns only in a fork, which is then ready to run its command."""
    requests = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        request, fds, _, _ = socket.recv_fds(requests, 1 << 20, 4)
        if not request:
            os._exit(0)
        if os.fork() == 0:
            requests.close()
            return _fork_and_report(*json.loads(request), *fds)
        for fd in fds:
            os.close(fd)


def _fork_and_report(arguments, cwd, env, reports, *streams):
    """This process stays as the command's parent, to report its id and then its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, fd in enumerate(streams):
        os.dup2(fd, number)
        os.close(fd)
    if pid := os.fork():
        try:
            os.write(reports, b"%d" % pid)
            os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    os.close(reports)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments


if __name__ == "__main__":
    for name in _PRELOADED:
        importlib.import_module(f"executor_server.{name}")
    gc.freeze()
    _serve()
    sys.modules["executor_server.cli"].main()
