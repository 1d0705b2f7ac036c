"""Where the server may listen."""

import contextlib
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


def bind_http(address: str, shared: bool = False) -> socket.socket:
    """A socket for a checked address. Several that are `shared` can have the same TCP port."""
    try:
        if not address.startswith("unix:"):
            host, _, port = address.rpartition(":")
            return socket.create_server(
                (host.strip("[]"), int(port)),
                family=socket.AF_INET6 if ":" in host else socket.AF_INET,
                reuse_port=shared,
                dualstack_ipv6=host == "[::]" and socket.has_dualstack_ipv6(),
            )
        path = address.removeprefix("unix:")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)  # `check_listen_address` found that no server has it.
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(path)
        os.chmod(path, 0o600)
    except OSError as error:
        raise UnavailableError(
            f"cannot listen on {address}: {error.strerror}. Change --http."
        ) from None
    return listener


def bound_address(address: str, listener: socket.socket) -> str:
    """The address with its real port, in case that was 0."""
    if address.startswith("unix:"):
        return address
    return f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"


def check_addresses(settings: Settings) -> tuple[str, str | None]:
    """Those of gRPC and of HTTP."""
    address = check_listen_address(settings.listen, settings)
    http = settings.http and check_listen_address(settings.http, settings, "--http")
    if settings.http_apis and not http:
        raise InvalidArgumentError("--http-apis needs an address. Add --http HOST:PORT.")
    if settings.code_mode and not http:
        log.warning("code_mode is unused, since MCP is served only with --http")
    if http == address and not address.endswith(":0"):
        raise InvalidArgumentError(f"--http and --listen are both {address}. Change one.")
    return address, http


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
