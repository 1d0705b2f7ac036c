"""A web server on loopback, with or without TLS, for tools to call."""

import contextlib
import json
import runpy
import shutil
import ssl
import subprocess
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from servers import ROOT, cannot_run


class _Handler(BaseHTTPRequestHandler):
    """Describes the request, unless its query has a `status`, `to`, `hang`, `mirror` or `size`."""

    def answer(self):
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.paths.append(self.path)
        if "hang" in query:
            self.rfile.read(1)
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "headers": headers, "body": body.hex()}
        content = body if "mirror" in query else json.dumps(seen).encode()
        content = b"x" * int(query["size"]) if "size" in query else content
        self.send_response(int(query.get("status", 302 if "to" in query else 200)))
        if "to" in query:
            self.send_header("Location", query["to"])
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


def _certify(folder):
    if not shutil.which("openssl"):
        cannot_run("openssl is not installed")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return certificate, key


@contextlib.contextmanager
def web_origin(tls_folder=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if tls_folder else 'http'}://{server.host}"
        server.paths = []
        server.files = {}  # What a tool needs to trust it.
        if tls_folder:
            certificate, key = _certify(tls_folder)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, key)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.files = {"ca.pem": certificate.read_bytes()}
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextlib.contextmanager
def one_package_index(parent, name, version, source):
    """Yields the flag that makes a server install Python packages from it."""
    (folder := parent / "index").mkdir()
    runpy.run_path(str(ROOT / "tests/packages/pypi_index.py"))["publish"](
        folder, name, version, source
    )
    files = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"--package-index=pypi=http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
