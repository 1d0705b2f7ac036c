"""A network namespace with addresses, names and servers of its own, and no way out.

Run as a program, this is what holds the namespace and serves its ports.
"""

import contextlib
import ctypes
import hashlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ADDRESSES = {"db.test": "10.99.0.7", "other.test": "10.99.0.8", "six.test": "fd99::7"}
HOSTS = "127.0.0.1 localhost\n" + "".join(f"{at} {name}\n" for name, at in ADDRESSES.items())
GREETING_PORTS = (7000, 25, 3128, 3129, 3130)
WEB, ECHO, FAREWELL, SINK, CONTROL, GATED, DOWN = 80, *range(7001, 7007)


@contextlib.contextmanager
def private_network():
    """Gives the command prefix that enters it."""
    from servers import cannot_run

    if os.geteuid() != 0 or not shutil.which("ip"):
        cannot_run("a private network needs root, and: apt-get install iproute2")
    command = ["unshare", "-nm", "--propagation=private", sys.executable, __file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        yield ["nsenter", f"--target={holder.pid}", "--net", "--mount"]


def call_inside(enter, function):
    """Calls it on a thread in the namespace. The sockets that it makes stay there."""

    def run():
        with open(f"/proc/{enter[1].removeprefix('--target=')}/ns/net") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return function()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


def _greet(client):
    """It speaks first, and says which address and port were reached."""
    host, port = client.getsockname()[:2]
    client.sendall(f"{host.removeprefix('::ffff:')} {port}\n".encode())
    _echo(client)


def _echo(client):
    while data := client.recv(1 << 16):
        client.sendall(data)


def _web(client):
    with client.makefile("rb") as request:
        while request.readline().strip():
            pass
    client.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")


class _Hosts:
    def __init__(self):
        self._digests, self._received = [], threading.Semaphore(0)
        self._gate = self._filler = None

    def sink(self, client):
        with client.makefile("rb") as stream:
            self._digests.append(hashlib.file_digest(stream, "md5").hexdigest())
        self._received.release()

    def farewell(self, client):
        """It ends its own half first, and then listens."""
        client.sendall(b"bye")
        client.shutdown(socket.SHUT_WR)
        self.sink(client)

    def control(self, client):
        command = client.recv(100)
        if command == b"digest" and self._received.acquire(timeout=20):
            client.sendall(self._digests.pop(0).encode())
        elif command == b"hold":  # While its queue is full, the gated port ignores a SYN.
            self._gate = socket.create_server(("", GATED), backlog=0)
            self._filler = socket.create_connection(("127.0.0.1", GATED))
        elif command in (b"open", b"shut"):
            with self._gate as gate, self._filler:
                if command == b"open":
                    gate.accept()[0].close()
                    _handle(_greet, gate.accept()[0])


def _handle(handler, client):
    def run():
        with client, contextlib.suppress(OSError):
            handler(client)

    threading.Thread(target=run, daemon=True).start()


def _serve(listener, handler):
    while True:
        _handle(handler, listener.accept()[0])


def _main():
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    for address in ADDRESSES.values():
        subprocess.run(["ip", "address", "add", address, "dev", "lo"], check=True)
    hosts = _Hosts()
    handlers = dict.fromkeys(GREETING_PORTS, _greet) | {WEB: _web, ECHO: _echo}
    handlers |= {FAREWELL: hosts.farewell, SINK: hosts.sink, CONTROL: hosts.control}
    for port, handler in handlers.items():
        options = {"family": socket.AF_INET6, "dualstack_ipv6": True, "backlog": 256}
        listener = socket.create_server(("", port), **options)
        threading.Thread(target=_serve, args=(listener, handler), daemon=True).start()
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_text(HOSTS)
        os.chmod(file.name, 0o644)
        subprocess.run(["mount", "--bind", file.name, "/etc/hosts"], check=True)
        print("ready", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    _main()
