"""Runs a runtime's package commands, and writes the folder that they fill to stdout as a tar."""

import json
import os
import socket
import subprocess
import sys
import tarfile

from . import wire
from .kernel import set_dumpable
from .paths import SCRATCH, relocate

FOLDER = f"{SCRATCH}/packages"
_BASE = SCRATCH.removesuffix("/scratch")


def main() -> None:
    commands = json.load(sys.stdin)
    os.mkdir(FOLDER)
    os.environ["SSL_CERT_FILE"] = relocate(os.environ["SSL_CERT_FILE"], _BASE)
    _run(commands["fetch"])
    _end_network()
    # Packages' code may run from here on, and the index's URL may hold a password.
    set_dumpable(False)
    os.environ.pop("TOOLCELL_INDEX", None)
    if commands["build"]:
        _run(commands["build"])
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", dereference=True) as archive:
        _add(archive, FOLDER, ())


def _run(command: list[str]) -> None:
    command = [relocate(word, _BASE) for word in command]
    try:
        code = subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}")
    if code:
        sys.exit(1)


def _end_network() -> None:
    """Tell the proxy to refuse every later request from this cell."""
    with socket.create_connection(("127.0.0.1", wire.PROXY_PORT)) as proxy:
        proxy.sendall(b"DELETE / HTTP/1.0\r\n\r\n")
        if not proxy.recv(100).startswith(b"HTTP/1.1 200"):
            sys.exit("the network could not be turned off")


def _add(archive: tarfile.TarFile, folder: str, above: tuple[str, ...]) -> None:
    for name in sorted(os.listdir(folder)):
        path = f"{folder}/{name}"
        real = os.path.realpath(path)
        if not real.startswith(f"{FOLDER}/") or real in above:
            continue
        if os.path.isfile(real) or os.path.isdir(real):
            archive.add(real, os.path.relpath(path, FOLDER), recursive=False)
        if os.path.isdir(real):
            _add(archive, path, (*above, real))
