"""Where the server may listen."""

import ipaddress
import logging
import os
import re
import socket
import stat

from toolcell import InvalidArgumentError, UnavailableError

from ..config.settings import Settings

log = logging.getLogger("toolcell")

_MAX_SOCKET_PATH = 100
_HOST_AND_PORT = re.compile(r"[!-~]{1,255}:[0-9]{1,5}")


def check_listen_address(address: str, settings: Settings, flag: str = "--listen") -> str:
    """The address in gRPC's format. It must be free, and local unless there is authentication."""
    if address.startswith("unix:") and "\0" not in address:
        return _check_unix(os.path.abspath(address.removeprefix("unix:").removeprefix("//")), flag)
    host, _, port = address.rpartition(":")
    if not (_HOST_AND_PORT.fullmatch(address) and int(port) < 65536):
        raise InvalidArgumentError(
            f'cannot listen on "{address[:300]}". '
            "Give HOST:PORT, such as 127.0.0.1:50051, or unix:PATH."
        )
    host = "127.0.0.1" if host == "localhost" else host.strip("[]")
    if not _is_loopback(host):
        if not (settings.tokens or settings.tls_client_ca):
            raise InvalidArgumentError(
                f'refusing to listen on "{address}": a non-loopback address needs authentication. '
                "Set --tokens or --tls-client-ca, or use 127.0.0.1 or a Unix socket."
            )
        if not settings.tls_cert:
            log.warning("%s has no TLS, so tokens cross the network in the clear", address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, int(port)), family=family).close()
    except OSError as error:
        reason = os.strerror(number).lower() if (number := error.errno or 0) > 0 else "unknown host"
        raise UnavailableError(f"cannot listen on {address}: {reason}. Change {flag}.") from None
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_unix(path: str, flag: str) -> str:
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        raise InvalidArgumentError(f"the socket path {path} is over {_MAX_SOCKET_PATH} bytes long.")
    if not os.access(os.path.dirname(path), os.W_OK):
        raise InvalidArgumentError(f"cannot listen on {path}: its folder is missing or read-only.")
    if os.path.lexists(path):
        # gRPC would silently remove the socket of a running server.
        with socket.socket(socket.AF_UNIX) as probe:
            if not stat.S_ISSOCK(os.lstat(path).st_mode) or probe.connect_ex(path) == 0:
                raise UnavailableError(f"cannot listen on {path}: it is in use. Change {flag}.")
    return f"unix:{path}"
