"""The handshake with an MCP server of any age, and the listing of its tools."""

import contextlib
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # The library is an extra.
    from mcp import Client, types

# An option of the HTTP transports. The library's own limit would refuse a screenshot.
EVENT_LIMIT: dict[str, Any] = {"max_sse_event_size": 64 * 2**20}
_MAX_PAGES = 1000


@contextlib.asynccontextmanager
async def connect(
    open_client: Callable[[str], AbstractAsyncContextManager["Client"]],
) -> AsyncIterator["Client"]:
    """`open_client` takes the library's `mode`, and opens a new transport each time."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError

    async with contextlib.AsyncExitStack() as stack:
        # Older servers crash or hang unless `initialize` comes first. The newest refuse it.
        try:
            client = await stack.enter_async_context(open_client("legacy"))
        except* ConnectionClosedError:
            raise
        except* MCPError:
            client = await stack.enter_async_context(open_client("auto"))
        yield client


async def list_tools(client: "Client") -> list["types.Tool"]:
    from mcp import MCPError, types

    pages: dict[str | None, list[types.Tool]] = {}
    cursor = None
    # An empty cursor is valid, but older servers send it last and then start over.
    while cursor not in pages and len(pages) < _MAX_PAGES:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND and not client.server_capabilities.tools:
                break  # It has only resources or prompts.
            raise
        pages[cursor], cursor = page.tools, page.next_cursor
    return [tool for tools in pages.values() for tool in tools]
