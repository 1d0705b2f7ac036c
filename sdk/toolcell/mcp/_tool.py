"""One tool of a connected server."""

import base64
import mimetypes
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from .._agents.tools.formatting import as_text
from .._agents.types.core import Tool, ToolOptions, ToolRequest
from .._agents.types.errors import ToolError
from .._agents.types.results import ToolResult
from .._agents.types.schemas import as_parameters


@dataclass(frozen=True, eq=False)
class Connection:
    client: Any
    name: str
    seconds: float
    reconnect: Callable[[], AbstractAsyncContextManager[list[Tool]]]


class RemoteTool(Tool):
    def __init__(self, server: Connection, listed: Any, prefix: str, options: ToolOptions) -> None:
        parameters, self._wrapped = as_parameters(listed.input_schema)
        super().__init__(prefix + listed.name, listed.description or "", parameters, **options)
        self._server, self._own_name, self._seconds = server, listed.name, server.seconds
        self._gives = listed.output_schema

    def _schemas_for_code(self) -> tuple[Any, Any]:
        return self.parameters, self._gives

    async def call(self, arguments: Any, request: ToolRequest) -> ToolResult:
        from mcp.shared.exceptions import MCPError, SessionNotFoundError

        arguments = arguments.get("input") if self._wrapped else arguments
        context, server = request.context, self._server
        try:
            try:
                result = await self._send(context.scratch.get(server, server), arguments)
            except SessionNotFoundError:
                # The session expired before the call ran. Reconnect, as the protocol says, and keep
                # the new connection for this run.
                renewed = await context.hold(server.reconnect())
                if not (renewed and isinstance(tool := renewed[0], RemoteTool)):
                    raise
                context.scratch[server] = tool._server
                result = await self._send(tool._server, arguments)
            return _report(result, re.sub(r"[^\w-]", "_", f"{self.name}-{request.call.id[-8:]}"))
        except (MCPError, RuntimeError, ValueError) as error:
            raise ToolError(self._describe_error(error)) from None

    async def _send(self, server: Connection, arguments: Any) -> Any:
        return await server.client.call_tool(self._own_name, arguments, self._seconds)

    def _describe_error(self, error: Exception) -> str:
        from mcp import types
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

        server = f'the MCP server "{self._server.name}"'
        said = str(error).partition("\n")[0][:500].rstrip(".")
        if isinstance(error, RequestTimeoutError):
            what = f"{server} did not answer within {self._seconds:g} s"
        elif isinstance(error, ConnectionClosedError):
            what = f"the call to {server} broke off: {said}"
        elif not isinstance(error, MCPError):
            what = f"the reply of {server} cannot be used: {said}"
        elif error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
            return f"{server} refused the call: {error.message}"
        else:  # The library also gives a gateway's 504 in this way.
            what = f"the call to {server} failed: {said}"
        return f"{what}. It may have had effects."


def _report(result: Any, stem: str) -> ToolResult:
    """Convert an MCP result.

    Binary content becomes a file for the app. The model gets its name, and sees it if it is an
    image.
    """
    lines: list[str] = []
    files: dict[str, bytes] = {}
    for block in result.content:
        block = getattr(block, "resource", block)
        if hasattr(block, "text"):
            lines.append(block.text)
        elif (encoded := getattr(block, "data", getattr(block, "blob", None))) is not None:
            kind = block.mime_type or "application/octet-stream"
            name = f"{stem}-{len(files) + 1}{mimetypes.guess_extension(kind) or '.bin'}"
            files[name] = base64.b64decode(encoded)
            lines.append(f"[{kind}, {len(files[name]):,} bytes, given to the app as {name}]")
        elif hasattr(block, "uri"):
            lines.append(f"[resource: {block.uri}]")
    text, value = "\n".join(lines), result.structured_content
    if result.is_error:
        error = ToolError(text or "the tool failed, and gave no reason.")
        return ToolResult(f"Error: {error}", ok=False, value=value, files=files, error=error)
    content = text or ("It ran, and returned nothing." if value is None else as_text(value))
    return ToolResult(content, value=(text or None) if value is None else value, files=files)
