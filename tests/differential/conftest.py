"""Real `node`, an index of the real packages that `make setup-dev` installed, and sites to call."""

import base64
import hashlib
import io
import json
import shutil
import socket
import ssl
import subprocess
import tarfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from databases import Postgres
from servers import ROOT, cannot_run

INSTALLED = ROOT / ".venv/npm"


class Handler(BaseHTTPRequestHandler):
    def answer(self, body, status=200, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Index(Handler):
    def do_GET(self):
        found = self.server.files.get(unquote(self.path))
        self.answer(found or b"{}", 200 if found else 404)


class Echo(Handler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0)).decode()
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "headers": headers, "body": body}
        if '"stream":true' in body:
            events = b'data: {"n": 1}\n\ndata: {"n": 2}\n\ndata: [DONE]\n\n'
            return self.answer(events, kind="text/event-stream")
        return self.answer(json.dumps(seen).encode(), 404 if "missing" in self.path else 200)

    do_POST = do_PUT = do_GET


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Some clients are meant to refuse the certificate."""


@contextmanager
def serving(handler, tls=None):
    with Listener(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """Runs a program in a folder of its own, from which the installed packages are in reach."""
    if not (shutil.which("node") and (INSTALLED / "installed").exists()):
        cannot_run("Node.js is missing: apt-get install nodejs npm, then make setup-dev")

    def run(source, suffix=".cjs", stdin=""):
        folder = tmp_path_factory.mktemp("node")
        (folder / "node_modules").symlink_to(INSTALLED / "node_modules")
        (folder / "work").mkdir()
        (program := folder / f"main{suffix}").write_text(source)
        options = {"cwd": folder / "work", "capture_output": True, "text": True, "timeout": 60}
        environment = {"TZ": "UTC", "PATH": "/usr/bin:/bin"}
        return subprocess.run(
            [shutil.which("node"), program], input=stdin, env=environment, **options
        )

    return run


def folders_of_packages(owner):
    for folder in [*owner.glob("node_modules/[!@.]*"), *owner.glob("node_modules/@*/*")]:
        yield folder
        yield from folders_of_packages(folder)


def tarball(folder):
    def without_unused(member):
        unused = member.name.endswith((".ts", ".mts", ".cts", ".map", "/node_modules"))
        return None if unused else member

    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, "package", filter=without_unused)
    return buffer.getvalue()


@pytest.fixture(scope="session")
def npm_index(node):
    with serving_packages(list(folders_of_packages(INSTALLED))) as url:
        yield url


@contextmanager
def serving_packages(folders):
    with serving(Index) as server:
        server.files, listings = {}, {}
        manifests = [json.loads((folder / "package.json").read_bytes()) for folder in folders]
        names = {manifest["name"] for manifest in manifests}
        for folder, manifest in zip(folders, manifests, strict=True):
            name, version, data = manifest["name"], manifest["version"], tarball(folder)
            path = f"/{name}/-/{version}.tgz"
            digest = base64.b64encode(hashlib.sha512(data).digest()).decode()
            manifest["dist"] = {"tarball": server.url + path, "integrity": f"sha512-{digest}"}
            # Those for other platforms were not installed.
            optional = manifest.get("optionalDependencies", {})
            manifest["optionalDependencies"] = {n: optional[n] for n in optional.keys() & names}
            listing = listings.setdefault(name, {"name": name, "versions": {}, "dist-tags": {}})
            listing["versions"][version] = manifest
            server.files |= {path: data, f"/{name}": json.dumps(listing).encode()}
        yield server.url


@pytest.fixture(scope="session")
def sites(tmp_path_factory):
    """The variables by which programs find two sites that describe each request."""
    certificate = tmp_path_factory.mktemp("tls") / "site.pem"
    key = certificate.with_suffix(".key")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=site -addext"
    files = ["subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serving(Echo) as plain, serving(Echo, context) as secure:
        yield {"SITE": plain.url, "TLS_SITE": secure.url, "SITE_CA": certificate.read_text()}


class LoopbackPostgres(Postgres):
    def _command(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        return [*super()._command(), "-p", self.port, "-c", "listen_addresses=127.0.0.1"]


@pytest.fixture(scope="session")
def database_url():
    with LoopbackPostgres() as postgres:
        yield f"postgresql://toolcell@127.0.0.1:{postgres.port}/postgres"
