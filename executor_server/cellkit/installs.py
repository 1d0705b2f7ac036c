"""Asks the server to add packages to this session, for commands such as `pip` and `npm`."""

import json
import os
import socket

from .wire import SESSION_PORT

NO_SESSION = (
    "packages can be installed only in a session. List them in the call's `dependencies` instead."
)


class InstallError(Exception):
    def __init__(self, message: str, is_forbidden: bool = False) -> None:
        super().__init__(message)
        self.is_forbidden = is_forbidden
        # With a network grant, the language's real installer may be able to reach an index.
        self.may_bypass = is_forbidden and "https_proxy" in os.environ


def install(dependencies: list[str]) -> dict[str, str]:
    """Returns the version of each package that the session now has."""
    request = json.dumps(dependencies).encode()
    try:
        with socket.create_connection(("127.0.0.1", SESSION_PORT)) as server:
            server.sendall(b"install %d\n%s" % (len(request), request))
            answer = server.makefile("rb")
            kind, length = answer.readline().split()
            body = answer.read(int(length)).decode(errors="replace")
    except ConnectionRefusedError:
        raise InstallError(NO_SESSION, is_forbidden=True) from None
    except (OSError, ValueError):
        raise InstallError("the server gave no answer. Install during a step.") from None
    if kind != b"value":
        raise InstallError(body, is_forbidden=kind == b"permission_denied")
    versions: dict[str, str] = json.loads(body)
    return versions
