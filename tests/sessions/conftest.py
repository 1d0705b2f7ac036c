import itertools

import pytest
from servers import API_KEY, Server

_numbers = itertools.count()


@pytest.fixture(scope="module")
def backend(start_server):
    with start_server("--allow-secrets=API_KEY", env={"API_KEY": API_KEY}) as server:
        yield server.client


@pytest.fixture
def named(backend):
    """Opens named sessions on each back end, and deletes them afterwards."""
    opened = []

    def open_session(language="python", **options):
        opened.append(backend.session(language, name=f"s{next(_numbers)}", **options))
        return opened[-1]

    yield open_session
    for session in opened:
        session.delete()


@pytest.fixture
def restartable(tmp_path):
    """Starts servers that share a database and a session store."""

    def start(*flags):
        shared = (f"--database={tmp_path}/registry.db", f"--session-store={tmp_path}/store")
        return Server("--prewarm=false", *shared, *flags)

    start.blobs = lambda: [path for path in (tmp_path / "store").rglob("*") if path.is_file()]
    start.database = tmp_path / "registry.db"
    return start
