"""Checks that an MCP command may be started, or that an MCP URL may be reached."""

import re
import socket
import sys
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from .._shared.errors import InvalidArgumentError, PermissionDeniedError

COMMANDS = ("npx", "node", "python", "python3", "uvx", "docker", "php")

# Clouds' metadata services, other than those at a link-local address.
_METADATA = tuple(map(ip_address, ("100.100.100.200", "168.63.129.16", "fd00:ec2::254")))
_NAT64 = ip_network("64:ff9b::/96")
_TRAVERSAL = re.compile(r"(?:^|[/\\=:])\.\.(?:$|[/\\:])")


def check_command(command: str, args: Sequence[str], also: Iterable[str]) -> None:
    allowed = (*COMMANDS, *also)
    if command not in (*allowed, sys.executable):
        if command.partition(" ")[0] in allowed:
            raise InvalidArgumentError(
                "an MCP command is one program, and no shell reads it. Put the rest in `args`."
            )
        raise PermissionDeniedError(
            f'"{command.partition(" ")[0]}" is not an allowed MCP command. Use one of '
            f"{', '.join(allowed)}, or add it to `allow_commands`."
        )
    for number, argument in enumerate(args, 1):
        if not isinstance(argument, str) or "\0" in argument:
            raise InvalidArgumentError(f"argument {number} of an MCP command must be text.")
        if _TRAVERSAL.search(argument):
            raise PermissionDeniedError(
                f'argument {number} of the MCP command has ".." in a path. Write the path in full.'
            )


def _literal(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        try:  # A resolver also takes an address in octal, in hex, or as one number.
            return IPv4Address(socket.inet_aton(host))
        except (OSError, ValueError):
            return None
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_local(host: str) -> bool:
    address = _literal(host)
    return address.is_loopback if address else host == "localhost"


def check_url(url: str, allow_private: bool, resolved: Iterable[str] = ()) -> None:
    """`resolved` holds the addresses of its host, once they are known."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        valid = parts.scheme in ("http", "https") and host.encode("idna") and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not url.isprintable() or re.search(r"[ \\]", url):
        raise InvalidArgumentError("an MCP server's URL must look like https://host/path.")
    if "@" in parts.netloc:
        raise InvalidArgumentError(f"the URL of {host} holds a user or password. Use `token`.")
    if is_local(host):
        return
    addresses = [address for each in (host, *resolved) if (address := _literal(each))]
    for address in addresses:
        special = address.is_link_local or address.is_multicast or address.is_unspecified
        if special or address in _METADATA:
            raise PermissionDeniedError(
                f"{host} is at {address}, a link-local, metadata or other special address. "
                "Give the MCP server's own."
            )
        if not address.is_global and not allow_private:
            raise PermissionDeniedError(
                f"{host} is at {address}, on a private network. "
                "If the MCP server is there, set `allow_private`."
            )
    if parts.scheme == "http" and (not allow_private or any(a.is_global for a in addresses)):
        raise PermissionDeniedError(
            f"http://{host} is not encrypted. Use https, or on a private network set "
            "`allow_private`."
        )
