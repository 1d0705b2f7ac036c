"""Each floor in pyproject.toml can be installed, and some of the other tests pass on it."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from servers import ROOT

pytestmark = pytest.mark.full

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: each for name, each in PROJECT["optional-dependencies"].items() if name != "dev"}
PYTHON = PROJECT["requires-python"].removeprefix(">=")
LOWEST = ("--resolution=lowest-direct", "--only-binary=:all:")

# Extras that are installed together, and quick tests that between them use each of their libraries.
TRIALS = {
    "server,data,postgres,s3": [
        "project/test_examples.py",
        "access/test_tls.py",
        "server/test_lifecycle.py::test_health_and_reflection",
        "server/test_registry.py::test_input_is_checked_before_anything_runs",
        "server/test_registry.py::test_format_1_opens_and_a_damaged_row_is_left_in_place",
        "replicas/test_shared_registry.py::test_changes_of_tools_reach_the_other_replica",
        "replicas/test_shared_registry.py::test_migrations_lead_to_the_current_tables",
        "replicas/test_sessions.py::test_either_replica_runs_interrupts_and_deletes_it",
    ],
    "server,sqlite,postgres,redis,schemas,openai,anthropic,documents,mcp,yaml,secrets": [
        "models/test_providers.py",
        "models/test_reasoning.py",
        "agents/test_schemas.py",
        "knowledge/test_config.py",
        "knowledge/test_documents.py",
        "state/test_contract.py",
    ],
    "server,langchain,pydantic-ai,ag-ui,smolagents": [
        "agents/test_adapters.py",
        "agents/test_ag_ui.py",
        "integrations/smolagents_cases.py::test_a_custom_final_answer_runs_in_the_app",
        "integrations/smolagents_cases.py::test_the_agent_goes_on_after_a_timeout",
    ],
    "server,deepagents": ["integrations/deepagents_cases/floor.py"],
}
TEST_TOOLS = ("pytest", "pytest-timeout", "pytest-xdist", "hypothesis", "trustme", "httpx")
TEST_TOOLS += ("opentelemetry-sdk", "reportlab", "email-validator")


def floors(requirements):
    found = {}
    for requirement in map(Requirement, requirements):
        (floor,) = [each.version for each in requirement.specifier if each.operator in (">=", "==")]
        found[canonicalize_name(requirement.name)] = Version(floor)
    return found


def versions(pins):
    pairs = [line.split("==") for line in pins.splitlines() if "==" in line]
    return {canonicalize_name(name): Version(version) for name, version in pairs}


def flags(extras):
    return [f"--extra={extra}" for extra in extras]


@pytest.mark.parametrize("extra", ["", *EXTRAS])
def test_every_floor_can_be_installed(new_environment, extra):
    """An extra may need more of a base dependency than the base install does."""
    arguments = (*LOWEST, "--no-header", "--no-annotate", *flags(filter(None, [extra])))
    chosen = versions(new_environment(PYTHON).pip("compile", *arguments, ROOT / "pyproject.toml"))
    declared = floors(EXTRAS[extra] if extra else PROJECT["dependencies"])
    assert {name: chosen[name] for name in declared} == declared


def test_every_extra_has_a_trial():
    assert {extra for extras in TRIALS for extra in extras.split(",")} == EXTRAS.keys()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("extras", TRIALS)
def test_the_floors_work(new_environment, wheel, extras):
    environment = new_environment(PYTHON)
    wanted = ["-r", ROOT / "pyproject.toml", *flags(extras.split(",")), wheel]
    environment.pip("install", *LOWEST, *wanted)
    (environment.folder / "pins.txt").write_text(environment.pip("freeze"))
    s3_server = ("moto[s3]", "flask-cors") * ("s3" in extras)
    environment.pip("install", "--constraint=pins.txt", *TEST_TOOLS, *s3_server)
    tests = [f"{ROOT}/tests/{test}" for test in TRIALS[extras]]
    outcome = environment.run("python", "-m", "pytest", "-q", "-pno:cacheprovider", *tests)
    assert outcome.returncode == 0, outcome.stdout[-8000:]
