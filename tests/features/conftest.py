import tomllib

import pytest
from servers import API_KEY, ROOT
from web_origin import web_origin

from executor_server.model.languages import load_languages


def serve_site():
    with web_origin() as server:
        yield server


site = pytest.fixture(serve_site, scope="session", name="site")
forbidden_site = pytest.fixture(serve_site, scope="session", name="forbidden_site")


@pytest.fixture(scope="session")
def generous(start_server, site):
    """A server, on each back end, that lets callers grant the site, a secret and any tool."""
    flags = [f"--allow-network={host}" for host in (site.host, f"localhost:{site.server_port}")]
    flags += ["--allow-secrets=API_KEY,ABSENT", "--allow-tools=*"]
    with start_server(*flags, f"--tools={ROOT}/examples/tools", env={"API_KEY": API_KEY}) as server:
        yield server.client


@pytest.fixture(params=list(load_languages()), ids=lambda runtime: runtime.name)
def language(request):
    """Each built-in language, with its programs."""
    runtime = request.param
    return runtime.name, tomllib.loads((runtime.folder / "checks.toml").read_text())["programs"]
