import json

import pytest

from executor_server.config.upstreams import read_upstreams
from toolcell import InvalidArgumentError

URL = "https://shop.test/mcp"


def read(folder, entry, encoding="utf-8"):
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"shop": entry}}), encoding)
    return read_upstreams(folder / "mcp.json")["shop"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_variables_and_folders(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("SHELF", "top")
    env = {"A": "${env:SHELF}", "B": "${UNSET_HERE:-low} $SHELF", "C": 80, "D": True}
    config = read(
        tmp_path, {"command": "x", "args": ["${SHELF}"], "env": env, "cwd": "in"}, encoding
    )
    assert [config.environment[name] for name in "ABCD"] == ["top", "low $SHELF", "80", "true"]
    assert (config.args, config.cwd) == (["top"], str(tmp_path / "in"))


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({}, "either a `command` or a `url`"),
        ({"command": "x", "url": URL}, "either a `command` or a `url`"),
        ({"command": "x", "args": "hunter22"}, "args"),
        ({"url": "shop.test/hunter22"}, "must look like https://host/path"),
        ({"url": URL, "type": "websocket"}, "`type` must be"),
        ({"url": URL, "headers": {"X-Key": "hunter22\r\nHost: x"}}, "one line of ASCII"),
        ({"url": URL, "headers": {"X-Key": "${UNSET_HERE}"}}, "needs the variable UNSET_HERE"),
        ("npx hunter22", "Expected `object`"),
    ],
)
def test_a_bad_entry_is_named_without_its_values(tmp_path, entry, said):
    with pytest.raises(InvalidArgumentError) as refusal:
        read(tmp_path, entry)
    message = str(refusal.value)
    assert 'the server "shop"' in message and said in message and "hunter22" not in message


@pytest.mark.parametrize(
    "entry",
    [
        {"url": URL, "headers": {"Authorization": "Bearer hunter22", "Accept": "application/json"}},
        {"url": f"{URL}?apiKey=hunter22&project=bookshop"},
        {
            "command": "x",
            "env": {"GITHUB_PAT": "hunter22", "ROOT": "/srv/files", "USE_AUTH": "true"},
        },
        {"command": "x", "env": {"DATABASE_URL": "postgres://ann:hunter22@db.test/bookshop"}},
        {"command": "x", "args": ["-y", "server-keyring", "--api-key", "hunter22", "/srv/files"]},
        {"command": "x", "args": ["--token=hunter22", "/srv/files"]},
        {"command": "x", "args": [URL, "--header", "Authorization: Bearer hunter22"]},
        {
            "command": "x",
            "env": {"HEADERS": '{"Authorization": "Bearer hunter22", "V": "2022-06"}'},
        },
        {"command": "x", "args": ["Server=db.test;Password=hunter22;Database=bookshop"]},
        {"command": "x", "args": [f"{URL}?project=bookshop&key=hunter22"]},
        {"url": f"{URL}/${{SHOP_KEY}}/sse"},
        {"command": "x", "args": ["${SHOP_KEY}"], "env": {"GIT_AUTHOR_NAME": "Ann Example"}},
    ],
)
def test_what_counts_as_a_credential(tmp_path, monkeypatch, entry):
    monkeypatch.setenv("SHOP_KEY", "hunter22")
    assert set(read(tmp_path, entry).credentials) == {"hunter22"}
