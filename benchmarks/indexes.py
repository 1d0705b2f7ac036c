"""Package indexes on loopback, which hold the tests' packages."""

import contextlib
import runpy
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from plan import ROOT


class _IndexFiles(SimpleHTTPRequestHandler):
    def translate_path(self, path: str) -> str:
        file = super().translate_path(path)
        listing = Path(file, "index.json")
        return str(listing) if listing.is_file() else file

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextlib.contextmanager
def package_indexes() -> Iterator[str]:
    """Serves the tests' packages, and gives the flag that names their indexes."""
    with (
        tempfile.TemporaryDirectory() as root,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(_IndexFiles, directory=root)) as server,
    ):
        urls = {
            kind: f"http://127.0.0.1:{server.server_port}/{kind}"
            for kind in ("pypi", "npm", "rubygems", "composer")
        }
        for kind, url in urls.items():
            Path(root, kind).mkdir()
            module = runpy.run_path(str(ROOT / f"tests/packages/{kind}_index.py"))
            module["write_index"](Path(root, kind), url)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield "--package-index=" + ",".join(f"{kind}={url}" for kind, url in urls.items())
        finally:
            server.shutdown()
