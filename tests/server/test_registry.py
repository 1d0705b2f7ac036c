import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from servers import Server, run_command

from toolcell import (
    AlreadyExistsError,
    FailedPreconditionError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
)

ECHO = "def main(x): return x"
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}, "tags": {"items": {"type": "string"}}},
    "required": ["n"],
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def test_register_get_list_replace_delete(client):
    client.register_tool("mine", "PY", ECHO, description="Echo", limits=Limits(timeout=5))
    tool = client.get_tool("mine")
    assert (tool.language, tool.source, tool.limits.timeout) == ("python", ECHO, 5)
    assert {tool.name: tool.source for tool in client.list_tools()}["mine"] == ""
    with pytest.raises(AlreadyExistsError, match="replace"):
        client.register_tool("mine", "python", ECHO)
    client.register_tool("mine", "shell", "echo 2", replace=True)
    assert client.call("mine", 1).value == 2
    client.delete_tool("mine")
    for operation in (client.call, client.get_tool, client.delete_tool):
        with pytest.raises(NotFoundError):
            operation("mine")


def test_the_operators_tools_cannot_be_changed(client):
    with pytest.raises(PermissionDeniedError):
        client.register_tool("calculate", "python", ECHO, replace=True)
    with pytest.raises(PermissionDeniedError):
        client.delete_tool("calculate")


def test_input_is_checked_before_anything_runs(client):
    client.register_tool("checked", "python", f"print('ran')\n{ECHO}", input_schema=SCHEMA)
    assert client.call("checked", {"n": 2**80}).stdout == "ran\n"
    for input, field in [
        (None, "/n is required"),
        ({"n": "1"}, '/n: "1" is not of type "integer"'),
        ({"n": 1, "tags": ["a", 2]}, "/tags/1"),
        ({"n": "x" * 10**6}, "/n"),
    ]:
        result = client.call("checked", input)
        assert (result.status, result.stdout) == ("invalid_input", "")
        assert field in result.error.message and len(result.error.message) < 1000


def test_output_is_checked(client):
    client.register_tool("promised", "python", ECHO, output_schema=SCHEMA)
    assert client.call("promised", {"n": 1}).ok
    result = client.call("promised", {})
    assert (result.status, result.value) == ("error", None)
    assert "output schema" in result.error.message and "/n is required" in result.error.message


def test_a_callers_limits_win_over_the_tools(client):
    client.register_tool("slow", "shell", "sleep 0.5", limits=Limits(timeout=0.1))
    assert client.call("slow").status == "timeout"
    assert client.call("slow", limits=Limits(timeout=20)).ok


def test_only_new_and_changed_files_come_back(client):
    source = "echo -n b > same-size; echo -n same > rewritten; mkdir d; cat data kept > d/new"
    client.register_tool("filer", "shell", source, files={"data": "tool's ", "kept": "hidden"})
    files = {"same-size": "a", "rewritten": "same", "kept": "caller's"}
    assert client.call("filer", files=files).files == {
        "same-size": b"b",
        "d/new": b"tool's caller's",
    }


def test_one_broken_tool_does_not_stop_the_rest(tmp_path):
    manifest = 'description = "café"\r\n[limits]\r\ntimeout = "2s"\r\n'
    broken = {
        "typo": ('descripton = "x"', 'Did you mean "description"'),
        "syntax": ("name = ", "not valid TOML"),
        "type": ("preload = 3", "preload"),
        "schema": ('input_schema = { type = "nope" }', "JSON Schema"),
        "language": ('language = "cobol"', "no runtime"),
        "source": ('source = "../lone.py"', "not in that folder"),
        "limit": ("[limits]\nmemry = 1", 'Did you mean "memory"'),
        "latin": ('description = "café"'.encode("cp1252"), "Save it as UTF-8"),
        "backend": ('backend = "jail"', "native, docker, confined or auto"),
        "network": ('network = ["https://example.com"]', "is not a host"),
        "secrets": ('secrets = ["sk-123"]', "not their values"),
        "tools": ('tools = ["a b"]', "tool name"),
    }
    write(tmp_path, {"lone.py": ECHO, "UPPER.SH": "echo 1", "README.md": "", "bare/main.py": ECHO})
    write(
        tmp_path,
        {"wide/tool.toml": manifest.encode("utf-16"), "wide/main.py": ECHO.encode("utf-16")},
    )
    write(
        tmp_path,
        {"bom/tool.toml": f"\ufeffnetwork = []\n{manifest}", "bom/a.py": ECHO, "bom/.env": "x"},
    )
    for name, (text, _) in broken.items():
        write(tmp_path, {f"{name}/tool.toml": text, f"{name}/main.py": ECHO})
    with Server(f"--tools={tmp_path}", "--prewarm=false") as server:
        client = server.client
        assert [tool.name for tool in client.list_tools()] == ["UPPER", "bom", "lone", "wide"]
        assert [client.call(name, 1).value for name in ("UPPER", "bom", "lone", "wide")] == [1] * 4
        assert (client.get_tool("wide").description, client.get_tool("bom").files) == ("café", {})
        for name, (_, cause) in {**broken, "bare": ("", "tool.toml")}.items():
            assert cause in server.log
            with pytest.raises(FailedPreconditionError, match=cause):
                client.call(name)


def test_tools_survive_a_kill(tmp_path):
    flags = (f"--database=sqlite:///{tmp_path}/new/registry.db", "--prewarm=false")
    with Server(*flags) as server:
        for name in ("kept", "deleted"):
            server.client.register_tool(
                name, "python", ECHO, input_schema=SCHEMA, files={"d": b"\xff"}
            )
        server.client.delete_tool("deleted")
        before = server.client.get_tool("kept")
        server.process.kill()
    with Server(*flags) as server:
        assert [tool.name for tool in server.client.list_tools()] == ["kept"]
        assert server.client.get_tool("kept") == before
        assert server.client.call("kept", {"n": 1}).value == {"n": 1}


def stored_sample(tmp_path, *changes):
    path = tmp_path / "registry.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(Path(__file__).with_name("registry_format_1.sql").read_text())
        database.executescript(";".join(changes))
    return path


def test_format_1_opens_and_a_damaged_row_is_left_in_place(tmp_path):
    path = stored_sample(tmp_path, "INSERT INTO tools VALUES ('default', 'damaged', X'FFFF')")
    with Server(f"--database={path}", "--prewarm=false") as server:
        assert server.client.call("greet", {"name": "Ada"}).value == "Hello, Ada"
        assert server.client.get_tool("greet").limits == Limits(timeout=5)
        with pytest.raises(FailedPreconditionError, match="broken"):
            server.client.call("damaged")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT count(*) FROM tools").fetchone() == (2,)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE toolcell_format SET version = 99", "has format 99"),
        ("DROP TABLE toolcell_format", "other program's database"),
        (None, "not a database"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_and_unchanged(tmp_path, change, cause):
    path = stored_sample(tmp_path, change) if change else Path(shutil.copy(__file__, tmp_path))
    before = path.read_bytes()
    outcome = run_command("serve", f"--database={path}", "--listen=127.0.0.1:0")
    assert outcome.returncode == 2 and cause in outcome.stderr
    assert path.read_bytes() == before


@pytest.mark.full
def test_a_costly_check_does_not_hold_up_the_server(client):
    operation = {"type": "object", "properties": {"args": {"items": {"$ref": "#"}}}}
    branches = [operation | {"required": [name]} for name in ("add", "mul", "neg")]
    client.register_tool(
        "tree", "python", ECHO, input_schema={"anyOf": [{"type": "integer"}, *branches]}
    )
    client.register_tool("words", "python", ECHO, input_schema='{"items": {"type": "string"}}')
    good, bad = 1, "leaf"
    for _ in range(30):
        good, bad = ({"add": 1, "args": [each]} for each in (good, bad))
    assert client.call("tree", good).value == good
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(client.call, "tree", bad)
        assert client.call("words", ["a"]).ok and not slow.done()
        assert slow.result().status == "invalid_input"
    wide, long = {"allOf": [{"items": {"minimum": -n}} for n in range(9000)]}, [1] * 2_000_000
    client.register_tool("wide", "python", ECHO, input_schema=wide)
    with pytest.raises(ResourceExhaustedError, match="could not finish checking"):
        client.call("wide", long)
    results = client.call_batch("wide", [long, [1]])
    assert [result.status for result in results] == ["cancelled", "ok"]
    assert "/0: 1 is not of type" in client.call("words", [1] * 1_000_000).error.message
