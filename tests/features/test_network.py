import asyncio
import ipaddress
import socket
from urllib.parse import quote

import pytest
from servers import CELL

from executor_server.config.hosts import HostRule, as_address
from executor_server.egress.policy import AllowList, PackagePolicy
from executor_server.egress.proxy import Proxy, _Refusal
from toolcell import InvalidArgumentError, PermissionDeniedError

CELL_AND_BODY = f"""
import os, urllib.request
def main(url):
    return [{CELL}, len(urllib.request.urlopen(url).read())]
"""


def rules(*texts):
    return [HostRule.parse(text, "network") for text in texts]


def test_an_ordinary_client_reaches_only_what_is_listed(generous, language, site, forbidden_site):
    name, programs = language
    fetch = lambda url, **grants: generous.execute(name, programs["fetches"], url, **grants)
    assert fetch(page := f"{site.url}/?size=3", network=[site.host]).value == "xxx"
    assert fetch(f"{site.url}/?to={quote(page)}", network=[site.host]).value == "xxx"
    assert fetch(site.url).status == "error"
    for url in (forbidden_site.url, f"{site.url}/?to={quote(forbidden_site.url)}/"):
        denied = fetch(url, network=[site.host])
        assert f'Add "{forbidden_site.host}" to `network`' in denied.error.message
    assert forbidden_site.paths == []


def test_a_name_does_not_open_the_private_address_behind_it(generous, site):
    name = f"localhost:{site.server_port}"
    fetch = lambda *hosts: generous.execute("py", CELL_AND_BODY, f"http://{name}", network=hosts)
    assert "not a public address" in fetch(name).error.message
    assert fetch(name, site.host).ok


def test_there_is_no_way_round_the_proxy(generous, site, forbidden_site):
    source = "import socket\ndef main(port): socket.create_connection(('127.0.0.1', port))"
    result = generous.execute("python", source, forbidden_site.server_port, network=[site.host])
    assert result.error.type == "ConnectionRefusedError"


def test_a_tool_with_no_network_is_told_how_to_get_it(generous):
    source = "import socket\ndef main(x): socket.getaddrinfo('api.example.com', 80)"
    assert "List its hosts in `network`" in generous.execute("python", source).error.message


def test_a_cell_outlives_its_connections(generous, site):
    fetch = lambda path: generous.execute("py", CELL_AND_BODY, site.url + path, network=site.host)
    results = [fetch(path).value for path in ["/?size=5", f"/?size={5 << 20}"] * 6]
    assert [size for _, size in results] == [5, 5 << 20] * 6
    assert len({cell for cell, _ in results}) <= 4


def test_a_caller_needs_the_operators_leave(client):
    with pytest.raises(PermissionDeniedError, match=r'"api.example.com".*allow_network'):
        client.execute("lua", "", network=["api.example.com"])
    with pytest.raises(PermissionDeniedError, match="allow_network"):
        client.register_tool("t", "lua", "x = 1", network=["api.example.com"])
    with pytest.raises(InvalidArgumentError, match="no scheme or path"):
        client.run("lua", "", network=["https://api.example.com/v1"])


@pytest.mark.parametrize(
    ("host", "port", "allowed"),
    [
        ("api.example.com", 443, True),
        ("api.example.com", 80, True),
        ("api.example.com", 8443, False),
        ("x.api.example.com", 443, False),
        ("api.example.com.example.net", 443, False),
        ("a.b.example.org", 8443, True),
        ("example.org", 8443, False),
        ("badexample.org", 8443, False),
        ("a.example.org", 443, False),
        ("10.0.0.7", 5000, True),
        ("10.0.0.7", 80, False),
        ("anything.example", 81, True),
        ("10.0.0.7", 81, False),
    ],
)
def test_which_hosts_a_list_allows(host, port, allowed):
    policy = AllowList(rules("API.example.com.", "*.example.org:8443", "10.0.0.7:5000", "*:81"))
    assert (policy.refuse_host(host, port) is None) == allowed


@pytest.mark.parametrize(
    "address",
    "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200 "  # noqa: SIM905
    "192.0.0.192 168.63.129.16 224.0.0.1 255.255.255.255 ::1 :: fe80::1 fd00:ec2::254 ff02::1 "
    "fec0::1 64:ff9b::a00:1 2002:7f00:1:: ::10.0.0.1".split(),
)
def test_an_address_that_is_not_public_must_be_listed(address):
    literal = f"[{address}]" if ":" in address else address
    refusal = lambda *hosts: AllowList(rules(*hosts)).refuse_address(
        "a.example", 443, ipaddress.ip_address(address)
    )
    assert "not a public address" in refusal("a.example", "*")
    assert refusal("a.example", f"{literal}:444")
    assert refusal("a.example", literal) is None


@pytest.mark.parametrize("address", ["93.184.215.14", "2606:2800:21f::1", "64:ff9b::5db8:d70e"])
def test_a_public_address_needs_no_entry(address):
    assert AllowList([]).refuse_address("a.example", 443, ipaddress.ip_address(address)) is None


@pytest.mark.parametrize(
    ("asked", "allowed", "within"),
    [
        ("a.example.org", "*.example.org", True),
        ("*.a.example.org", "*.example.org", True),
        ("*.example.org", "a.example.org", False),
        ("*.org", "*.example.org", False),
        ("*", "*.example.org", False),
        ("a.example.org", "a.example.org:443", False),
        ("a.example.org:443", "a.example.org", True),
        ("*.example.org", "*", True),
        ("127.0.0.1", "*", False),
    ],
)
def test_what_the_operators_list_covers(asked, allowed, within):
    assert rules(asked)[0].is_within(rules(allowed)) == within


@pytest.mark.parametrize("text", ["*.", "*.:443", "*example.org", "a.*.org", "a:0", "a:65536"])
def test_what_is_no_host(text):
    with pytest.raises(InvalidArgumentError, match="is not a host"):
        rules(text)


def test_a_wildcard_matches_no_address():
    assert AllowList(rules("*.215.14")).refuse_host("93.184.215.14", 443)


def test_a_mapped_address_is_the_ipv4_address_in_it():
    assert as_address("[::ffff:10.0.0.7]") == ipaddress.IPv4Address("10.0.0.7")


@pytest.mark.parametrize(
    ("host", "port", "any_https", "allowed"),
    [
        ("index.example", 8080, False, True),
        ("files.example", 443, False, False),
        ("files.example", 443, True, True),
        ("files.example", 80, True, False),
        ("10.0.0.7", 443, True, False),
    ],
)
def test_which_hosts_a_fetch_of_packages_may_ask(host, port, any_https, allowed):
    policy = PackagePolicy(rules("index.example:8080"), any_https)
    assert (policy.refuse_host(host, port) is None) == allowed


@pytest.mark.parametrize("address", ["127.0.0.1", "::1", "169.254.0.1", "0.0.0.0"])
def test_a_fetch_of_packages_gets_the_machines_own_addresses_only_by_a_listed_name(address):
    policy = PackagePolicy(rules("index.example"), any_https=True)
    assert policy.refuse_address("files.example", 443, as_address(address))
    assert policy.refuse_address("index.example", 443, as_address(address)) is None
    assert policy.refuse_address("files.example", 443, as_address("10.0.0.7")) is None


def test_the_proxy_connects_to_the_address_that_it_checked(site, monkeypatch):
    """A name whose answer changes gets one look-up for each connection, and a check of each."""
    answers, port = ["127.0.0.1", "127.0.0.2"], site.server_port

    async def look_up(host, *_, **__):
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (answers.pop(0), port))]

    async def connect_twice():
        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", look_up)
        proxy = Proxy(AllowList(rules(f"moving.test:{port}", site.host)))
        with await proxy._connect("moving.test", port) as upstream:
            assert upstream.getpeername()[0] == "127.0.0.1"
        with pytest.raises(_Refusal, match=r"127\.0\.0\.2"):
            await proxy._connect("moving.test", port)

    asyncio.run(connect_twice())


@pytest.mark.full
def test_requests_that_time_out_do_not_use_up_the_network(generous, site):
    source = """
import urllib.request
def main(url):
    for _ in range(40):
        try:
            urllib.request.urlopen(url + "/?hang=1", timeout=0.05)
        except OSError:
            pass
    return urllib.request.urlopen(url).status
"""
    assert generous.execute("python", source, site.url, network=[site.host]).value == 200
