"""What to tell the author of a tool that failed because it could not connect."""

import re
from collections.abc import Iterator, Sequence

from ..cellkit import wire
from ..config.hosts import HostRule, as_address, tcp_routes
from .tunnels import Miss

_OWN_ADDRESSES = ("127.0.0.1", "::1", "0.0.0.0", "::")
_NO_NAME = re.compile(
    "name resolution|resolve host|translate host name|service not known|getaddrinfo|lookup address",
    re.IGNORECASE,
)
_NO_CONNECTION = re.compile(
    "connection refused|is unreachable|ECONNREFUSED|ENETUNREACH|(not|n't|failed to) connect\\b|"
    "connect call failed|no route to host|assign requested address",
    re.IGNORECASE,
)


def network_hints(error: str, rules: Sequence[HostRule], misses: Sequence[Miss]) -> list[str]:
    """`misses` are what the cell reported. A cell with no TCP grant reports none."""
    has_no_name, has_no_connection = _NO_NAME.search(error), _NO_CONNECTION.search(error)
    if not rules:
        is_offline = has_no_name or has_no_connection
        return ["This tool has no network. List its hosts in `network`."] if is_offline else []
    misses = [miss for miss in misses if has_no_connection or not _may_be_harmless(miss)]
    hints = list(dict.fromkeys(_explain(tuple(rules), misses)))
    if has_no_name or (has_no_connection and not tcp_routes(tuple(rules))):
        hint = (
            "A cell has no DNS. A client that does not use `http_proxy` reaches only what "
            '`network` lists with one host and a port, as in "db.example.com:5432".'
        )
        wildcards = [rule.host for rule in rules if rule.host.startswith("*")]
        if wildcards:
            hint += f' A wildcard such as "{wildcards[0]}" works only through that proxy.'
        hints.append(hint)
    return hints


def _may_be_harmless(miss: Miss) -> bool:
    """A cell also reports grants that the tool never tried, and connections to its own servers."""
    reason, (address, _) = miss
    return reason == wire.NO_ROUTE or (reason == wire.NOT_GRANTED and address in _OWN_ADDRESSES)


def _explain(rules: tuple[HostRule, ...], misses: Sequence[Miss]) -> Iterator[str]:
    routes = tcp_routes(rules)
    names = {address: host for (address, _), host in routes.items() if host != "localhost"}
    for reason, (address, port) in misses:
        host = names.get(address, address)
        entry = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        # Clients try both of localhost's addresses, so the other one tells the story.
        if address == "::1" and routes.get((address, port)) != address:
            other = ("127.0.0.1", port)
            if other in routes or (reason, other) in misses:
                continue
        if reason == wire.TOO_MANY:
            yield f"A connection was refused: too many were open. A call can have {wire.MAX_TCP}."
        elif reason == wire.NOT_GRANTED and as_address(address):
            yield f'The tool tried {entry}, which is not granted. Add "{entry}" to `network`.'
        elif reason == wire.NO_ROUTE and (address, port) in routes:
            yield (
                f"On this host, only clients that use `http_proxy` can reach {entry}. Under "
                "gVisor, or where `connect` cannot be intercepted, grant and use a name in place "
                "of an address; without gVisor, the port must also be above 1023."
            )
        elif reason == wire.OWN_PORT and (address, port) in routes:
            yield (
                f"In a cell, {entry} is toolcell's own port for nested calls or sessions. "
                "Grant and use another name or address of that host."
            )
