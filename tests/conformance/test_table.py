"""The conformance table, on every built-in language, through a real server."""

import pytest

from executor_server.conformance.case import CheckFailed
from executor_server.conformance.cases import source, values
from executor_server.conformance.checks import load_checks
from executor_server.model.languages import load_languages

# Which user a confined server runs as matters to containment, and not to a language.
HOSTS = ("native", "ordinary-user", "docker", "confined")
# These are slow, and a host's part in them (timers, the pool and the stream) is the same for every
# language. So each host runs them in Python, and `native` runs them in the other languages.
SLOW = {"endless_loop", "sleeps", "backtracks", "cpu_limit", "session_ends", "many_clients"}
SLOW |= {"ten_megabytes", "log_flood", "calls_tools"}
# An ordinary user has the same interpreters as root, so they read source and values alike.
LANGUAGE_ONLY = {*vars(source), *vars(values)} - SLOW
ON_GVISOR = {"echo", "raises", "files", "allocates", "session_state", "script"}


def row(language, check):
    hosts = set(HOSTS) - {"ordinary-user"} if check.name in LANGUAGE_ONLY else HOSTS
    marks = [pytest.mark.hosts(*hosts, *["gvisor"] * (check.name in ON_GVISOR))]
    if check.name in SLOW and language != "python":
        marks = [pytest.mark.hosts("native"), pytest.mark.full]
    return pytest.param(language, check, id=f"{language}-{check.name}", marks=marks)


CHECKS = [
    row(runtime.name, check)
    for runtime in load_languages()
    for check in load_checks(runtime.name, runtime.folder)
    if not check.reason
]


@pytest.mark.parametrize(("language", "check"), CHECKS)
def test_case(isolated_tools, host, language, check):
    assert check.run, "the runtime's checks.toml has neither a program nor a reason to skip"
    if host.confined and check.not_on_confined:
        with pytest.raises(CheckFailed):
            check.run(host.client)
        pytest.xfail(check.not_on_confined)
    check.run(host.client)
