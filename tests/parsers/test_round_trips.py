"""JSON text through a tool that returns its input, in every language, over a real server."""

import json
import math
import shutil
import tomllib

import grpc
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from parsers.fuzzing import NEARLY_JSON, examples, spelled, strict_loads, values
from servers import ROOT, Server, cannot_run

from executor_server.cellkit import wire
from executor_server.model.languages import load_languages
from toolcell.v1 import toolcell_pb2 as pb

EXAMPLES = ROOT / "examples/runtimes"
RUNTIMES = [*load_languages(), load_languages(EXAMPLES / "perl").find("perl")]
SIGNED = range(-(2**63), 2**63)
INTEGERS = {"lua": SIGNED, "php": SIGNED, "perl": range(-(2**63), 2**64)}
ONE_NUMBER_TYPE = ("javascript", "typescript", "perl")


@pytest.fixture(scope="module")
def execute():
    with (
        Server("--prewarm=false", f"--runtimes={EXAMPLES / 'perl'}") as server,
        grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel,
    ):
        service = pb.DESCRIPTOR.services_by_name.values()[0].full_name
        call = channel.unary_unary(
            f"/{service}/Execute", pb.ExecuteRequest.SerializeToString, pb.Result.FromString
        )
        yield lambda language, source, text: call(
            pb.ExecuteRequest(language=language, source=source, input_json=text)
        )


@pytest.fixture(scope="module", params=RUNTIMES, ids=lambda runtime: runtime.name)
def echo(request, execute):
    runtime = request.param
    if runtime.name == "perl" and not shutil.which("perl"):
        cannot_run("perl is not installed")
    source = tomllib.loads((runtime.folder / "checks.toml").read_text())["programs"]["echo"]
    send = lambda text: execute(runtime.name, source, text)
    send.language = runtime.name
    return send


def leaves(value):
    if not isinstance(value, list | dict):
        return [value]
    items = value.values() if isinstance(value, dict) else value
    return [leaf for item in items for leaf in leaves(item)]


def is_same(sent, got, language):
    if isinstance(sent, list):
        pairs = isinstance(got, list) and len(got) == len(sent) and zip(sent, got, strict=True)
        return pairs and all(is_same(*pair, language) for pair in pairs)
    if isinstance(sent, dict):
        same_keys = isinstance(got, dict) and got.keys() == sent.keys()
        return same_keys and all(is_same(sent[key], got[key], language) for key in sent)
    if isinstance(sent, float) and math.isinf(sent):
        return got is None or got == sent
    if isinstance(sent, float) and language in ONE_NUMBER_TYPE:
        return type(got) in (int, float) and float(got) == sent
    return repr(got) == repr(sent)


def check_round_trip(echo, text):
    sent, result = json.loads(text), echo(text)
    held = INTEGERS.get(echo.language)
    if held and any(type(leaf) is int and leaf not in held for leaf in leaves(sent)):
        assert result.status == pb.STATUS_INVALID_INPUT and "64" in result.error.message, result
    else:
        assert result.status == pb.STATUS_OK, result
        assert is_same(sent, strict_loads(result.value_json), echo.language), result.value_json


@examples(40)
@given(text=spelled(values(st.integers(-(2**63), 2**63 - 1))) | spelled(values()))
@pytest.mark.full
def test_a_value_comes_back(echo, text):
    check_round_trip(echo, text)


@pytest.mark.parametrize(
    "text",
    [
        "[-0.0, -0e0, 0.0, 1E2, 1e+2, 1.0e-2, 0.1e1, 1e-999, 9007199254740993.0]",
        '[-0, {"a": -0}]',
        "[1e999, -1e999]",
        "[0.1234567890123456789012345678901234567890, 12345678901234567890123.5]",
        '["\\ud83d\\ude00", "\\uD83D\\uDE00", "\\\\ud83d", "\\u0000", "\\/\\b\\f", "\\uffff"]',
        '{"\\u0000a": {}, "b": {"0": 1}, "\\u0000": []}',
        '{"\\u0030": 1}',
        r'{"\u0000": {}, "\\": "\":", "a\"": ["\\\"", "b"] , "c" : ":"}',
        '{"a": 1, "a": 2}',
        '{"constructor": null, "toJSON": 1, "__proto__": [], "rawJSON": "1", "then": 1}',
        '{"a=b": "c", "PATH": "", "a b": "\\u0000", "": ""}',
        ' \r\n\t[ [ ] , { } , { "" : [ ] } ] \n',
        "[-9223372036854775808, 9223372036854775807]",
        "[-9223372036854775809]",
        "[9223372036854775808]",
        "[18446744073709551616]",
        pytest.param('{"a":' * 199 + "{}" + "}" * 199, id="deep objects"),
        pytest.param('{"0":[' * 100 + "1" * 19 + "]}" * 100, id="deep and mixed"),
    ],
)
def test_a_value_that_is_easy_to_get_wrong(echo, text):
    if echo.language == "shell" and text == '{"a": 1, "a": 2}':  # It prints both.
        assert '"a"' in echo(text).error.message.replace("'", '"')
    else:
        check_round_trip(echo, text)


def test_an_input_that_ends_near_the_edge_of_a_frame(echo):
    """The request's header is some hundreds of bytes, and comes in the same frame."""
    for size in (*range(wire.MAX_PAYLOAD - 400, wire.MAX_PAYLOAD + 2, 67), 1 << 16):
        text = '\n"' + "é" * (size // 2) + '"\n'
        assert json.loads(echo(text).value_json) == json.loads(text)


LONG = {
    "escapes": '"' + '\\n\\\\\\"' * 50_000 + '"',
    "pairs": '"' + "\\ud83d\\ude00" * 50_000 + '"',
    "empty objects": "[" + "{}," * 50_000 + "{}]",
    "keys": json.dumps({str(n): n for n in range(50_000)}),
    "spaces": "[{" + " " * 500_000 + '"a":1}, "' + "{ " * 100_000 + '"]',
    "digits in text": '"' + ("1" * 15 + " ") * 50_000 + "1" * 200_000 + '"',
    "fraction": "0." + "3" * 300_000,
}


@pytest.mark.parametrize("kind", LONG)
@pytest.mark.full
def test_a_long_run_of_one_thing_fits_the_default_limits(echo, kind):
    check_round_trip(echo, LONG[kind])


def test_an_integer_of_many_digits_comes_back_or_is_refused(echo):
    result = echo("7" * 20_000)
    if echo.language in INTEGERS:
        assert result.status == pb.STATUS_INVALID_INPUT and len(result.error.message) < 300
    else:
        assert result.value_json == "7" * 20_000, result.error


@pytest.mark.parametrize(
    "text", ['"\\ud83d"', '"\\ude00"', '{"\\ud83da": 1}', "NaN", "[" * 201 + "]" * 201, "\ufeff1"]
)
def test_what_some_language_could_not_read_reaches_none(execute, text):
    with pytest.raises(grpc.RpcError) as refusal:
        execute("lua", "function main() end", text)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert refusal.value.details().startswith("the input is")


@examples(60)
@given(texts=st.lists(NEARLY_JSON, min_size=1, max_size=5))
@example(texts=["1.e1", "1.5.2", "1e5.5", "-", "[1 2]", "\x0c1", "[\0]", '"\\ud83d\\u0041"'])
def test_luas_reader_agrees_with_pythons_on_text_that_no_server_checked(execute, texts):
    source = """function main(texts)
  for index, text in ipairs(texts) do texts[index] = { pcall(json.decode, text) } end
  return texts
end"""
    answers = json.loads(execute("lua", source, json.dumps(texts)).value_json)
    for text, (ok, got) in zip(texts, answers, strict=True):
        try:
            # Lua has U+FFFD for half of a pair.
            halves = json.dumps(strict_loads(text), ensure_ascii=False)
            sent = json.loads(halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
        except ValueError:
            assert not ok and ("invalid JSON" in got or "64 bits" in got), text
        else:
            assert is_same(sent, got, "lua") if ok else "64 bits" in got, text


@pytest.mark.parametrize(
    "attempt",
    [
        'json.decode(("["):rep(1000000))',
        "json.decode(('{\"a\":'):rep(1000000))",
        "local t = {} for _ = 1, 300000 do t = { t } end json.encode(t)",
    ],
)
def test_lua_says_when_json_is_too_deep(execute, attempt):
    source = f"function main() return select(2, pcall(function() {attempt} end)) end"
    result = execute("lua", source, "")
    assert "nested over 1000 deep" in result.value_json and len(result.value_json) < 200, result


DEEP_RESULTS = {
    "python": "def main(n):\n    v = []\n    for _ in range(n): v = [v]\n    return v",
    "javascript": "function main(n) { let v = []; while (n--) v = [v]; return v; }",
    "lua": "function main(n) local v = {} for _ = 1, n do v = { v } end return v end",
    "php": "<?php function main($n) { $v = []; while ($n--) $v = [$v]; return $v; }",
    "ruby": "def main(n) = n.times.reduce([]) { |v, _| [v] }",
    "perl": "sub main { my $v = []; $v = [$v] for 1 .. $_[0]; $v }",
}


@pytest.mark.parametrize("language", DEEP_RESULTS)
def test_a_result_that_is_too_deep_says_so(execute, language):
    assert execute(language, DEEP_RESULTS[language], "199").value_json == "[" * 200 + "]" * 200
    for depth in ("200", "2000", "20000"):
        result = execute(language, DEEP_RESULTS[language], depth)
        assert result.status == pb.STATUS_ERROR and "nested" in result.error.message, depth
