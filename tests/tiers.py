"""Which tests `make test` leaves to `make test-full`, and how parallel workers share them out."""

import os
from types import SimpleNamespace

import pytest

# A test is marked `full` if it uses one of these fixtures, or runs on one of these.
FULL_FIXTURES = {"bare_engine", "postgres", "redis"}
FULL_PARAMETERS = {"ordinary-user", "docker", "gvisor", "confined", "confined-user"}
FULL_PARAMETERS |= {"postgres", "pgbouncer", "redis"}
# The fixtures whose parameter says where a server runs.
HOST_FIXTURES = ("host", "start_server")

GVISOR_SAMPLE = {"test_isolation", "test_limits", "test_system_calls", "test_the_parent"}

_deselected = []


def pytest_itemcollected(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    named = {value for value in parameters.values() if isinstance(value, str)}
    if named & FULL_PARAMETERS or FULL_FIXTURES.intersection(item.fixturenames):
        item.add_marker("full")
    if not item.get_closest_marker("xdist_group"):
        item.add_marker(pytest.mark.xdist_group(_group(item)))


def host_of(item):
    """The host or back end that a test runs on, if it runs on each in turn."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return next((parameters[name] for name in HOST_FIXTURES if name in parameters), None)


def _group(item):
    """One worker runs a whole group, so that the servers and engines it shares start only once."""
    host = host_of(item)
    if host in ("docker", "gvisor") or "engine" in item.fixturenames:
        return "engine"
    in_container = "host" in item.fixturenames and host.startswith("confined")
    if in_container or "bare_engine" in item.fixturenames:
        return "bare_engine"
    return f"host {host}" if "host" in item.fixturenames else f"{item.path} {host}"


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Leaves out the hosts that a test's `hosts` marker does not name, and orders the rest."""
    if left_out := [item for item in items if not _runs_on_its_host(item)]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = filter(_runs_on_its_host, items)
    yield
    # The longest groups start first, so that the workers finish together.
    items.sort(key=lambda item: _group(item) not in ("engine", "host native"))


def _runs_on_its_host(item):
    marker = item.get_closest_marker("hosts")
    if host_of(item) == "gvisor":
        # Each call starts a container there, so only a sample runs, unless GVISOR=all.
        if os.environ.get("GVISOR") == "all":
            return not marker or bool({"docker", "gvisor"} & {*marker.args})
        return "gvisor" in marker.args if marker else item.path.stem in GVISOR_SAMPLE
    return not marker or host_of(item) in (None, *marker.args)


def pytest_deselected(items):
    _deselected.extend(item.nodeid for item in items)


def pytest_sessionfinish(session):
    """xdist does not tell its controller what the workers deselected, so they send that."""
    getattr(session.config, "workeroutput", {})["deselected"] = _deselected


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    if deselected := getattr(node, "workeroutput", {}).get("deselected"):
        stats = node.config.pluginmanager.get_plugin("terminalreporter").stats
        stats["deselected"] = [SimpleNamespace(nodeid=nodeid) for nodeid in deselected]
