"""Starts a toolcell server, and the web app with two workers. Other flags go to the server."""

import argparse
import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from toolcell import Client, UnavailableError


@contextlib.contextmanager
def running(module: str, *arguments: str):
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()  # A toolcell server saves its sessions before it exits.


def wait_for(server: subprocess.Popen, address: str) -> None:
    while server.poll() is None:
        with contextlib.suppress(UnavailableError), Client(address) as client:
            client.list_tools()
            return
        time.sleep(0.1)
    sys.exit("The toolcell server did not start. Its reason is above.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", default="8000")
    options, flags = parser.parse_known_args()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    with tempfile.TemporaryDirectory(prefix="web-chat-") as folder:
        address = f"unix:{folder}/socket"
        os.environ.update(CHAT_SERVER=address, CHAT_THREADS=f"file:{folder}/threads")
        flags += [f"--listen={address}", "--allow-packages=true"]
        flags += [f"--database={folder}/registry.db", f"--session-store={folder}/sessions"]
        web = [f"--app-dir={Path(__file__).parent}", f"--port={options.port}", "--workers=2"]
        with running("uvicorn", "app:app", *web) as app:
            while True:
                with running("executor_server", "serve", *flags) as server:
                    wait_for(server, address)
                    print("Ready. Enter restarts the toolcell server; Ctrl-C ends all.", flush=True)
                    if not sys.stdin.readline():
                        sys.exit(app.wait())


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
