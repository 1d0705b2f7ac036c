"""Runs uvicorn inside the server's own loop, and under the server's own signal handling."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import socket
import ssl
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from ...access.certificates import tls_context
from ...config.settings import Settings
from ...service.service import Service
from ..addresses import bind_http, bound_address
from .app import application, handlers
from .connection import Connection
from .mcp_endpoint import MCP_SOCKET, McpEndpoint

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
        self._settings = settings
        self._mcp = McpEndpoint(service, settings)
        self._table = handlers(service, settings, self._mcp.handle)
        self._serving: dict[_Server, asyncio.Task[None]] = {}

    async def start(self, address: str) -> str:
        """Listen, and return the address with its real port."""
        settings, group = self._settings, self._settings.worker_group
        self._address = address
        listener = socket.socket(fileno=group.http_socket) if group else bind_http(address)
        self._serve(listener, application(self._table, settings), tls_context(settings))
        if group and not group.index:  # The other workers forward MCP to this one.
            inner = application(self._table, dataclasses.replace(settings, http_origins=()))
            self._serve(bind_http(f"unix:{settings.shared_file(MCP_SOCKET)}"), inner, None)
        return bound_address(address, listener)

    def _serve(self, listener: socket.socket, app: ASGIApp, tls: ssl.SSLContext | None) -> None:
        config = uvicorn.Config(
            app,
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
        config.ssl = tls
        listener.listen()
        server = _Server(config)
        self._serving[server] = asyncio.create_task(server.serve([listener]))

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and wait for those that are running."""
        for server in self._serving:
            server.should_exit = True
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._drained(), grace)
        for server in self._serving:
            server.force_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()
        await self._mcp.close()
        await asyncio.wait(self._serving.values(), timeout=_FLUSH_SECONDS)
        if self._address.startswith("unix:"):
            with contextlib.suppress(OSError):
                os.unlink(self._address.removeprefix("unix:"))

    async def _drained(self) -> None:
        """uvicorn would also wait for idle TLS clients to say goodbye, which they may never do."""
        quiet, pending = 0.0, set(self._serving.values())
        while quiet < _FLUSH_SECONDS and pending:
            self._mcp.end_streams()  # Each time, since a client may have opened another.
            _, pending = await asyncio.wait(pending, timeout=_POLL_SECONDS)
            is_busy = any(server.server_state.tasks for server in self._serving)
            quiet = 0 if is_busy else quiet + _POLL_SECONDS
