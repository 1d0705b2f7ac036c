"""Runs uvicorn inside the server's own loop, and under the server's own signal handling."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import Iterator

import uvicorn

from toolcell import UnavailableError

from ...access.certificates import tls_context
from ...config.settings import Settings
from ...service.service import Service
from .app import application, handlers
from .connection import Connection
from .mcp_endpoint import McpEndpoint

# Longer than balancers keep an idle connection, so that none is closed just as it is reused.
_KEEP_ALIVE_SECONDS = 75
_FLUSH_SECONDS = 5
_POLL_SECONDS = 0.1


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


class HttpTransport:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._mcp = McpEndpoint(service, settings)
        config = uvicorn.Config(
            application(handlers(service, settings, self._mcp.handle), settings),
            http=Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            log_level=logging.ERROR,  # Any client could fill the log with its warnings.
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        config.load()
        config.ssl = tls_context(settings)
        self._server = _Server(config)

    async def start(self, address: str) -> str:
        """Listen, and return the address with its real port."""
        try:
            listener = _listen(address)
        except OSError as error:
            raise UnavailableError(
                f"cannot listen on {address}: {error.strerror}. Change --http."
            ) from None
        self._address = address
        self._serving = asyncio.create_task(self._server.serve([listener]))
        if address.startswith("unix:"):
            return address
        return f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and wait for those that are running."""
        self._server.should_exit = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._drained(), grace)
        self._server.force_exit = True
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
        await self._mcp.close()
        await asyncio.wait([self._serving], timeout=_FLUSH_SECONDS)
        if self._address.startswith("unix:"):
            with contextlib.suppress(OSError):
                os.unlink(self._address.removeprefix("unix:"))

    async def _drained(self) -> None:
        """uvicorn would also wait for idle TLS clients to say goodbye, which they may never do."""
        quiet = 0.0
        while quiet < _FLUSH_SECONDS and not self._serving.done():
            self._mcp.end_streams()  # Each time, since a client may have opened another.
            await asyncio.wait([self._serving], timeout=_POLL_SECONDS)
            quiet = 0 if self._server.server_state.tasks else quiet + _POLL_SECONDS


def _listen(address: str) -> socket.socket:
    if not address.startswith("unix:"):
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        everywhere = host == "[::]" and socket.has_dualstack_ipv6()
        return socket.create_server(
            (host.strip("[]"), int(port)), family=family, dualstack_ipv6=everywhere
        )
    path = address.removeprefix("unix:")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)  # `check_listen_address` found that no server has it.
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen()
    return listener
