import databases
import pytest

from toolcell.stores import Mirror, Store

PERSISTENT = ["files", "sqlite", "postgres", "redis"]


@pytest.fixture(scope="session")
def postgres():
    with databases.Postgres() as postgres:
        yield postgres


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with databases.PgBouncer(postgres) as pgbouncer:
        yield pgbouncer


@pytest.fixture(scope="session")
def redis():
    with databases.Redis() as redis:
        yield redis


@pytest.fixture
def new_url(request, tmp_path):
    def new_url(kind):
        if kind in ("postgres", "pgbouncer", "redis"):
            return request.getfixturevalue(kind).new_database()
        local = {"files": f"file:{tmp_path}/store", "sqlite": f"sqlite:///{tmp_path}/store.db"}
        return local.get(kind, "memory:")

    return new_url


@pytest.fixture(params=PERSISTENT)
def url(request, new_url):
    """An empty store that other processes can open too."""
    return new_url(request.param)


@pytest.fixture(params=["memory", *PERSISTENT, "pgbouncer", "mirror"])
def store(request, new_url):
    kind = request.param
    both = kind == "mirror"
    with Mirror(new_url("sqlite"), new_url("files")) if both else Store(new_url(kind)) as store:
        yield store
