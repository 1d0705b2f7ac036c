"""What no engine at hand will do on request, from a stand-in on a socket of the test's own."""

import asyncio
import json
import socketserver
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

import pytest

from executor_server.backends.attachment import Demultiplexer
from executor_server.backends.containers import Container, DockerBackend
from executor_server.backends.engine import Engine
from executor_server.backends.images import _base_images, _report_progress
from executor_server.config.settings import Settings
from toolcell import FailedPreconditionError


class Listener(socketserver.ThreadingUnixStreamServer):
    request_queue_size = 64


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, engine = urlsplit(self.path), self.server
        version, _, rest = url.path[2:].partition("/")
        self.rfile.read(int(self.headers.get("Content-Length", 0)))  # Unread, it resets the socket.
        if url.path == "/version":
            status, body = 200, {"ApiVersion": engine.version}
        elif version != engine.version:
            status, body = 400, {"message": f"client version {version} is too old"}
        else:
            status, body = engine.routes[rest](parse_qs(url.query))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode() if body else b"")

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(monkeypatch):
    with (
        tempfile.TemporaryDirectory() as folder,
        Listener(f"{folder}/socket", Handler) as engine,
    ):
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
        engine.version, engine.routes = "1.41", {"_ping": lambda _: (200, "OK")}
        engine.backend = DockerBackend(Settings())
        threading.Thread(target=engine.serve_forever, args=(0.02,), daemon=True).start()
        yield engine
        asyncio.run(engine.backend.close())
        engine.shutdown()


def test_an_upgraded_engine_is_asked_for_its_version_again(stand_in):
    engine = stand_in.backend.engine
    engine.ping()
    stand_in.version = "1.52"
    with pytest.raises(FailedPreconditionError, match="too old"):
        engine.ping()
    engine.ping()


def test_events_are_read_by_the_engines_clock(stand_in):
    stand_in.routes["info"] = lambda _: (200, {"SystemTime": "1970-01-01T02:00:07.123456789+02:00"})

    def events(query):
        wanted = json.loads(query["filters"][0])["container"] == ["big"] and query["until"] == ["8"]
        return 200, wanted and {"Action": "oom"}

    stand_in.routes["events"] = events
    assert stand_in.backend.engine.has_event("oom", "big")
    assert not stand_in.backend.engine.has_event("oom", "small")


def test_a_container_that_cannot_be_removed_is_not_forgotten(stand_in):
    backend, statuses = stand_in.backend, iter([500, 204])
    listed = {n: {"Id": n, "Names": [f"/{n}"], "Labels": backend._labels} for n in ("left", "busy")}

    def remove(_):
        if (status := next(statuses)) == 204:
            del listed["left"]
        return status, None

    stand_in.routes["containers/json"] = lambda _: (200, list(listed.values()))
    stand_in.routes["containers/left"] = remove
    backend.in_use.add("busy")
    for expected in (True, False):
        backend._remove_orphans()
        assert backend.may_have_orphans == expected
    assert list(listed) == ["busy"]


async def test_a_container_that_is_left_goes_though_no_other_starts(stand_in):
    backend, statuses, removed = stand_in.backend, iter([500, 500, 204]), threading.Event()
    container = Container(backend, Demultiplexer(asyncio.Protocol()))
    listed = {"Id": container.name, "Names": [f"/{container.name}"], "Labels": backend._labels}

    def remove(_):
        if (status := next(statuses)) == 204:
            removed.set()
        return status, None

    stand_in.routes["containers/json"] = lambda _: (200, [] if removed.is_set() else [listed])
    stand_in.routes[f"containers/{container.name}"] = remove
    assert (await container.destroy()).backend_failure
    assert await asyncio.to_thread(removed.wait, 20)


async def test_an_engine_that_hangs_leaves_threads_for_the_registry(stand_in):
    engine, released = stand_in.backend.engine, threading.Event()
    stand_in.routes["_ping"] = lambda _: released.wait(60) and (200, "OK")
    stuck = asyncio.gather(*(engine.in_thread(engine.ping) for _ in range(33)))
    await asyncio.sleep(0)
    await asyncio.to_thread(released.set)
    await stuck


@pytest.mark.parametrize("event", [{"error": "no room"}, {"errorDetail": {"message": "no room"}}])
def test_a_failed_build_is_seen_in_either_spelling(event):
    with pytest.raises(FailedPreconditionError, match="cannot make it: no room"):
        _report_progress(iter([event]), "it", print)


def test_podman_that_cannot_change_limits(stand_in):
    info = {"OSType": "linux", "MemoryLimit": True, "PidsLimit": True}
    version = {"Components": [{"Name": "Podman Engine", "Version": "4.9.3"}]}
    stand_in.routes |= {"info": lambda _: (200, info), "version": lambda _: (200, version)}
    with pytest.raises(FailedPreconditionError, match=r"Podman 4\.9\.3.*5\.1 or later"):
        stand_in.backend.check_engine()


def test_ssh_without_its_library(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "ssh://nobody@127.0.0.1:1")
    monkeypatch.setitem(sys.modules, "paramiko", None)
    with pytest.raises(FailedPreconditionError, match="pip install paramiko"):
        Engine().ping()


def test_a_credential_helper_that_is_missing_stops_no_build(stand_in, tmp_path, monkeypatch):
    helpers = {"credsStore": "absent", "credHelpers": {"other.test": "absent"}}
    (tmp_path / "config.json").write_text(json.dumps(helpers))
    (tmp_path / "Dockerfile").write_text("ARG BASE=debian:slim\nFROM ${BASE}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    asked, said = [], []
    stand_in.routes |= {
        "images/debian:slim/json": lambda _: (404, {"message": "no such image"}),
        "images/create": lambda query: (asked.append(query["fromImage"]) or 200, {"status": "ok"}),
        "build": lambda query: (asked.append(query["t"]) or 200, {"stream": "built"}),
    }
    with pytest.warns(UserWarning, match="not installed"):
        stand_in.backend.images._build(
            "t", {"Dockerfile": tmp_path / "Dockerfile"}, said.append, {}
        )
    assert asked == [["debian"], ["t"]]
    assert "without signing in" in said[0]


def test_the_images_that_a_dockerfile_starts_from():
    dockerfile = "ARG BASE=a\nFROM ${BASE} AS one\nFROM one\nfrom --platform=x b:1\nFROM scratch"
    assert _base_images(dockerfile, {"BASE": "c"}) == ["c", "b:1"]
