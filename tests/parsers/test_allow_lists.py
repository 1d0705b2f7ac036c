import ipaddress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.fuzzing import examples, in_linear_time, soup

from executor_server.config.hosts import HostRule, as_address, format_host, is_public
from executor_server.egress.policy import AllowList
from toolcell import InvalidArgumentError

NAMES = st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=3).map(".".join)
HOSTS = NAMES | st.sampled_from(["10.0.0.7", "93.184.215.14", "::1", "2606:2800:21f::1"])
PORTS = st.sampled_from([80, 443, 81])
PATTERNS = HOSTS | NAMES.map("*.{}".format) | st.just("*")
RULES = st.builds(HostRule, PATTERNS, st.none() | PORTS)


@examples(400)
@given(soup(*"aA1.*:[]/@%-_ \n\0é\u212a", "::", "::ffff:", "10.0.0.7", "443", "65536", max_size=6))
def test_an_entry_is_refused_or_means_what_it_says(text):
    try:
        rule = HostRule.parse(text, "network")
    except InvalidArgumentError as error:
        assert str(error).startswith("network: ")
        return
    assert (rule.host == "*") == (text.strip().partition(":")[0] == "*")
    host = f"[{rule.host}]" if ":" in rule.host else rule.host
    assert HostRule.parse(host + (f":{rule.port}" if rule.port else ""), "network") == rule


@examples(300)
@given(st.lists(RULES, max_size=3), RULES, st.lists(st.tuples(HOSTS, PORTS), min_size=10))
@pytest.mark.full
def test_a_rule_within_a_list_allows_nothing_that_the_list_does_not(rules, asked, targets):
    assert asked.is_within([*rules, asked])
    for target in targets if asked.is_within(rules) else ():
        assert not asked.allows(*target) or AllowList(rules).refuse_host(*target) is None


@examples(100)
@given(HOSTS, PORTS)
def test_the_entry_that_a_refusal_suggests_lifts_it(host, port):
    assert f'"{format_host(host, port)}"' in AllowList([]).refuse_host(host, port)
    assert HostRule.parse(format_host(host, port), "network").allows(host, port)


@examples(300)
@given(st.ip_addresses(v=4))
def test_an_ipv4_address_is_as_public_in_any_wrapping(address):
    six_to_four = ipaddress.IPv6Address(0x2002 << 112 | int(address) << 80)
    for text in (f"::ffff:{address}", f"64:ff9b::{address}", f"::{address}", str(six_to_four)):
        assert is_public(as_address(text)) == is_public(address), text


@pytest.mark.parametrize("unit", ["a", "a.", "[", " a"])
def test_a_long_entry_gets_a_short_error(unit):
    with in_linear_time(), pytest.raises(InvalidArgumentError) as error:
        HostRule.parse(unit * 1_000_000, "network")
    assert len(str(error.value)) < 300
