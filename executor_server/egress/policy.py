"""Which hosts, and which of their addresses, a cell may connect to."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from ..config.hosts import Address, HostRule, as_address, format_host, is_public


class Policy(Protocol):
    def refuse_host(self, host: str, port: int) -> str | None:
        """The reason to refuse this host, or None. It is checked before the DNS look-up."""

    def refuse_address(self, host: str, port: int, address: Address) -> str | None:
        """The reason to refuse an address that the host resolved to, or None."""


class AllowList:
    """A tool's `network`. An address that is not public must itself be on the list."""

    def __init__(self, rules: Sequence[HostRule]) -> None:
        self._rules = rules

    def refuse_host(self, host: str, port: int) -> str | None:
        if any(rule.allows(host, port) for rule in self._rules):
            return None
        return f'{host}:{port} is not allowed. Add "{format_host(host, port)}" to `network`.'

    def refuse_address(self, host: str, port: int, address: Address) -> str | None:
        if is_public(address) or not self.refuse_host(str(address), port):
            return None
        return (
            f"{host} is at {address}, which is not a public address. "
            f'Add "{format_host(address, port)}" to `network`.'
        )


class PackagePolicy:
    """For a package manager's fetch. With an index set, only the hosts that the operator named."""

    def __init__(self, listed: Iterable[HostRule], any_https: bool) -> None:
        self._listed, self._any_https = tuple(listed), any_https

    def refuse_host(self, host: str, port: int) -> str | None:
        if self._is_listed(host, port) or (
            self._any_https and port == 443 and not as_address(host)
        ):
            return None
        return f'{host}:{port} is not allowed. Add "{format_host(host, port)}" to package_hosts.'

    def refuse_address(self, host: str, port: int, address: Address) -> str | None:
        # A private address is fine: that is where a company's mirror is.
        own = address.is_loopback or address.is_link_local or address.is_unspecified
        if own and not self._is_listed(host, port):
            return f'{host} is at {address}. Add "{format_host(host, port)}" to package_hosts.'
        return None

    def _is_listed(self, host: str, port: int) -> bool:
        return any(rule.allows(host, port) for rule in self._listed)
