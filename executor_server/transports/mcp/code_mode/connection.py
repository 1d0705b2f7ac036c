"""One connection to an upstream, over stdio or HTTP."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolcell._shared import mcp_client
from toolcell._shared.mcp_client import EVENT_LIMIT

from ....config.upstreams import UpstreamConfig

_MAX_LINE = 65_536


class Connection:
    """It has a task of its own, since the library must be entered and left in the same one."""

    def __init__(self, config: UpstreamConfig, on_stderr: Callable[[str], None]) -> None:
        self._config, self._on_stderr = config, on_stderr
        self.client = asyncio.Future[Client]()
        self.refusal = 0  # The last request's HTTP error status, which the library hides.
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold())

    @property
    def is_open(self) -> bool:
        return self.client.done() and not (self._scope.cancel_called or self.task.done())

    def close(self) -> None:
        """`task` ends once a command's processes have."""
        self._scope.cancel()

    async def list_tools(self) -> list[types.Tool]:
        return await mcp_client.list_tools(await self.client)

    async def _hold(self) -> None:
        try:
            with self._scope:
                async with mcp_client.connect(self._open_client) as client:
                    self.client.set_result(client)
                    await anyio.sleep_forever()
        except Exception as error:
            if not self.client.done():
                self.client.set_exception(error)

    @contextlib.asynccontextmanager
    async def _open_client(self, mode: str) -> AsyncIterator[Client]:
        async with self._streams() as (read, write), anyio.create_task_group() as group:
            sender, received = anyio.create_memory_object_stream[Any]()
            group.start_soon(self._relay, read, sender)
            streams: Any = contextlib.nullcontext((received, write))
            async with Client(streams, mode=mode, cache=None, validate_tool_results=False) as it:
                yield it

    async def _relay(self, source: Any, sender: Any) -> None:
        """The library would report an upstream's exit only by failing the next call."""
        with sender, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in source:
                await sender.send(message)
        if self.client.done():
            self.close()

    @contextlib.asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        config = self._config
        async with contextlib.AsyncExitStack() as stack:
            transport: Any
            if config.command:
                command: Any = {"command": config.command, "args": config.args, "cwd": config.cwd}
                parameters = StdioServerParameters(**command, env=config.environment)
                transport = stdio_client(parameters, stack.enter_context(self._stderr()))
            elif config.is_sse:
                transport = sse_client(config.url, httpx_client_factory=self._http, **EVENT_LIMIT)
            else:
                http = await stack.enter_async_context(self._http())
                transport = streamable_http_client(
                    config.url, http_client=http, keep_open_on_network_error=True, **EVENT_LIMIT
                )
            yield await stack.enter_async_context(transport)

    def _stderr(self) -> TextIO:
        """A pipe, since a command may repeat what the code sent it, control characters and all."""
        readable, writable = os.pipe()

        def pass_on() -> None:
            with open(readable, errors="replace") as lines:
                while line := lines.readline(_MAX_LINE):
                    self._on_stderr(line.rstrip())

        threading.Thread(target=pass_on, daemon=True).start()
        return open(writable, "w")

    def _http(self, *_: Any, **__: Any) -> httpx2.AsyncClient:
        async def note(response: httpx2.Response) -> None:
            if response.request.method == "POST" or self._config.is_sse:  # Others are optional.
                self.refusal = response.status_code if response.status_code >= 300 else 0

        return httpx2.AsyncClient(
            headers=self._config.headers,
            timeout=httpx2.Timeout(30, read=None),  # Each request has a deadline of its own.
            event_hooks={"response": [note]},
        )
