import contextlib
import sys
from pathlib import Path

import docker
import pytest

from soak.gauges import ALLOWANCES
from soak.ledger import Call, Ledger
from soak.programs import LANGUAGES
from soak.rounds import Plan, soak
from soak.traffic import MISCHIEF, WORK
from toolcell import Result, Status, UnavailableError


@pytest.mark.timeout(900)
def test_a_short_soak(engine):
    ledger = soak(engine, Plan(calls=700, rounds=2, idle=2))
    assert not ledger.breaches, ledger.examples
    assert ledger.kinds.keys() == WORK.keys() | MISCHIEF.keys()
    assert ledger.languages.keys() == LANGUAGES.keys()
    assert ledger.faults.keys() >= {"processes killed", "engine crashes", "engine stops"}


@pytest.mark.timeout(900)
def test_each_check_can_fail(engine):
    prefix = [sys.executable, str(Path(__file__).with_name("sabotage.py"))]
    before = {each["Id"] for each in engine.api.containers(all=True)}
    try:
        ledger = soak(engine, Plan(calls=400, rounds=2, workers=1, idle=2, patience=5), prefix)
    finally:
        for each in engine.api.containers(all=True):
            if each["Id"] not in before and "tc-soak-" in str(each["Labels"]):
                with contextlib.suppress(docker.errors.APIError):
                    engine.api.remove_container(each["Id"], force=True)
    checks = {"foreign reply", "wrong reply", "hang", "log", "left behind", *ALLOWANCES}
    assert ledger.breaches.keys() >= checks


def test_a_fault_excuses_only_what_it_could_cause():
    ledger, crashed = Ledger(), Result(status=Status.CRASHED)

    def is_excused(reply, in_container=False):
        before = ledger.breaches.total()
        ledger.judge(Call("call", "lua", "tk1kt", False, in_container), reply, lambda _: False)
        return ledger.breaches.total() == before

    assert not is_excused(crashed)
    ledger.killing("processes killed")
    assert not is_excused(Result(status=Status.OK))
    assert [is_excused(crashed), is_excused(crashed)] == [True, False]
    ledger.engine_going("engine stops")
    assert [is_excused(UnavailableError(), where) for where in (True, False)] == [True, False]
