import asyncio
import contextlib
import functools
import gc
import inspect
import os
import shutil

import private_engine
import pytest
import safety
from contained_server import CONTAINERS, ContainedServer, beside_the_tests
from hypothesis import settings
from servers import ROOT, Server, as_ordinary_user, cannot_run

pytest_plugins = ["tiers"]

settings.register_profile("quick", derandomize=True, database=None, deadline=None)
settings.load_profile("quick")

# No test may find the machine's own engine, or its owner's settings.
for name in [name for name in os.environ if name.startswith(("DOCKER_", "TOOLCELL_"))]:
    del os.environ[name]
os.environ["DOCKER_HOST"] = "unix:///nonexistent/docker.sock"
os.environ["DOCKER_CONFIG"] = str(private_engine.EMPTY_CONFIG)

SERVER_SECRET = "only-the-server-knows"


def pytest_configure(config):
    if not hasattr(config, "workerinput"):  # Parallel workers inherit the cap.
        held = contextlib.ExitStack()
        config.add_cleanup(held.close)
        held.enter_context(safety.capped())


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports large libraries, which the garbage collector would scan over and over."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """An async test gets an event loop of its own, unless anyio's plugin gives it one."""
    test = pyfuncitem.obj
    if inspect.iscoroutinefunction(test) and not pyfuncitem.get_closest_marker("anyio"):
        pyfuncitem.obj = functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))
    return (yield)


@pytest.fixture(scope="session")
def server():
    """A server with the example tools, for tests that leave it as they found it."""
    with Server(f"--tools={ROOT}/examples/tools", fresh=True) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    return server.client


@pytest.fixture(scope="session")
def bare_engine():
    """A private Docker engine with the base image."""
    if reason := private_engine.missing():
        cannot_run(reason)
    with private_engine.Engine() as engine:
        engine.import_base()
        yield engine


@pytest.fixture(scope="session")
def engine(bare_engine):
    """That engine, with the image of every built-in runtime."""
    bare_engine.build_images("--all")
    return bare_engine


@pytest.fixture(scope="session", params=["native", "docker", "confined"])
def start_server(request):
    """Starts servers on each back end in turn."""
    engine_env = request.getfixturevalue("engine").env if request.param == "docker" else {}
    prefix = beside_the_tests() if request.param == "confined" else ()

    def start(*flags, env=None):
        flags = (f"--backend={request.param}", "--prewarm=false", *flags)
        return Server(*flags, env=engine_env | (env or {}), prefix=prefix)

    start.backend, start.env = request.param, engine_env | {"TOOLCELL_BACKEND": request.param}
    return start


@pytest.fixture(
    scope="session", params=["native", "ordinary-user", "docker", "gvisor", *CONTAINERS]
)
def host(request):
    """A server on each kind of host. An ordinary user has the watchdog in place of a cgroup."""
    kind = request.param
    if kind in CONTAINERS:
        engine, env = request.getfixturevalue("bare_engine"), {"SERVER_SECRET": SERVER_SECRET}
        with ContainedServer(engine, env=env, **CONTAINERS[kind]) as server:
            server.kind, server.secret = kind, SERVER_SECRET
            yield server
        return
    if kind == "gvisor" and not shutil.which("runsc"):
        cannot_run("gVisor is not installed: apt-get install runsc")
    flags = {
        "ordinary-user": ["--cgroups=false"],
        "docker": ["--backend=docker"],
        "gvisor": ["--backend=docker", "--oci-runtime=runsc", "--prewarm=false"],
    }.get(kind, [])
    prefix = as_ordinary_user() if kind == "ordinary-user" else ()
    engine = request.getfixturevalue("engine") if "--backend=docker" in flags else None
    env = {"SERVER_SECRET": SERVER_SECRET} | (engine.env if engine else {})
    with Server(*flags, prefix=prefix, env=env, fresh=True) as server:
        server.kind, server.secret, server.engine = kind, SERVER_SECRET, engine
        yield server


@pytest.fixture(scope="session")
def isolated_tools(host):
    """For tests that flood, or make dangerous system calls: they run only if this holds."""
    safety.check_isolated(host)
