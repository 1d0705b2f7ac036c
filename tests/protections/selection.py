"""A pytest plugin for `run.py`: runs the tests in `order.json` on one host, and adds outcomes."""

import json
from pathlib import Path

HOSTS = ("native", "ordinary-user", "docker", "gvisor", "confined", "confined-user")
ORDER = Path("order.json")
order = json.loads(ORDER.read_text())
cases = []
outcomes = {}


def is_case(item, file, test):
    name, _, detail = test.removesuffix("]").partition("[")
    params = item.callspec.params if hasattr(item, "callspec") else {}
    host = next((value for value in params.values() if value in HOSTS), order["host"])
    is_named = item.nodeid.startswith(f"{file}::") and item.originalname == name
    return is_named and host == order["host"] and detail in item.name.removeprefix(name)


def pytest_collection_modifyitems(items):
    cases.extend([item for item in items if is_case(item, *test)] for test in order["tests"])
    items[:] = dict.fromkeys(item for group in cases for item in group)


def pytest_runtest_logreport(report):
    if report.when == "call":
        outcomes[report.nodeid] = report.outcome


def pytest_sessionfinish():
    ends = [{item.name: outcomes.get(item.nodeid, "not run") for item in group} for group in cases]
    ORDER.write_text(json.dumps(order | {"outcomes": ends}))
