import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from fake_providers import FakeProvider, Reply

from toolcell import Agent, Limits, ToolcellError
from toolcell.config import Config, PlaintextSecretWarning
from toolcell.config._secrets import encrypt, new_key

pytestmark = pytest.mark.filterwarnings("error::toolcell.config.PlaintextSecretWarning")

HERE = Path(__file__).parent
KEY = "TOOLCELL_ENCRYPTION_KEY"
TOML = """\
skills = "skills"
[models]
"café" = "anthropic:${SIZE:-small}"
[stores]
conversations = "sqlite:///threads.db"
memory = ["file:one", "file:two"]
learning = "memory:"
[mcp.files]
command = "npx"
args = ["--port", 80, "$${HOME}"]
[limits]
timeout = 5
memory = "64MiB"
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/menus.md").write_text("---\ndescription: Food.\n---\nSteps.")

    def load(text, name="a.toml", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return Config.load(tmp_path / name, **options)

    return load


@pytest.mark.parametrize("name", ["a.TOML", "a.yml", "a.json"])
def test_each_format_however_it_is_saved(load, saved, name, tmp_path):
    values = tomllib.loads(TOML)
    text = {
        "a.TOML": TOML,
        "a.yml": yaml.dump(values, allow_unicode=True),
        "a.json": json.dumps(values, indent=1, ensure_ascii=False),
    }[name]
    config = load(saved(text), name)
    assert config.models["café"].name == "anthropic:small"
    assert config.limits == config.skills.get("menus").limits == Limits(timeout=5, memory="64MiB")
    assert config.mcp["files"]._endpoint.args == ("--port", "80", "${HOME}")
    assert repr(config.stores["memory"]) == f"<Mirror file:{tmp_path}/one and file:{tmp_path}/two>"
    added = {type(each).__name__ for each in config.executor().pipeline}
    assert added >= {"Threads", "Memory", "Learning", "Condense"}


def test_an_agent_runs_on_what_the_file_names(load, monkeypatch):
    monkeypatch.setenv(KEY, new_key())
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with FakeProvider(Reply(calls=[("fail", "{}")]), Reply("5"), Reply("Hi")) as api:
        monkeypatch.setenv("API_URL", api.url)
        text = f"""
            skills = "skills"
            stores.conversations = "sqlite:///threads.db"
            [models.main]
            model = "openai:m"
            base_url = "${{API_URL}}"
            api_key = "{encrypt("private")}"
            [mcp.sums]
            command = '{sys.executable}'
            args = ['{HERE}/mcp_server.py', "stdio"]
        """
        agent = Agent("a", "main", tools=["sums"], skills=["menus"])
        first = load(text).executor().run_sync(agent, "Add.", thread="t")
        second = load(text).executor().run_sync(Agent("a", "main"), "Hello.", thread="t")
    assert "out of stock" in first.tool_calls[0].content
    assert second.messages[:-2] == first.messages
    assert "private" not in repr(load(text))


def test_a_stored_secret_and_the_wrong_keys(monkeypatch):
    monkeypatch.setenv(KEY, "01" * 32)
    assert Config.load(HERE / "config-v1.toml").models["main"]._api_key == "clé-privée"
    for key, said in {
        new_key(): "is the wrong key",
        "abc": "64 hexadecimal",
        "": "not set",
    }.items():
        monkeypatch.setenv(KEY, key)
        with pytest.raises(ToolcellError, match=rf"toml: models\.main\.api_key: .*{said}"):
            Config.load(HERE / "config-v1.toml")


def test_the_command_makes_a_key_and_encrypts(load, monkeypatch):
    command = [sys.executable, "-m", "toolcell.config"]
    monkeypatch.setenv(KEY, subprocess.check_output([*command, "key"], text=True))
    value = subprocess.check_output([*command, "encrypt"], input="openai:${m}\n", text=True)
    assert load(f'models.a = "{value.strip()}"').models["a"].name == "openai:${m}"


@pytest.mark.parametrize(
    "text",
    [
        'models.a = {model = "openai:m", api_key = "%s"}',
        'stores.memory = "redis://:%s@localhost/0"',
        'mcp.a = {url = "https://example.com", headers = {Authorization = "Bearer %s"}}',
        'mcp.a = {url = "https://example.com/mcp?api_key=%s"}',
        'mcp.a = {command = "npx", env = {GITHUB_TOKEN = "%s"}}',
        'mcp.a = {command = "npx", args = ["--password", "%s"]}',
    ],
)
def test_a_plaintext_secret_draws_a_warning(load, text, monkeypatch):
    monkeypatch.setenv("SECRET", "private")
    assert "private" not in repr(load(text % "${SECRET}"))
    for written in ("private", "${OTHER:-private}"):
        with pytest.warns(PlaintextSecretWarning) as caught:
            load(text % written)
        assert "private" not in str(caught[0].message)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", "[model]", 'Did you mean "models"'),
        ("a.toml", 'models.a = {model = "openai:m", url = "private"}', 'models.a: .*no key "url"'),
        ("a.toml", 'models.a = "gpt"', 'models.a: a model is "openai:MODEL"'),
        ("a.toml", 'models.a = "${ABSENT}"', "models.a: the environment variable ABSENT"),
        ("a.toml", 'models.a = "${private"', "write a variable as"),
        ("a.toml", 'models.a = "encrypted:v2:x"', "Upgrade toolcell"),
        ("a.toml", "models.a = “private”", "line 1.*curly quotes"),
        ("a.toml", 'limits.timeout = "soon"', "limits: timeout must be"),
        ("a.toml", 'stores.memory = "mysql://h"', "stores.memory: .*not the URL of a store"),
        ("a.toml", 'mcp.a.command = "bash"', "mcp.a: .*not an allowed"),
        ("a.toml", 'mcp.a.allow_commands = ["bash"]', 'no key "allow_commands"'),
        ("a.toml", 'skills = "none"', "skills: there is no skill at"),
        ("a.toml", "version = 2", "Upgrade toolcell"),
        ("a.json", '{"limits": {}, "limits": {}}', "there twice"),
        ("a.json", '{"limits": {},}', "no comma after the last"),
        ("a.yaml", "models: [private]", "models: Input should be a valid dictionary"),
        ("a.yaml", "models:\n  a: *private", "needs quotes at line 2"),
        ("a.toml", "\n", "it is empty"),
        ("a.ini", "", "must end in"),
    ],
)
def test_a_bad_file(load, name, text, cause):
    with pytest.raises(ToolcellError, match=f"{name}: .*{cause}") as refused:
        load(text, name)
    assert "private" not in str(refused.value).partition(name)[2]


def test_yaml_that_was_copied_from_a_web_page(load):
    text = "```yaml\nlimits:\n  timeout: 5\n```\n".replace(" ", "\xa0")
    assert load(text, "a.yaml").limits == Limits(timeout=5)


def test_only_the_app_allows_more_commands(load):
    assert "deno" in repr(load('mcp.a.command = "deno"', allow_commands=["deno"]).mcp["a"])
