"""Entries of a host allow list, and the test of whether an address is public."""

import functools
import ipaddress
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from toolcell import InvalidArgumentError

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
# The host that each address and port inside a cell leads to.
Routes = Mapping[tuple[str, int], str]

_WEB_PORTS = (80, 443)
_STAND_INS = ipaddress.IPv4Network("127.77.0.0/16")
HOST_NAME = r"\*|(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*\.?"
MAX_RULE = 299
_RULE = re.compile(rf"(\[[0-9a-f:.]+\]|{HOST_NAME})(?::([0-9]{{1,5}}))?")
# NAT64 and IPv4-compatible addresses. A gateway would connect to the IPv4 address in the last four
# bytes.
_TRANSLATED = (ipaddress.IPv6Network("64:ff9b::/96"), ipaddress.IPv6Network("::/96"))
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
# Older Pythons wrongly treat part of the first as public. The second is Azure's host agent.
_NOT_PUBLIC = (ipaddress.IPv4Network("192.0.0.0/24"), ipaddress.IPv4Network("168.63.129.16/32"))


def as_address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_public(address: Address) -> bool:
    if isinstance(address, ipaddress.IPv4Address):
        special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
        return address.is_global and not special
    if any(address in network for network in _TRANSLATED):
        return is_public(ipaddress.IPv4Address(address.packed[12:]))
    if address.sixtofour:
        return is_public(address.sixtofour)
    return address.is_global and address in _GLOBAL_UNICAST


def format_host(host: object, port: int) -> str:
    """Format a host and port as an entry of an allow list."""
    name = f"[{host}]" if ":" in str(host) else str(host)
    return name if port in _WEB_PORTS else f"{name}:{port}"


@dataclass(frozen=True)
class HostRule:
    """`example.com`, `*.example.org:8443`, `*` or an address. With no port, 80 and 443."""

    host: str
    port: int | None

    @classmethod
    def parse(cls, text: str, what: str) -> "HostRule":
        match = _RULE.fullmatch(text.strip().lower()) if len(text) <= MAX_RULE else None
        port = int(match[2]) if match and match[2] else None
        bad_address = match and match[1].startswith("[") and not as_address(match[1])
        if not match or bad_address or not (port is None or 0 < port < 65536):
            raise InvalidArgumentError(
                f"{what}: {text[:100]!r} is not a host. Give no scheme or path, as in "
                '"api.example.com" or "*.example.org:8443".'
            )
        host = match[1].removesuffix(".")
        return cls(str(as_address(host) or host), port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    def allows(self, host: str, port: int) -> bool:
        if port not in ((self.port,) if self.port else _WEB_PORTS):
            return False
        if not self.host.startswith("*"):
            return host == self.host
        if address := as_address(host):
            return self.host == "*" and is_public(address)
        return host.endswith(self.host[1:])

    def is_within(self, others: Sequence["HostRule"]) -> bool:
        """Whether `others` allow everything that this rule allows."""
        ports = (self.port,) if self.port else _WEB_PORTS
        return all(any(other.allows(self.host, port) for other in others) for port in ports)


@functools.lru_cache(maxsize=1024)
def tcp_routes(rules: tuple[HostRule, ...]) -> Routes:
    """For the entries with one host and a port. A name gets a loopback address of its own."""
    exact = [(rule.host, rule.port) for rule in rules if rule.port and "*" not in rule.host]
    hosts = dict.fromkeys(host for host, _ in exact)
    free = (str(address) for address in _STAND_INS.hosts() if str(address) not in hosts)
    inside = {"localhost": ["127.0.0.1", "::1"]}
    inside |= {host: [next(free)] for host in hosts if host not in inside and not as_address(host)}
    routes = {(address, port): host for host, port in exact for address in inside.get(host, ())}
    return routes | {(host, port): host for host, port in exact if as_address(host)}


def stand_in_addresses(rules: tuple[HostRule, ...]) -> dict[str, str]:
    """The names to add to a cell's hosts file, and their addresses there."""
    routes = tcp_routes(rules).items()
    return {host: at for (at, _), host in routes if host != "localhost" and not as_address(host)}


def hosts_file(rules: tuple[HostRule, ...]) -> str:
    lines = [f"{address} {name}\n" for name, address in stand_in_addresses(rules).items()]
    return "".join([*lines, "127.0.0.1 localhost cell\n::1 localhost\n"])
