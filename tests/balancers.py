"""A real HAProxy with the shipped configuration, and replicas for it, all on loopback."""

import contextlib
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import threading
from pathlib import Path

from servers import ROOT, cannot_run, eventually

# Replicas share their ports, as they do on a real network, so each has an address of its own.
HOSTS = ("127.0.0.2", "127.0.0.3")
# Columns of `show servers state`. A check's result is blank while the next one is under way.
_BACKEND, _HOST, _STATE, _CHECK = 1, 4, 5, 11
_RUNNING, _PASSED = "2", "3"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOSTS[0], 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in held]


class HAProxy:
    def __init__(self, **variables):
        program = shutil.which("haproxy", path=f"{os.environ['PATH']}:/usr/sbin")
        if not program:
            cannot_run("HAProxy is not installed: apt-get install haproxy")
        self._folder = Path(tempfile.mkdtemp(prefix="tc-lb-", dir="/tmp"))
        (self._folder / "stats.cfg").write_text(f"global\n  stats socket {self._folder}/stats\n")
        command = ["setpriv", "--pdeathsig=KILL", program, "-db"]
        command += ["-f", ROOT / "deploy/haproxy.cfg", "-f", self._folder / "stats.cfg"]
        with (
            socket.create_server(("127.0.0.1", 0)) as grpc,
            socket.create_server(("127.0.0.1", 0)) as http,
        ):
            self.address = f"127.0.0.1:{grpc.getsockname()[1]}"
            self.http_address = f"127.0.0.1:{http.getsockname()[1]}"
            variables |= {"BIND": f"fd@{grpc.fileno()}", "HTTP_BIND": f"fd@{http.fileno()}"}
            variables["PATH"] = os.environ["PATH"]
            env = {name: str(value) for name, value in variables.items()}
            self.process = subprocess.Popen(
                command, env=env, pass_fds=[grpc.fileno(), http.fileno()]
            )

    def routed_to(self):
        """The hosts of the replicas that get calls from any backend."""
        return {row[_HOST] for row in self._servers() if row[_STATE] == _RUNNING}

    def wait_for(self, *hosts):
        """Until just these have passed every backend's check. They get calls before the first."""

        def have_passed():
            rows = self._servers()
            up = [row for row in rows if (row[_STATE], row[_CHECK]) == (_RUNNING, _PASSED)]
            wanted = {(row[_BACKEND], host) for row in rows for host in hosts}
            return up and {(row[_BACKEND], row[_HOST]) for row in up} == wanted

        eventually(have_passed, 60)

    def _servers(self):
        assert self.process.poll() is None, "HAProxy has exited"
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
            connection.connect(f"{self._folder}/stats")
            connection.sendall(b"show servers state\n")
            return [line.split() for line in connection.makefile().read().splitlines()[2:] if line]
        return []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        shutil.rmtree(self._folder)


@contextlib.contextmanager
def name_server(hosts):
    """Answers every question for IPv4 addresses with `hosts`, as Docker's and Kubernetes' do."""

    def answer():
        while (received := server.recvfrom(512))[0]:
            query, sender = received
            question = query[12 : query.index(0, 12) + 5]
            found = list(hosts) if question[-4:-2] == b"\0\1" else []
            header = query[:2] + struct.pack("!5H", 0x8180, 1, len(found), 0, 0)
            record = struct.pack("!3HIH", 0xC00C, 1, 1, 1, 4)
            records = b"".join(record + socket.inet_aton(host) for host in found)
            server.sendto(header + question + records, sender)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield f"127.0.0.1:{server.getsockname()[1]}"
        finally:
            server.sendto(b"", server.getsockname())
            thread.join()
