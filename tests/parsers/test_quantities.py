"""Sizes, durations, counts and addresses to listen on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.fuzzing import examples, in_linear_time, soup

from executor_server.config.settings import Settings
from executor_server.model.limits import resolve_limits
from executor_server.transports.addresses import check_listen_address
from toolcell import InvalidArgumentError, Limits
from toolcell._shared.limits import PARSERS, limits_to_proto
from toolcell._shared.units import format_size, parse_count, parse_duration, parse_size
from toolcell.v1 import toolcell_pb2 as pb

WORDS = soup(*"019.-+e_, \n\0kKmMgibsh٣²", "9" * 20, "MiB", "ms", "inf", "nan", max_size=6)
ANYTHING = WORDS | st.integers() | st.floats() | st.booleans() | st.binary() | st.lists(WORDS)
SIZE_UNITS = {"": 1, "B": 1, "kB": 1000, "KiB": 1 << 10, "MB": 10**6, "m": 1 << 20, "Gi": 1 << 30}


@examples(400)
@given(st.sampled_from(list(PARSERS)), ANYTHING)
def test_a_limit_is_refused_by_name_or_is_within_its_ceiling(name, value):
    settings = Settings()
    try:
        limits = resolve_limits(settings, limits_to_proto(Limits(**{name: value})))
    except InvalidArgumentError as error:
        assert name in str(error)
    else:
        assert 0 < getattr(limits, name) <= getattr(settings, f"max_{name}")


@examples(100)
@given(st.floats())
def test_the_server_checks_a_time_that_no_sdk_did(seconds):
    settings = Settings()
    try:
        assert resolve_limits(settings, pb.Limits(timeout=seconds)).timeout == seconds
    except InvalidArgumentError:
        assert not 0 < seconds <= settings.max_timeout
    else:
        assert 0 < seconds <= settings.max_timeout


@examples(200)
@given(st.integers(1000, 10**9), st.sampled_from(list(SIZE_UNITS)), st.sampled_from(["", " "]))
def test_a_size_is_exact_to_the_byte(thousandths, unit, space):
    text = f"{thousandths // 1000}.{thousandths % 1000:03}{space}{unit}"
    assert parse_size("size", text) == thousandths * SIZE_UNITS[unit] // 1000


@examples(100)
@given(st.integers(1, 2**62))
def test_a_whole_number_keeps_every_digit(number):
    assert parse_size("size", str(number)) == parse_count("count", str(number)) == number


@examples(100)
@given(st.integers(1, 2**61))
def test_a_size_that_is_shown_can_be_given_back(size):
    assert parse_size("size", format_size(size)) == pytest.approx(size, rel=0.001)


@pytest.mark.parametrize(("text", "seconds"), [("9ms", 0.009), (".5 MIN", 30), ("1.1h", 3960)])
def test_a_duration_is_the_nearest_float(text, seconds):
    assert parse_duration("time", text) == seconds


@pytest.mark.parametrize("parse", [parse_size, parse_duration, parse_count])
@pytest.mark.parametrize(
    "value",
    ["1" + " " * 60_000 + "!", "9" * 60_000, 10**5000, [10**5000]],
    ids=["spaces", "digits", "integer", "list"],
)
def test_a_long_value_gets_a_short_error(parse, value):
    with in_linear_time(), pytest.raises(InvalidArgumentError, match="limit must be") as error:
        parse("limit", value)
    assert len(str(error.value)) < 250


@pytest.mark.parametrize(
    "address",
    [
        "",
        ":",
        "a",
        ":1",
        "127.0.0.1:",
        "127.0.0.1:-1",
        "127.0.0.1:65536",
        "127.0.0.1:²",
        "unix:a\0/b",
        pytest.param("127.0.0.1:" + "9" * 5000, id="digits"),
        "\0:1",
        "é" * 70 + ":1",
    ],
)
def test_what_is_no_address_to_listen_on(address):
    with pytest.raises(InvalidArgumentError, match="cannot listen on"):
        check_listen_address(address, Settings())
