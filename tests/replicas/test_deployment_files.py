"""The files in deploy/ that cannot be run here pass their validators."""

import shutil
import subprocess
import sys
from pathlib import Path

import yaml
from servers import ROOT, cannot_run

from executor_server.config.settings import load_settings

DEPLOY = ROOT / "deploy"
PROGRAMS = Path(sys.executable).parent


def output_of(*command):
    outcome = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert outcome.returncode == 0, outcome.stdout
    return outcome.stdout


def test_the_compose_file_fits_the_specification():
    schema = "--builtin-schema=vendor.compose-spec"
    assert "ok" in output_of(PROGRAMS / "check-jsonschema", schema, DEPLOY / "compose.yaml")


def test_the_manifests_fit_the_kubernetes_api():
    manifests = DEPLOY / "kubernetes.yaml"
    report = output_of(PROGRAMS / "kubernetes-validate", "--strict", manifests)
    assert report.count(" passed ") == len(list(yaml.safe_load_all(manifests.read_text())))


def test_systemd_has_nothing_to_say_about_the_unit(tmp_path):
    if not shutil.which("systemd-analyze"):
        cannot_run("systemd-analyze is not installed: apt-get install systemd")
    unit = (DEPLOY / "toolcell.service").read_text().replace("/opt/toolcell/bin", str(PROGRAMS))
    (tmp_path / "toolcell.service").write_text(unit)
    assert "toolcell" not in output_of("systemd-analyze", "verify", tmp_path / "toolcell.service")


def test_every_supervisor_waits_out_a_drain():
    settings = load_settings({"database": "postgresql://"})
    compose = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["toolcell"]
    pod = next(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))["spec"]["template"]
    waits = [
        compose["stop_grace_period"].removesuffix("s"),
        pod["spec"]["terminationGracePeriodSeconds"],
        (DEPLOY / "toolcell.service").read_text().partition("TimeoutStopSec=")[2].split()[0],
    ]
    assert min(map(int, waits)) > settings.effective_drain_delay + settings.drain
