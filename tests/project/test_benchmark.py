"""The benchmark still runs, and its verdicts follow from its figures. No speed is asserted."""

import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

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
def test_a_quick_run_measures_all_but_peers_and_docker(monkeypatch, tmp_path):
    run = run_benchmark(tmp_path)
    # A kernel may be too old for `confined`.
    reasons = {gap["why"] for gap in run["gaps"] if "confined" not in gap["what"]}
    assert {re.search(r"--[\w-]+", why)[0] for why in reasons} == {
        "--no-peers",
        "--no-docker",
        "--before",
    }
    assert all(table["rows"] for table in run["tables"])
    rows = {table["title"]: {row[0]: row for row in table["rows"]} for table in run["tables"]}
    figures = {target["measure"]: target["figure"] for target in run["targets"]}
    empty = "empty gRPC round trip"
    ratio = rows["Languages"]["Lua"][1] / rows["Languages"][empty][1]
    assert figures[f"Lua call / {empty}"] == pytest.approx(ratio)
    for title, pace in (
        ("Real programs", "spaced"),
        ("Real programs, back to back", "back to back"),
    ):
        _, ours, fresh, *_ = rows[title]["pandas"]
        assert figures[f"pandas: no sandbox / toolcell ({pace})"] == pytest.approx(fresh / ours)

    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from chart import chart
    from findings import Table
    from report import Report

    picture = chart(Report("a machine", [Table(**run["tables"][0])]))
    labels = "\n".join(ElementTree.fromstring(picture).itertext())
    assert all(program in labels for program in rows["Real programs"])


def test_the_page_keeps_the_sections_that_did_not_run(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from findings import Table, at_most
    from report import Report, write_page

    def write(machine, **figures):
        texts = {}
        for name, figure in figures.items():
            table = Table("Languages", ["row"], [[f"{name} on {machine}"]])
            texts[name] = Report(machine, [table], [at_most(2, name, figure)]).page_text(name, "")
        write_page(page, texts, ["first", "second", "third"])

    page = tmp_path / "page.md"
    page.write_text("above\n<!-- figures: start -->\n<!-- figures: end -->\nbelow\n")
    write("old", second=3, third=4)
    write("new", third=1, first=5)
    text = page.read_text()
    assert re.findall(r"\| (\w+ on \w+)", text) == ["first on new", "second on old", "third on new"]
    assert re.findall(r"`, on (\w+)", text) == ["new", "old", "new"]
    assert re.findall(r"^- (\w+: \d)", text, re.MULTILINE) == ["first: 5", "second: 3"]
    assert text.startswith("above\n") and text.endswith("<!-- figures: end -->\nbelow\n")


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


@pytest.mark.full
def test_before_is_called_through_its_own_sdk(tmp_path):
    for part in ("executor_server", "runtimes", "sdk"):
        shutil.copytree(ROOT / part, tmp_path / part)
    with (tmp_path / "sdk/toolcell/__init__.py").open("a") as file:
        file.write(f"import sys\nprint(sys.argv[0], file=open('{tmp_path}/users', 'a'))\n")
    run = run_benchmark(tmp_path, "clients", f"--before={tmp_path}")
    assert "crowd.py" in (tmp_path / "users").read_text()
    rates = {(row[0], row[1]): row[-2] for row in run["tables"][0]["rows"]}
    gains = [rates[n, "toolcell"] / rates[n, "toolcell, before"] for n in (1, 8, 64)]
    assert [target["figure"] for target in run["targets"]] == pytest.approx(gains)
