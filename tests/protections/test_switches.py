"""Keeps the switches, the source and the security promises in step between runs of `run.py`."""

import re

import pytest
from protections import switches
from servers import ROOT

SWITCHES = switches.load()


@pytest.mark.parametrize("switch", SWITCHES, ids=lambda switch: f"{switch.host}: {switch.name}")
def test_a_switch_fits_the_source_and_the_tests(switch):
    for path, text in switches.edited_files(switch).items():
        assert text != (ROOT / path).read_text()
        if path.suffix == ".py":
            compile(text, path, "exec")
    for file, test in switch.tests:
        assert f"def {test.partition('[')[0]}(" in (ROOT / file).read_text()


def test_each_test_behind_a_promise_has_a_switch():
    promises = (ROOT / "docs/reference/security.md").read_text().partition("## Promises")[2]
    rows = re.findall(r"^\| (?!promise).*\|(.*)\|$", promises.partition("\n## ")[0], re.MULTILINE)
    named = [switches.tests_in(re.findall(r"`([^`]+)`", row)) for row in rows]
    assert named and all(named)
    switched = {(file, test.partition("[")[0]) for each in SWITCHES for file, test in each.tests}
    assert {test for row in named for test in row} - switched == set()
