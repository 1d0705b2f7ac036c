"""Keeps web pages from driving the server, whether across sites or by DNS rebinding."""

import ipaddress
import re
from fnmatch import fnmatchcase

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcell import PermissionDeniedError

from ...config.settings import Settings
from .errors import error_response

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::[0-9]{1,5})?")


class HostGuard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._origins = app, settings.http_origins
        self._names = ["localhost", *settings.http_hosts]
        if (address := settings.http) and not address.startswith("unix:"):
            self._names.append(address.rpartition(":")[0].lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        problem = self._problem(Headers(scope=scope))
        app = error_response(PermissionDeniedError(problem)) if problem else self._app
        await app(scope, receive, send)

    def _problem(self, headers: Headers) -> str | None:
        # A browser always names a host. A balancer's health check may not.
        host = headers.get("host", "").lower()
        if host and not self._is_ours(host):
            return (
                f'this server does not answer to the name "{host[:200]}". Use its IP address, or '
                "have the operator add the name to http_hosts."
            )
        for origin in headers.getlist("origin"):
            if origin.lower() not in (*self._origins, f"http://{host}", f"https://{host}"):
                return (
                    f'this server does not answer pages from "{origin[:200]}". The operator can '
                    "add that to http_origins."
                )
        return None

    def _is_ours(self, host: str) -> bool:
        """Rebinding needs a name, so any IP address will do: a pod's, or a balancer's."""
        if not (parts := _HOST.fullmatch(host)):
            return False
        name = parts[1] or parts[2]
        try:
            ipaddress.ip_address(name)
        except ValueError:
            return any(fnmatchcase(name, pattern) for pattern in self._names)
        return True
