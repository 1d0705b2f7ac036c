"""The stdio and HTTP transports.

Each records the HTTP status or stderr in `diagnostics`, because the library itself reports only
that the connection closed.
"""

import asyncio
import contextlib
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from .._shared.errors import FailedPreconditionError
from .._shared.mcp_client import EVENT_LIMIT
from ._checks import check_url, is_local

_STDERR_BYTES = 1000


@dataclass
class Diagnostics:
    status: int = 0
    stderr: str = ""


@dataclass(frozen=True)
class StdioTransport:
    program: str
    args: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    cwd: str | os.PathLike[str] | None

    def __str__(self) -> str:
        """Leaves out the arguments, which may hold a secret."""
        return f"stdio, {self.program}"

    @contextlib.asynccontextmanager
    async def open(self, diagnostics: Diagnostics) -> AsyncIterator[Any]:
        from mcp.client.stdio import StdioServerParameters, stdio_client

        # On the app's PATH, so that `env` and `cwd` cannot make the name mean another program.
        if not (program := shutil.which(self.program)):
            raise FailedPreconditionError(
                f'the MCP command "{self.program}" is not installed, or is not on the PATH.'
            )
        parameters = StdioServerParameters(
            command=os.path.abspath(program),
            args=list(self.args),
            env=dict(self.env),
            cwd=os.fspath(self.cwd) if self.cwd else None,
        )
        with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as stderr:
            try:
                yield stdio_client(parameters, stderr)
            finally:
                stderr.seek(max(os.fstat(stderr.fileno()).st_size - _STDERR_BYTES, 0))
                diagnostics.stderr = stderr.read().strip()
                for value in self.env.values():
                    if len(value) >= 8:
                        diagnostics.stderr = diagnostics.stderr.replace(value, "***")


@dataclass(frozen=True)
class HttpTransport:
    url: str = field(repr=False)
    transport: str
    headers: Mapping[str, str] = field(repr=False)
    allow_private: bool

    def __str__(self) -> str:
        """Leaves out the path and query, which may hold a secret."""
        parts = urlsplit(self.url)
        return f"{self.transport}, {parts.scheme}://{parts.netloc}"

    @contextlib.asynccontextmanager
    async def open(self, diagnostics: Diagnostics) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        parts = urlsplit(self.url)
        host = parts.hostname or ""
        try:
            found = await asyncio.get_running_loop().getaddrinfo(host, None)
        except OSError:
            if parts.scheme == "http":
                raise
            found = []  # A proxy may be able to resolve it.
        check_url(self.url, self.allow_private, [str(each[4][0]) for each in found])

        async def note(response: Any) -> None:
            if response.status_code >= 300 and response.request.method != "DELETE":
                diagnostics.status = response.status_code

        def connect(**_: Any) -> Any:
            return httpx2.AsyncClient(
                headers=dict(self.headers),
                timeout=httpx2.Timeout(30, read=None),  # Each request has a deadline of its own.
                trust_env=parts.scheme == "https" and not is_local(host),
                event_hooks={"response": [note]},
            )

        # The library follows a redirect only within the origin that was checked.
        if self.transport == "sse":
            factory: Any = connect
            yield sse_client(self.url, httpx_client_factory=factory, **EVENT_LIMIT)
            return
        async with connect() as client:
            yield streamable_http_client(
                self.url, http_client=client, keep_open_on_network_error=True, **EVENT_LIMIT
            )
