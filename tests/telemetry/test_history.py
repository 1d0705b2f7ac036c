"""What a call's record holds, and who can read it."""

import json
import os
import re
from datetime import UTC, datetime

import pytest
from servers import API_KEY, Server, eventually, run_command
from tenants import guarded

import toolcell
from executor_server.model.secrets import Mask
from executor_server.telemetry.content import to_message
from executor_server.telemetry.record import CallContent, CallRecord
from toolcell import (
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
)
from toolcell.v1 import toolcell_pb2 as pb

ECHO = "function main(x) return x end"
FAILS = "def main(x):\n    print('before')\n    raise KeyError('price')"
TOKENS = {
    "shop": {"tenant": "acme", "secrets": ["API_KEY", "LONG"]},
    "worker": {"tenant": "acme", "scopes": ["call", "run"]},
    "other": {},
}
LONG = "".join(f"Zq{number:02}" for number in range(40))


@pytest.fixture(scope="module")
def valued(tmp_path_factory):
    env = {"API_KEY": API_KEY, "LONG": LONG}
    folder = tmp_path_factory.mktemp("history")
    with guarded(folder, "--history-values", "--allow-tools=*", tokens=TOKENS, env=env) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def plain():
    with Server("--prewarm=false") as server:
        yield server


def test_a_failed_call_has_its_tool_caller_error_usage_and_logs(valued):
    shop, worker = valued.clients["shop"], valued.clients["worker"]
    shop.register_tool("price", "lua", ECHO)
    shop.register_tool("price", "python", FAILS, replace=True)
    result = worker.call("price", {"item": "tea"})
    record = shop.get_call(result.call_id)
    assert (record.tool, record.version, record.caller) == ("price", 2, "worker")
    assert (record.status, record.error, record.usage) == ("error", result.error, result.usage)
    assert "KeyError" in record.error.traceback and record.stdout == "before\n"
    assert record.input == {"item": "tea"}
    assert shop.list_calls(tool="price", status="error") == [record]


def test_every_kind_of_call_is_kept(valued):
    shop = valued.clients["shop"]
    shop.register_tool("echo", "lua", ECHO, replace=True)
    shop.call_batch("echo", [1, 1])
    outer = shop.run("sh", "call_tool echo 2", stdin="é\0", tools=["echo"])
    with shop.session("lua") as session:
        session.run("3")
    with pytest.raises(NotFoundError):
        shop.call("missing")
    with pytest.raises(NotFoundError):
        shop.execute("cobol", "")
    found = shop.list_calls(limit=7)[::-1]
    assert [(each.kind, each.tool, each.status) for each in found] == [
        ("call", "echo", "ok"),
        ("call", "echo", "ok"),
        ("run", "", "ok"),
        ("call", "echo", "ok"),
        ("step", "", "ok"),
        ("call", "missing", "refused"),
        ("execute", "", "refused"),
    ]
    assert (found[2].input, found[3].parent, found[4].value) == ("é\0", outer.call_id, 3)
    assert found[5].error.type == "NOT_FOUND" and "missing" in found[5].error.message


def test_a_record_is_for_its_tenant_and_the_scope(valued):
    shop, worker, other = (valued.clients[name] for name in TOKENS)
    id = worker.execute("lua", ECHO).call_id
    assert shop.get_call(id).ok
    for read in (lambda: worker.get_call(id), worker.list_calls):
        with pytest.raises(PermissionDeniedError, match="history"):
            read()
    for _ in ("in memory", "in the database"):
        with pytest.raises(NotFoundError):
            other.get_call(id)
        assert other.list_calls() == []
        eventually(lambda: id.encode() in (valued.folder / "registry.db").read_bytes())


def test_secrets_are_masked_in_records(valued):
    """The inner tool is given its caller's secret, so its own result is not masked."""
    shop = valued.clients["shop"]
    inner = "def main(x):\n print(x[0])\n if x[1]: return x\n raise type(x[0], (Exception,), {})(x)"
    shop.register_tool("inner", "python", inner)
    outer = (
        "import os\ndef main(x):\n for ok in (1, 0): call_tool('inner', [os.getenv('API_KEY'), ok])"
    )
    shop.execute("python", outer, API_KEY, secrets=["API_KEY"], tools=["inner"])
    failed, returned, top = found = shop.list_calls(limit=3)
    assert (top.input, returned.value, failed.input) == ("***", ["***", 1], ["***", 0])
    assert (failed.stdout, failed.error.type) == ("***\n", "***")
    assert "sk-4f" not in repr(found) + valued.log


@pytest.mark.full
def test_a_cut_leaves_no_part_of_a_secret(valued):
    shop = valued.clients["shop"]
    loud = "def main(x):\n print(x * 100)\n raise ValueError(x * 100)"
    shop.register_tool("loud", "python", loud)
    shop.register_tool("brief", "python", loud, limits=Limits(logs=1000))
    shop.register_tool("strict", "lua", ECHO, input_schema={"type": "integer"})
    outer = "import os\ndef main(x):\n call_tool(x, os.getenv('LONG') * 3 + '!')"
    for name in ("loud", "brief", "strict"):
        shop.execute("python", outer, name, secrets=["LONG"], tools=[name])
        for record in shop.list_calls(limit=2):
            assert "***" in record.error.message and not re.search(r"Zq\d\d", repr(record))


def test_a_long_log_is_masked_before_it_is_cut():
    for padding in range(len(LONG)):
        log = LONG * 300 + "!" * padding
        content = CallContent(mask=Mask([LONG]), result=pb.Result(stdout=log))
        kept = to_message(CallRecord(datetime.now(UTC), "", "", "call"), content, False)
        assert kept.result.stdout == "***" * 300 + "!" * padding


def test_the_command_prints_a_long_number(valued):
    id = valued.clients["shop"].execute("shell", f"echo {'7' * 5000}").call_id
    env = {"TOOLCELL_TOKEN": valued.tokens["shop"]}
    shown = run_command("calls", "show", id, "--json", f"--server={valued.address}", env=env)
    assert f'"value": {"7" * 5000}\n' in shown.stdout


def test_inputs_and_values_are_not_kept_unless_asked(plain):
    client = plain.client
    schema = {"properties": {"age": {"type": "integer"}}}
    client.register_tool("checked", "lua", ECHO, input_schema=schema)
    client.register_tool("promised", "lua", ECHO, output_schema={"type": "integer"})
    typed = "<?php function main(int $age, int $size) {}"
    assert "PRIVATE" in client.call("checked", {"age": "PRIVATE"}).error.message
    assert "PRIVATE" in client.call("promised", "PRIVATE").error.message
    assert "PRIVATE" in str(client.execute("php", typed, {"age": "PRIVATE", "size": 1}).error)
    with client.session("lua") as session:
        assert "PRIVATE" in session.run("'PRIVATE'").preview
    assert client.call("checked", {"name": "PRIVATE"}).ok
    found = client.list_calls(limit=5)
    assert "PRIVATE" not in repr(found)
    assert "at /age" in found[2].error.message and "at /age" in found[4].error.message
    with pytest.raises(FailedPreconditionError, match="history_values"):
        _ = found[0].value


def test_a_record_is_bounded_and_null_is_not_a_missing_value(valued):
    shop = valued.clients["shop"]
    source = "function main(x) print(x, 'end') io.stderr:write(x) return x end"
    large = shop.get_call(shop.execute("lua", source, "é" * 100_000).call_id)
    assert (large.text, large.input_text, len(large.notes)) == ("", "", 2)
    assert large.stdout.startswith("[...]é") and large.stdout.endswith("é\tend\n")
    assert len(large.stdout.encode()) < 4200 > len(large.stderr.encode())
    assert shop.get_call(shop.execute("lua", ECHO).call_id).value is None


def test_bad_filters_and_ids(plain):
    for filters in ({"limit": 1001}, {"tool": "a\0"}, {"before": "yesterday"}):
        with pytest.raises(InvalidArgumentError):
            plain.client.list_calls(**filters)
    for id in ("a\0", "f" * 24):
        with pytest.raises(NotFoundError, match="history has no call"):
            plain.client.get_call(id)


def test_a_tools_text_never_reaches_a_terminal_raw(plain):
    text = "\x1b[2J\x9b\u202e\nstatus:    ok"
    source = "def main(x):\n print(x)\n raise type(x + 'E' * 500, (Exception,), {})(x)"
    id = plain.client.execute("python", source, text).call_id
    outputs = [
        run_command("calls", *arguments, "--server", plain.address).stdout
        for arguments in (["list", "--failed"], ["show", id], ["show", id, "--json"])
    ]
    (line,) = eventually(lambda: [line for line in plain.log.split("\n") if id in line])
    for output in (*outputs, json.loads(line)["error_type"]):
        assert "[2J" in output and not set(output) & set("\x1b\x9b\u202e")
        assert "\nstatus:    ok" not in output
    assert id in outputs[0] and "traceback:" in outputs[1] and len(line) < 600
    assert json.loads(outputs[2])["stdout"] == text + "\n" and '"input"' not in outputs[2]


@pytest.mark.full
def test_history_can_be_turned_off():
    with Server("--history=false", "--prewarm=false") as server:
        id = server.client.execute("lua", ECHO).call_id
        with pytest.raises(FailedPreconditionError, match="keeps no history"):
            server.client.get_call(id)


@pytest.mark.full
def test_a_private_server_keeps_its_history_in_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with toolcell.local(history_size="2KiB") as client:
        ids = [client.execute("lua", ECHO).call_id for _ in range(30)][::-1]
        kept = [record.call_id for record in client.list_calls()]
        assert 2 < len(kept) < 30 and kept == ids[: len(kept)] and client.get_call(ids[0]).ok
    assert not [name for _, _, names in os.walk(tmp_path) for name in names if ".db" in name]
