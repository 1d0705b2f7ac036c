import json
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import API_KEY, ROOT, Server, command_line, run_command

from executor_server.cellkit import wire
from executor_server.execution.live_logs import LiveLogs
from executor_server.model.secrets import Mask
from toolcell import FailedPreconditionError, InvalidArgumentError, Limits, PermissionDeniedError

KEY = "import os, sys, time\nkey = os.environ['API_KEY']\n"


def test_a_secret_arrives_and_is_masked(generous, language):
    name, programs = language
    result = generous.execute(name, programs["reads_secret"], secrets=["API_KEY"])
    assert result.value["text"] == "***"
    assert result.value["length"] in (len(API_KEY), len(API_KEY.encode()))
    assert "***" in result.stdout + result.stderr and "sk-4f" not in repr(result)
    assert "***" not in repr(generous.execute(name, programs["reads_secret"]))


def test_errors_files_and_function_calls_are_masked(generous):
    source = KEY + "def main(x):\n open('k.txt', 'w').write(key)\n call_tool('f', {key: 1})\n"
    seen = []
    result = generous.execute(
        "python", source + " raise KeyError(key)", secrets=["API_KEY"], tools={"f": seen.append}
    )
    assert (result.files, seen) == ({"k.txt": b"***"}, [{"***": 1}])
    assert result.error.message == "'***'" and "sk-4f" not in repr(result)


def test_a_secret_that_is_split_is_masked(generous):
    logs = []
    source = KEY + "for c in 'a' + key + 'sk-':\n print(c, end='', flush=True); time.sleep(0.01)"
    generous.run("python", source, secrets=["API_KEY"], on_log=lambda _, text: logs.append(text))
    assert "".join(logs) == "a***sk-"
    source = KEY + "print('a' * 40 + key + 'x' * 99 + key + 'b' * 40, end='')"
    result = generous.run("python", source, secrets=["API_KEY"], limits=Limits(logs=100))
    head, _, tail = result.stdout.split("\n")
    assert (head, tail) == ("a" * 40 + "***", "***" + "b" * 40)


def test_files_hold_secrets_and_only_the_tool_that_names_one_gets_it(tmp_path):
    for name in ("tools/reader", "secrets"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "tools/reader/tool.toml").write_text('secrets = ["ONE", "TWO"]')
    (tmp_path / "tools/reader/main.sh").write_text('echo "[${#ONE}, ${#TWO}]"')
    (tmp_path / "tools/other.sh").write_text('echo "[${#ONE}, ${#TWO}]"')
    (tmp_path / "secrets/ONE").write_text("first-value\r\n")
    (tmp_path / "two").write_text("second\n")
    flags = [f"--tools={tmp_path}/tools", f"--secrets={tmp_path}/secrets", "--prewarm=false"]
    with Server(*flags, env={"TWO_FILE": f"{tmp_path}/two"}) as server:
        assert server.client.call("reader").value == [11, 6]
        (tmp_path / "secrets/ONE").write_text("a-newer-value\r\n")
        assert server.client.call("reader").value == [13, 6]
        assert server.client.call("other").value == [0, 0]
        seen = [*map(command_line, server.processes())]
        assert "newer" not in repr([seen, server.client.get_tool("reader"), server.log])
        assert server.client.get_tool("reader").secrets == ("ONE", "TWO")


def test_refusals(generous):
    with pytest.raises(PermissionDeniedError, match=r'"HOME".*allow_secrets'):
        generous.run("shell", "env", secrets=["HOME"])
    with pytest.raises(FailedPreconditionError, match=r'no secret "ABSENT".*ABSENT_FILE'):
        generous.run("shell", "env", secrets=["ABSENT"])
    for values in (["sk-123"], {"API_KEY": "sk-123"}):
        with pytest.raises(InvalidArgumentError, match="names") as refusal:
            generous.run("shell", "env", secrets=values)
        assert "sk-123" not in str(refusal.value)


def test_a_stored_tool_loses_what_the_operator_takes_back(tmp_path):
    flags, env = [f"--database={tmp_path}/db", "--prewarm=false"], {"API_KEY": API_KEY}
    with Server(*flags, "--allow-secrets=API_KEY", env=env) as server:
        server.client.register_tool("t", "shell", 'echo "$API_KEY"', secrets=["API_KEY"])
        assert server.client.call("t").value == "***"
    assert b"sk-4f" not in (tmp_path / "db").read_bytes()
    refused = pytest.raises(FailedPreconditionError, match="allow_secrets")
    with Server(*flags, env=env) as server, refused:
        server.client.call("t")


def test_the_command_gives_a_secret(tmp_path):
    (tmp_path / "t.sh").write_text('echo "key $API_KEY"')
    outcome = run_command("run", tmp_path / "t.sh", "--secret=API_KEY", env={"API_KEY": API_KEY})
    assert outcome.stdout == '"key ***"\n'


def test_masked_json_is_still_json():
    mask = Mask(["12345", "n/a"])
    text = json.dumps([912345, "12345", 1234, "\n/a", quote("n/a", safe="")]).replace("/", "\\/")
    assert json.loads(mask.json(text)) == ["9***", "***", 1234, "\n/a", "***"]


@given(st.lists(st.text("abé", min_size=1, max_size=5), max_size=3), st.text("abéc"), st.data())
def test_live_logs_add_up_to_the_masked_log(secrets, text, data):
    mask, logs, rest, sent = Mask(secrets), LiveLogs(lambda: None), text.encode(), ""
    logs.begin(1000, mask)
    while rest:
        size = data.draw(st.integers(1, 4))
        logs.tap(wire.STDOUT, rest[:size])
        rest, sent = rest[size:], sent + "".join(log.text for log in logs.take())
    assert mask.text(text).startswith(sent)


def test_a_custom_harness_gets_secrets(tmp_path):
    (tmp_path / "t.pl").write_text("sub main { return length $ENV{API_KEY} }")
    flags = ["--secret=API_KEY", f"--runtimes={ROOT}/examples/runtimes/perl"]
    outcome = run_command("run", tmp_path / "t.pl", *flags, env={"API_KEY": API_KEY})
    assert int(outcome.stdout) == len(API_KEY.encode())


def test_a_callers_file_cannot_pass_for_a_tools_code(generous):
    for name, source, own, other in [
        ("php", "require 'part.php'; function main() { return 1; }", "part.php", "x.php"),
        ("shell", ". ./part.sh; echo 1", "part.sh", "x.sh"),
        ("lua", "pcall(require, 'x') function main() return taken or 1 end", "a/b.lua", "x.lua"),
    ]:
        tool = f"guarded_{name}"
        generous.register_tool(tool, name, source, files={own: ""}, secrets=["API_KEY"])
        assert generous.call(tool, files={other: "taken = 2"}).value == 1
        with pytest.raises(InvalidArgumentError, match="its own file"):
            generous.call(tool, files={own.partition("/")[0]: ""})
    source = "function main() { return explode(':', get_include_path()); }"
    assert "." not in generous.execute("php", source).value


def test_a_secret_is_masked_when_trimmed_or_in_pieces():
    mask = Mask(["token-1\n", "-- a first long line --\n-- a second long line --"])
    assert mask.text("token-1, -- a first long line -- -- a second long line --") == "***, *** ***"


def test_a_tool_is_inspected_when_its_secret_comes(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/tool.toml").write_text('secrets = ["LATE"]')
    (tmp_path / "t/main.py").write_text('def main(x):\n    "Described."')
    with Server(f"--tools={tmp_path}/t", f"--secrets={tmp_path}", "--prewarm=false") as server:
        assert server.client.get_tool("t").description == ""
        (tmp_path / "LATE").write_text("value")
        assert server.client.get_tool("t").description == "Described."
