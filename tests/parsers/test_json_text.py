import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.fuzzing import NEARLY_JSON, examples, in_linear_time, spelled, strict_loads, values

from executor_server.model.json_text import BadJson, check_json, is_json, parse_json
from toolcell import InvalidArgumentError
from toolcell._client.json_text import to_json


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@examples(200)
@given(spelled(values()), st.integers(1, 6))
def test_nesting_is_counted_exactly(text, wraps):
    data = ("[" * wraps + text + "]" * wraps).encode()
    assert is_json(data, depth(json.loads(data)))
    assert not is_json(data, depth(json.loads(data)) - 1)


@examples(400)
@given(NEARLY_JSON)
def test_the_check_agrees_with_pythons_reader(text):
    try:
        # Half of a surrogate pair is refused too, even under a key that comes twice.
        json.dumps(json.loads(text, object_pairs_hook=list), ensure_ascii=False).encode()
        value = strict_loads(text)
    except ValueError:
        with pytest.raises(BadJson, match="is not valid JSON: "):
            check_json(text.encode(), 200)
    else:
        check_json(text.encode(), 200)
        assert repr(parse_json(text.encode())) == repr(value)


@pytest.mark.parametrize("unit", [b"[", b"]", b'"', b'\\"', b'"[', b'{"a":', b"[[[[]]]]", b"-"])
def test_a_flood_of_one_thing_is_refused(unit):
    with in_linear_time():
        assert not is_json(unit * (2_000_000 // len(unit)), 200)


def test_a_number_too_long_for_a_schema_is_refused():
    with in_linear_time(), pytest.raises(BadJson, match="too long"):
        parse_json(b"7" * 4_000_000)


@examples(100)
@given(values())
def test_the_sdk_writes_what_the_server_reads(value):
    data = to_json("the input", value).encode() or b"null"
    check_json(data, 200)
    assert repr(parse_json(data)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [float("nan"), {(1, 2): 1}, object(), b"\xff", [10**5000]],
    ids=["nan", "key", "object", "bytes", "digits"],
)
def test_the_sdk_says_what_it_cannot_send(value):
    with pytest.raises(InvalidArgumentError, match="the input cannot be sent as JSON"):
        to_json("the input", value)
