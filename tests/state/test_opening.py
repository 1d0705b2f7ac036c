"""URLs, missing libraries, and stores that are down."""

import asyncio
import socket
import subprocess
import sys

import databases
import pytest

from toolcell import InvalidArgumentError, UnavailableError
from toolcell.stores import Store


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("url", "hint"),
    [
        ("state.db", "sqlite:///state.db"),
        ("", "memory:"),
        ("sqlite://state.db", "sqlite:///state.db"),
        ("sqlite:///:memory:", "sqlite:///state.db"),
        ("file:", "file:folder"),
        ("postgress://me:hunter2@db/app", "postgresql://user@host"),
        ("postgresql://me:hunter2@db:port/app", "postgresql://user@host"),
        ("redis://:hunter2@cache:port", "redis://host"),
        ("redis://cache?databse=1", "redis://host"),
        ("host=db password=hunter2", "postgresql://user@host"),
        (None, "URL or a Path"),
    ],
)
def test_a_bad_url_gets_an_example(url, hint):
    with pytest.raises(InvalidArgumentError, match=hint) as caught:
        Store(url)
    assert "hunter2" not in str(caught.value)


async def test_paths_are_fixed_when_opened_and_private(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stores = [Store("file:a%20b/c"), Store("sqlite:///new/state.db")]
    monkeypatch.chdir("/")
    for store in stores:
        await store.save("n", "k", 1)
    assert await Store(tmp_path / "a b/c").load("n", "k") == 1
    for path in (tmp_path / "a b/c", *(tmp_path / "new").iterdir()):
        assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("library", "url", "extra"),
    [
        ("sqlalchemy", "sqlite:///state.db", "sqlite"),
        ("psycopg", "postgresql://db/app", "postgres"),
        ("redis", "redis://cache", "redis"),
    ],
)
def test_a_missing_library_names_its_extra(library, url, extra):
    hidden = f"import sys; sys.modules['{library}'] = None"
    error = python(f"{hidden}; from toolcell.stores import Store; Store('{url}')").stderr
    assert f"toolcell[{extra}]" in error.splitlines()[-1]


def test_nothing_is_loaded_until_it_is_used():
    show = "print([m for m in sys.modules if m.startswith({})])"
    lines = [
        "import sys, toolcell",
        show.format(tuple(f"toolcell.{p}" for p in ("stores", "threads", "memory", "learning"))),
        "import toolcell.stores",
        show.format(("sqlalchemy", "psycopg", "redis")),
    ]
    assert python("\n".join(lines)).stdout == "[]\n[]\n"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/app",
        "postgresql://me@127.0.0.1:{port}/app?password=hunter2",
        "redis://:hunter2@127.0.0.1:{port}",
        "file:{file}/below",
        "sqlite:///{file}/below.db",
    ],
)
async def test_a_store_that_cannot_be_reached_is_never_empty(url, tmp_path):
    (file := tmp_path / "file").touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = Store(url.format(port=closed.getsockname()[1], file=file))
        for call in (store.load("n", "k"), store.keys("n"), store.append("n", "k", 1)):
            with pytest.raises(
                UnavailableError, match=r"the store \w+:.* is unavailable"
            ) as caught:
                await call
            assert "hunter2" not in f"{caught.value} {store}"


@pytest.mark.parametrize("kind", [databases.Postgres, databases.Redis])
@pytest.mark.full
def test_the_same_store_works_again_after_an_outage(kind):
    with kind() as database, Store(url := database.new_database()) as store:
        asyncio.run(store.append("n", "k", 1))
        database.stop()
        with pytest.raises(UnavailableError, match="is unavailable"):
            asyncio.run(store.append("n", "k", "refused"))
        database.start()
        asyncio.run(store.append("n", "k", 2))
        database.stop()
        database.start()
        asyncio.run(store.append("n", "k", 3))

        with Store(url, timeout=2) as impatient:
            assert asyncio.run(impatient.exists("n", "k"))
            with database.frozen(), pytest.raises(UnavailableError, match=r"in 2 s|Timeout"):
                asyncio.run(impatient.load("n", "k"))
        assert asyncio.run(store.load("n", "k")) == [1, 2, 3]
