"""Bad requests get an error that names the cause, and the server keeps serving."""

import json

import pytest

from toolcell import (
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
)
from toolcell._shared.rpc import Rpc
from toolcell.v1 import toolcell_pb2 as pb

ECHO = "def main(x): return x"
MIB = 1 << 20


@pytest.fixture(autouse=True)
def keeps_serving(client):
    yield
    assert client.execute("python", ECHO, 1).value == 1


def send(client, **fields):
    request = pb.ExecuteRequest(language="python", source=ECHO, **fields)
    return client._send(Rpc("Execute", request, lambda reply: reply))


@pytest.mark.parametrize("text", ["{", "NaN", "{'a': 1}", "[1,]", "1 2", '"\\ud800"', " "])
def test_invalid_json(client, text):
    with pytest.raises(InvalidArgumentError, match="the input is not valid JSON"):
        send(client, input_json=text)


@pytest.mark.parametrize("input", [float("nan"), object(), "\ud800"])
def test_input_with_no_json_form(client, input):
    with pytest.raises(InvalidArgumentError):
        client.execute("python", ECHO, input)


def test_unknown_language(client):
    with pytest.raises(NotFoundError, match=r'no runtime for "rb3"\. Did you mean "ruby"'):
        client.execute("rb3", "1")


@pytest.mark.parametrize("name", ["Python", "PY", ".py", "python3", "text/x-python; charset=utf-8"])
def test_a_language_goes_by_many_names(client, name):
    assert client.execute(name, ECHO, 1).value == 1


def test_unknown_tool(client):
    with pytest.raises(NotFoundError, match='Did you mean "calculate"'):
        client.call("calculat")
    with pytest.raises(NotFoundError):
        client.call("é" * MIB)


def test_input_size(client):
    assert client.execute("python", "def main(x): return len(x)", "x" * (16 * MIB - 2)).ok
    with pytest.raises(InvalidArgumentError, match=r"input .* 16 MiB.*max_input"):
        client.execute("python", ECHO, "x" * (16 * MIB - 1))
    with pytest.raises(InvalidArgumentError, match=r"stdin .* 16 MiB"):
        client.run("shell", "true", stdin=bytes(16 * MIB + 1))


def test_source_size(client):
    assert client.execute("python", f"{ECHO} #".ljust(MIB)).ok
    with pytest.raises(InvalidArgumentError, match=r"source .* 1 MiB"):
        client.execute("python", f"{ECHO} #".ljust(MIB + 1))


@pytest.mark.full
def test_files_size(client):
    assert client.execute("python", ECHO, files={"a": bytes(64 * MIB)}).ok
    with pytest.raises(InvalidArgumentError, match=r"files .* 64 MiB"):
        client.execute("python", ECHO, files={"a": bytes(64 * MIB), "b": b"x"})
    with pytest.raises(InvalidArgumentError, match="limits for input, source and files"):
        client.execute("python", ECHO, files={"a": bytes(170 * MIB)})
    with pytest.raises(InvalidArgumentError, match="scratch"):
        client.execute("python", ECHO, files={"a": bytes(2 * MIB)}, limits=Limits(scratch=MIB))


@pytest.mark.parametrize("depth", [201, 100_000])
def test_nesting(client, depth):
    with pytest.raises(InvalidArgumentError, match="nested deeper than the limit of 200"):
        send(client, input_json="[" * depth + "]" * depth)


def test_a_result_nested_too_deeply(client):
    result = client.execute("python", "def main(x): return [x]", json.loads("[" * 200 + "]" * 200))
    assert result.status == "error" and "nested" in result.error.message


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", "", "a//b", "a\0", "x" * 256, "."])
def test_file_names(client, name):
    with pytest.raises(InvalidArgumentError, match="file name"):
        client.execute("python", ECHO, files={name: b""})


def test_a_name_that_is_both_file_and_folder(client):
    with pytest.raises(InvalidArgumentError, match="both a file and a folder"):
        client.execute("python", ECHO, files={"a": b"", "a/b": b""})


def test_limits_stop_at_the_ceiling(client):
    assert client.execute("python", ECHO, limits=Limits(timeout=300, memory="4GiB")).ok
    with pytest.raises(InvalidArgumentError, match="ceiling of 300 s"):
        client.execute("python", ECHO, limits=Limits(timeout=301))
    with pytest.raises(InvalidArgumentError, match="ceiling of 4 GiB"):
        client.execute("python", ECHO, limits=Limits(memory="4097MiB"))
    with pytest.raises(InvalidArgumentError, match="bare number is bytes"):
        client.execute("python", ECHO, limits=Limits(memory=128))


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf")])
def test_senseless_limits_over_the_wire(client, timeout):
    with pytest.raises(InvalidArgumentError, match="timeout"):
        send(client, limits=pb.Limits(timeout=timeout))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_schema": {"type": "strng"}}, "input_schema .* not a valid JSON Schema: at /type"),
        ({"output_schema": [1]}, "output_schema .* must be a JSON object"),
        ({"input_schema": {"$ref": "file:///etc/passwd"}}, "remote references are not fetched"),
        ({"input_schema": {"pattern": "(a)\\1"}}, "back-references"),
        ({"input_as": "json"}, "input_as"),
        ({"entry": "a; b"}, "entry"),
        ({"preload": ["-x"]}, "preload"),
        ({"files": {"bad.py": ""}}, "the source's name"),
    ],
)
def test_a_broken_definition_is_not_registered(client, options, cause):
    with pytest.raises(InvalidArgumentError, match=cause):
        client.register_tool("bad", "python", ECHO, **options)
    with pytest.raises(NotFoundError):
        client.get_tool("bad")


def test_a_back_end_needs_the_operators_leave(client):
    with pytest.raises(PermissionDeniedError, match="allow_backend"):
        client.register_tool("bad", "python", ECHO, backend="native")


def test_a_missing_preload(client):
    with pytest.raises(FailedPreconditionError, match="no_such_library"):
        client.execute("python", ECHO, preload=["no_such_library"])
