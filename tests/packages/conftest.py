"""A local index of each kind, holding packages that the tests build."""

import runpy
import threading
import uuid
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest


class StaticFiles(SimpleHTTPRequestHandler):
    def translate_path(self, path):
        found = Path(super().translate_path(path))
        return str(found / "index.json" if (found / "index.json").is_file() else found)

    def log_message(self, *_):
        self.server.requests.append(self.path)


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("index")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(StaticFiles, directory=root)) as server:
        server.requests, server.root = [], root
        server.url = f"http://127.0.0.1:{server.server_port}"
        urls = []
        for module in Path(__file__).parent.glob("*_index.py"):
            kind = module.stem.removesuffix("_index")
            (root / kind).mkdir()
            runpy.run_path(str(module))["write_index"](root / kind, f"{server.url}/{kind}")
            urls.append(f"{kind}={server.url}/{kind}")
        server.flag = f"--package-index={','.join(urls)}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def packaged(start_server, index):
    with start_server(index.flag) as server:
        yield server


class Tools:
    """Registers and calls tools of one language."""

    def __init__(self, client, language):
        self.client, self.language = client, language

    def register(self, dependencies, source):
        name = f"tool_{uuid.uuid4().hex}"
        self.client.register_tool(name, self.language, source, dependencies=dependencies)
        return name

    def value(self, name):
        result = self.client.call(name)
        assert result.ok, result.error
        return result.value


@pytest.fixture
def tools(packaged, request):
    return Tools(packaged.client, request.module.LANGUAGE)


@pytest.fixture(scope="session")
def publish():
    return runpy.run_path(str(Path(__file__).with_name("pypi_index.py")))["publish"]
