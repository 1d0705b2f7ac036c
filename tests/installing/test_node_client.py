"""The example in examples/clients/node, in a copy that holds nothing else but proto/."""

import json
import os
import shutil
import subprocess

import pytest
import trustme
from servers import ROOT, Server, cannot_run, run_command

pytestmark = pytest.mark.full

EXAMPLE = "examples/clients/node"


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    if not (shutil.which("node") and shutil.which("npm")):
        cannot_run("the example needs: apt-get install nodejs npm")
    copy = tmp_path_factory.mktemp("node")
    for part in ("proto", EXAMPLE):
        made = shutil.ignore_patterns("node_modules", "toolcell.cjs")
        shutil.copytree(ROOT / part, copy / part, ignore=made)
    for command in (
        "install --no-audit --ignore-scripts --prefer-offline",
        "run generate",
    ):
        subprocess.run(["npm", *command.split()], cwd=copy / EXAMPLE, check=True, timeout=240)

    def call(server, *arguments, **variables):
        return subprocess.run(
            ["node", copy / EXAMPLE / "call.js", *arguments],
            env=os.environ | {"TOOLCELL_SERVER": server.address, **variables},
            capture_output=True,
            text=True,
        )

    return call


def test_it_calls_a_tool(call, server):
    outcome = call(server, "calculate", '{"a": 10, "b": 5}')
    assert outcome.returncode == 0 and json.loads(outcome.stdout)["product"] == 50


def test_it_tells_a_failed_tool_from_a_refusal(call, server):
    failed, refused = call(server, "calculate", '{"a": 10}'), call(server, "calculat")
    assert failed.returncode == 1 and "STATUS_INVALID_INPUT" in failed.stderr
    assert refused.returncode == 2 and "NOT_FOUND" in refused.stderr


def test_a_token_tls_and_a_large_result(call, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/large.py").write_text("def main(n): return [n, 'x' * 5_000_000]")
    flags = [f"--tokens={tmp_path}/tokens.toml"]
    token = run_command("tokens", "new", "node", *flags).stdout.strip()
    flags += [f"--tls-cert={tmp_path}/pem", f"--tls-key={tmp_path}/pem", "--listen=127.0.0.1:0"]
    with Server(*flags, f"--tools={tmp_path}/tools", "--prewarm=false") as server:
        variables = {
            "TOOLCELL_SERVER": server.address.replace("127.0.0.1", "localhost"),
            "TOOLCELL_TLS_CA": str(tmp_path / "ca.pem"),
        }
        assert "UNAUTHENTICATED" in call(server, "large", **variables).stderr
        outcome = call(server, "large", str(2**53 + 1), TOOLCELL_TOKEN=token, **variables)
    assert json.loads(outcome.stdout) == [2**53 + 1, "x" * 5_000_000]
