"""A newcomer's mistakes on the command line get an answer that leads on."""

import json

import pytest
from click.testing import CliRunner

from executor_server.cli import _toolcell
from executor_server.config.settings import load_settings
from toolcell import ToolcellError


@pytest.fixture
def toolcell(server, tmp_path, monkeypatch):
    """Runs a command in this process, and returns what it said."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOOLCELL_SERVER", server.address)

    def run(*words):
        try:
            words = list(map(str, words))
            return CliRunner().invoke(_toolcell, words, catch_exceptions=False).output
        except ToolcellError as error:
            return str(error)

    return run


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("serv", 'Did you mean "serve"?'),
        ("serve --port 8080", "Did you mean '--listen'?"),
        ("serve --privat", "No such option '--privat'.\n"),
        ("call calculate --input bad.json", "write --input @bad.json"),
        ("call calculate --input @bad.json", "bad.json is not valid JSON"),
        ("call calculate --input -", "stdin is not valid JSON"),
        ("call calculate", "it had no input"),
        ("call calculate --out bad.json", "is a file"),
        ("run .", "has no tool.toml"),
        ("tools add .", "has no tool.toml"),
        (
            "run bad.json --network http://localhost/",
            "--network: 'http://localhost/' is not a host",
        ),
        ("run . --script", "take a file"),
    ],
)
def test_a_mistake_is_told_its_fix(toolcell, tmp_path, words, answer):
    (tmp_path / "bad.json").write_text('{"a": 1,}')
    assert answer in toolcell(*words.split())


def test_adding_a_tools_source_takes_its_manifest_too(toolcell, tmp_path):
    (tmp_path / "tool.toml").write_text('name = "from_manifest"\n[limits]\ntimeout = 3')
    (tmp_path / "main.lua").write_text("function main() end")
    assert toolcell("tools", "add", "main.lua") == "added from_manifest (lua)\n"
    shown = json.loads(toolcell("tools", "show", "from_manifest", "--json"))
    toolcell("tools", "remove", "from_manifest")
    assert shown["limits"] == {"timeout": 3}


@pytest.mark.parametrize(
    ("source", "once"),
    [
        ("def main(x): return x.absent", "no attribute"),
        ("def main(x): raise ValueError('one\\n' + 'two' * 2)", "twotwo"),
    ],
)
def test_an_error_is_said_once(toolcell, tmp_path, source, once):
    (tmp_path / "failing.py").write_text(source)
    toolcell("tools", "add", "failing.py")
    said = toolcell("call", "failing", "--input", "1")
    toolcell("tools", "remove", "failing")
    assert said.count(once) == 1 and "no input" not in said


def test_the_help_gives_units_and_defaults(toolcell):
    help = " ".join(toolcell("serve", "--help").split())
    assert "--memory SIZE A call's memory. Default: 512 MiB." in help
    assert "--max-timeout SECONDS The ceiling for wall time. Default: 300." in help


def test_variables_as_people_set_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in {"CONFIG": "", "RELOAD": "No", "ALLOW_SECRETS": "A, B, "}.items():
        monkeypatch.setenv(f"TOOLCELL_{name}", value)
    settings = load_settings({})
    assert (settings.reload, settings.allow_secrets) == (False, ("A", "B"))
