"""The conformance table, on every built-in language, through a real server."""

import pytest

from executor_server.conformance.case import CheckFailed
from executor_server.conformance.checks import load_checks
from executor_server.model.languages import load_languages

CHECKS = [
    pytest.param(runtime.name, check, id=f"{runtime.name}-{check.name}")
    for runtime in load_languages()
    for check in load_checks(runtime.name, runtime.folder)
    if not check.reason
]


# Which user a confined server runs as matters to containment, and not to a language.
@pytest.mark.hosts("native", "ordinary-user", "docker", "confined")
@pytest.mark.parametrize(("language", "check"), CHECKS)
def test_case(isolated_tools, host, language, check):
    assert check.run, "the runtime's checks.toml has neither a program nor a reason to skip"
    if host.confined and check.not_on_confined:
        with pytest.raises(CheckFailed):
            check.run(host.client)
        pytest.xfail(check.not_on_confined)
    check.run(host.client)
