"""The table again, for the programs that would otherwise run only on embedded V8."""

import re

import pytest
from servers import ROOT, Server

from executor_server.conformance.checks import load_checks

LANGUAGES = ("javascript", "typescript")
CHECKS = [
    pytest.param(check, id=f"{language}-{check.name}")
    for language in LANGUAGES
    for check in load_checks(language, ROOT / "runtimes" / language)
    if check.run
]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A server whose runtimes have no fast engine."""
    runtimes = tmp_path_factory.mktemp("runtimes")
    for language in LANGUAGES:
        text = (ROOT / "runtimes" / language / "runtime.toml").read_text()
        text = re.sub(r"(?s)\[fast_engine\].*(?=\[packages\])", "", text)
        (runtimes / language).mkdir()
        manifest = text.replace("{runtime}", f"{{builtin}}/{language}")
        (runtimes / language / "runtime.toml").write_text(manifest)
    with Server(f"--runtimes={runtimes}", "--prewarm=false", "--allow-tools=*") as server:
        for language in LANGUAGES:
            assert server.client.execute(language, "const main = () => 1").engine == "deno"
        yield server.client


@pytest.mark.full
@pytest.mark.parametrize("check", CHECKS)
def test_case(client, check):
    check.run(client)
