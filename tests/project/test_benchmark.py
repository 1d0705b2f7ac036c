"""The benchmark still runs, and its verdicts follow from its figures. No speed is asserted."""

import json
import subprocess
import sys

import pytest
from servers import ROOT


def run_benchmark(tmp_path, *arguments):
    command = [sys.executable, ROOT / "benchmarks/bench.py", *arguments]
    command += ["--quick", "--no-peers", "--no-docker", f"--json={tmp_path}/run.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((tmp_path / "run.json").read_text())


@pytest.mark.full
@pytest.mark.timeout(900)
def test_a_quick_run_measures_all_but_peers_and_docker(tmp_path):
    run = run_benchmark(tmp_path)
    # A kernel may be too old for `confined`.
    reasons = {gap["why"] for gap in run["gaps"] if "confined" not in gap["what"]}
    assert reasons == {"--no-peers was given", "--no-docker was given"}
    assert all(table["rows"] for table in run["tables"])
    medians = {row[0]: row[1] for row in run["tables"][0]["rows"]}
    figures = {target["measure"]: target["figure"] for target in run["targets"]}
    empty = "empty gRPC round trip"
    assert figures[f"Lua call / {empty}"] == pytest.approx(medians["Lua"] / medians[empty])


@pytest.mark.parametrize(
    ("kind", "figure", "verdict"),
    [
        ("at_most", 2.9, "met"),
        ("at_most", 3.0, "met"),
        ("at_most", 3.1, "MISSED"),
        ("at_least", 2.9, "MISSED"),
        ("at_least", 3.1, "met"),
    ],
)
def test_the_verdict_on_a_target_of_three(monkeypatch, tmp_path, kind, figure, verdict):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import findings
    from report import Report

    report = Report("a machine", targets=[getattr(findings, kind)(3, "a measure", figure)])
    assert report.summary().rows[0][-1] == verdict
    report.write_json(tmp_path / "run.json")
    (written,) = json.loads((tmp_path / "run.json").read_text())["targets"]
    assert written["met"] == (verdict == "met")


@pytest.mark.full
def test_before_starts_the_other_checkouts_server(tmp_path):
    (tmp_path / "executor_server").mkdir()
    (tmp_path / "executor_server/__init__.py").write_text("raise SystemExit('the other checkout')")
    (gap,) = run_benchmark(tmp_path, "languages", f"--before={tmp_path}")["gaps"]
    assert "the other checkout" in gap["why"]
