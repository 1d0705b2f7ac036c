"""/mcp. Each token has an MCP server of its own, so no other token can reach its sessions."""

import asyncio
import contextlib

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Message, Send

from toolcell import UnauthenticatedError

from ...access.principal import Principal
from ...config.settings import MIB, Settings
from ...service.service import Service
from ..mcp.code_mode.tools import CodeMode
from ..mcp.progress import SEND_AHEAD
from ..mcp.tool_server import ToolServer
from .errors import BadRequest
from .forwarding import forward
from .mcp_reply import McpReply
from .request_body import content_type

MCP_SOCKET = "mcp"
_SESSIONS_PER_TOKEN = 1000


class McpEndpoint:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings
        self._by_token: dict[bytes, _TokenServer] = {}
        # The requests of one session may reach any worker.
        is_later = settings.worker_group and settings.worker_group.index
        self._first_worker = settings.shared_file(MCP_SOCKET) if is_later else None
        self._code_mode = CodeMode(service, settings) if settings.code_mode else None

    async def handle(self, principal: Principal, request: Request, send: Send) -> None:
        if request.method == "POST" and content_type(request) != "application/json":
            raise BadRequest(415, 'an MCP message needs "content-type: application/json".')
        if self._first_worker:
            return await forward(self._first_worker, request, send)
        server = self._by_token.get(principal.digest)
        if not server or server.running.done():
            authorization = request.headers.get("authorization")
            tools = ToolServer(self._service, self._settings, authorization, self._code_mode)
            server = self._by_token[principal.digest] = _TokenServer(tools, self._settings)
        return await server.handle(request, send)

    def end_streams(self) -> None:
        """Close the streams that only wait for notifications, which would delay a drain."""
        for server in self._by_token.values():
            server.end_streams()

    async def close(self) -> None:
        running = [server.running for server in self._by_token.values()]
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
        if self._code_mode:
            await self._code_mode.close()


class _TokenServer:
    def __init__(self, tools: ToolServer, settings: Settings) -> None:
        self._tools = tools
        self._sessions = StreamableHTTPSessionManager(
            tools,
            json_response=True,
            max_request_body_size=2 * (settings.max_input + settings.max_source) + MIB,
            max_sessions=_SESSIONS_PER_TOKEN,
        )
        self._started, self._ending, self._idle = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._requests = 0
        self.running = asyncio.create_task(self._run())

    async def handle(self, request: Request, send: Send) -> None:
        self._requests += 1
        self._idle.clear()
        try:
            await self._started.wait()
            if request.method == "GET":
                await self._stream(request, send)
            else:
                reply = McpReply(request, send)
                scope = {**request.scope, SEND_AHEAD: reply.send_ahead}
                await self._sessions.handle_request(scope, request.receive, reply.send)
        finally:
            self._requests -= 1
            if not self._requests:
                self._idle.set()

    def end_streams(self) -> None:
        self._ending.set()
        self._tools.end_subscriptions()

    async def _run(self) -> None:
        async with self._sessions.run():
            self._started.set()
            with contextlib.suppress(UnauthenticatedError):
                await self._tools.watch_changes()
            # The token was revoked. As on the other transports, calls that have begun may end.
            self.end_streams()
            await self._idle.wait()

    async def _stream(self, request: Request, send: Send) -> None:
        """The library ends a session's stream only when it hears that the client has gone."""
        unfinished = False

        async def receive() -> Message:
            heard = asyncio.ensure_future(request.receive())
            ended = asyncio.create_task(self._ending.wait())
            try:
                await asyncio.wait([heard, ended], return_when="FIRST_COMPLETED")
                return heard.result() if heard.done() else {"type": "http.disconnect"}
            finally:
                heard.cancel()
                ended.cancel()

        async def pass_on(message: Message) -> None:
            nonlocal unfinished
            unfinished = message.get("more_body", message["type"] == "http.response.start")
            await send(message)

        await self._sessions.handle_request(request.scope, receive, pass_on)
        if unfinished:
            await send({"type": "http.response.body"})
