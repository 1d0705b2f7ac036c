"""Connects to an MCP server, and lists its tools."""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Literal, Unpack
from urllib.parse import urlsplit

from .._agents.types.core import RunContext, Tool, ToolOptions
from .._agents.types.validation import as_list, check_name
from .._shared import mcp_client
from .._shared.errors import (
    InvalidArgumentError,
    NotFoundError,
    ToolcellError,
    UnauthenticatedError,
    UnavailableError,
)
from .._shared.suggestions import unknown
from .._shared.units import parse_duration
from .._utils.extras import require
from ._checks import check_command, check_url
from ._tool import Connection, RemoteTool
from ._transports import Diagnostics, HttpTransport, StdioTransport

_log = logging.getLogger("toolcell.mcp")


class MCPTools:
    """Put it among an agent's tools. Give a `command` with `args`, or a `url`.

    A command is not sandboxed. It gets `env` and a few harmless variables of the app's. A URL
    that ends in /sse uses SSE, and any other streamable HTTP, unless `transport` says otherwise.
    `only` picks tools by the server's names, and `prefix` goes before each. `timeout` is for
    connecting, and for each call. Options such as `needs_approval` apply to every tool.
    """

    def __init__(
        self,
        name: str,
        *,
        command: str = "",
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        allow_commands: Sequence[str] = (),
        url: str = "",
        transport: Literal["http", "sse"] | None = None,
        token: str = "",
        headers: Mapping[str, str] | None = None,
        allow_private: bool = False,
        only: Sequence[str] | None = None,
        prefix: str = "",
        timeout: float | str = 60,
        **options: Unpack[ToolOptions],
    ) -> None:
        check_name("an MCP server", name)
        if bool(command) == bool(url):
            raise InvalidArgumentError(f'the MCP server "{name}" needs either a command or a url.')
        self._endpoint: StdioTransport | HttpTransport
        if command:
            if token or headers or transport:
                raise InvalidArgumentError(
                    "token, headers and transport go with a url. Give a command its token in `env`."
                )
            command, args = command.strip(), as_list("args", args)
            check_command(command, args, as_list("allow_commands", allow_commands))
            self._endpoint = StdioTransport(command, args, dict(env or {}), cwd)
        else:
            if args or env or cwd:
                raise InvalidArgumentError("args, env and cwd go with a command, not with a url.")
            check_url(url, allow_private)
            self._endpoint = HttpTransport(
                url, _transport(url, transport), _headers(headers or {}, token), allow_private
            )
        Tool(name, **options)  # Validate the options now, not in the first run.
        self.name, self._prefix, self._options = name, prefix, options
        self._only = None if only is None else as_list("only", only)
        self._seconds = parse_duration("timeout", timeout)

    def __repr__(self) -> str:
        return f"<MCPTools {self.name} ({self._endpoint})>"

    def open_tools(self, context: RunContext) -> AbstractAsyncContextManager[list[Tool]]:
        """The executor calls this, and so each run has a connection of its own."""
        return self.connect()

    @contextlib.asynccontextmanager
    async def connect(self) -> AsyncIterator[list[Tool]]:
        """The tools, on one connection that many runs may share until the block ends."""
        library = require("mcp", "mcp", f'the MCP server "{self.name}"')
        diagnostics, stack = Diagnostics(), contextlib.AsyncExitStack()

        @contextlib.asynccontextmanager
        async def open_client(mode: str) -> AsyncIterator[Any]:
            diagnostics.status = 0
            async with (
                self._endpoint.open(diagnostics) as transport,
                library.Client(transport, mode=mode, cache=None) as client,
            ):
                yield client

        # On streamable HTTP the newest protocol goes first: a balancer has no session to lose.
        is_streamable = getattr(self._endpoint, "transport", "") == "http"
        connection = open_client("auto") if is_streamable else mcp_client.connect(open_client)
        try:
            async with asyncio.timeout(self._seconds), contextlib.AsyncExitStack() as opening:
                client = await opening.enter_async_context(connection)
                tools = await self._list(client)
                stack = opening.pop_all()
        except Exception as error:
            failure = self._failure(error, diagnostics)
            _log.warning("%s", failure)
            raise failure from None
        _log.info('connected to "%s" (%s): %d tools', self.name, self._endpoint, len(tools))
        try:
            yield tools
        finally:
            # Closed separately, or the library would wrap the block's own exception in an
            # ExceptionGroup.
            try:
                await stack.aclose()
            except Exception as error:
                _log.warning("%s", self._failure(error, diagnostics))
            _log.info('disconnected from "%s" (%s)', self.name, self._endpoint)

    async def _list(self, client: Any) -> list[Tool]:
        listed = {each.name: each for each in await mcp_client.list_tools(client)}
        names = list(listed) if self._only is None else self._only
        for name in names:
            if name not in listed:
                raise NotFoundError(f'MCP server "{self.name}": {unknown("tool", name, listed)}')
        server = Connection(client, self.name, self._seconds, self.connect)
        return [RemoteTool(server, listed[name], self._prefix, self._options) for name in names]

    def _failure(self, error: BaseException, diagnostics: Diagnostics) -> ToolcellError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ToolcellError):
            return error
        server = f'the MCP server "{self.name}" ({self._endpoint})'
        if diagnostics.status in (401, 403):
            return UnauthenticatedError(f"{server} answered {diagnostics.status}. Check its token.")
        if isinstance(error, TimeoutError):
            why = f"it did not answer within {self._seconds:g} s."
        elif diagnostics.status:
            why = f"it answered {diagnostics.status}. Check its url and transport."
        else:
            said = str(getattr(error, "message", error)).rstrip(".") or type(error).__name__
            why = f"{said}. Check that it runs."
        stderr = f" Its stderr ends with:\n{diagnostics.stderr}" if diagnostics.stderr else ""
        return UnavailableError(f"cannot reach {server}: {why}{stderr}")


def _transport(url: str, given: str | None) -> str:
    if given not in (None, "http", "sse"):
        raise InvalidArgumentError(f'transport must be "http" or "sse", not {given!r}.')
    return given or ("sse" if urlsplit(url).path.rstrip("/").endswith("/sse") else "http")


def _headers(given: Mapping[str, str], token: str) -> dict[str, str]:
    headers = dict(given) | ({"Authorization": f"Bearer {token.strip()}"} if token else {})
    for name, value in headers.items():
        if not re.fullmatch(r"[\w-]+", name, re.A) or not re.fullmatch(r"[ -~]*", value):
            raise InvalidArgumentError(f"the header {name!r} must be one line of ASCII text.")
    return {name: value.strip() for name, value in headers.items()}
