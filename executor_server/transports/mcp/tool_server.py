"""The service's tools as an MCP server, for the holder of one token."""

import asyncio
import contextlib
import json
import logging
from importlib.metadata import version
from typing import Any

from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from starlette.requests import ClientDisconnect

from toolcell import InvalidArgumentError, ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...config.settings import Settings
from ...service.service import Service
from ..disconnect import cancel_on_disconnect
from . import results, run_code, schemas
from .code_mode.tools import NAMES, CodeMode
from .progress import reporting_progress

log = logging.getLogger("toolcell")

_POLL_SECONDS = 0.5

_Context = ServerRequestContext[Any, Any]


class ToolServer(Server[Any]):
    def __init__(
        self,
        service: Service,
        settings: Settings,
        authorization: str | None,
        code_mode: CodeMode | None = None,
    ) -> None:
        self._code_mode = code_mode
        self._service, self._settings, self._authorization = service, settings, authorization
        self._changes = InMemorySubscriptionBus()
        self._subscriptions = ListenHandler(self._changes)
        self._notified: set[str | None] = set()
        self._seen = self._view()
        super().__init__(
            "toolcell",
            version=version("toolcell"),
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_subscriptions_listen=self._subscriptions,
            # Or the library lists every tool before each call, to check headers that we never read.
            get_tool_input_schema=lambda _: None,
        )
        self.middleware.clear()  # The service makes each call's span.
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._notify_session
        )

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    async def watch_changes(self) -> None:
        """Notify clients of changes until the token is revoked.

        Polling catches every cause: a reload, a registration, another replica, or an edit to the
        token.
        """
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self._announce_change()

    def end_subscriptions(self) -> None:
        self._subscriptions.close()

    def _view(self) -> object:
        principal = self._service.authenticate(self._authorization)
        return principal.scopes, self._service.snapshot(principal)

    async def _announce_change(self) -> None:
        if (view := self._view()) != self._seen:
            self._seen = view
            await self._changes.publish(ToolsListChanged())

    async def _notify_session(self, context: _Context, _: object) -> None:
        """Send list-changed notifications to one session. Stateless clients subscribe instead."""
        session = context.request.headers.get("mcp-session-id") if context.request else None
        if session in self._notified:
            return
        self._notified.add(session)
        changed = asyncio.Event()
        unsubscribe = self._changes.subscribe(lambda _: changed.set())
        try:
            while await changed.wait():
                changed.clear()
                await context.session.send_tool_list_changed()
        finally:
            unsubscribe()
            self._notified.remove(session)

    def _authenticate(self, context: _Context) -> Principal:
        header = context.request and context.request.headers.get("traceparent")
        return self._service.authenticate(
            self._authorization, (context.meta or {}).get("traceparent") or header
        )

    async def _list(
        self, context: _Context, params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        """Only what the token can call."""
        if params and params.cursor:
            raise MCPError(
                types.INVALID_PARAMS, "this server's list has only one page. Send no cursor."
            )
        try:
            await self._announce_change()  # Or a change that is soon undone could be missed.
            principal, tools = self._authenticate(context), {}
            if self._code_mode:
                return types.ListToolsResult(tools=await self._code_mode.definitions(principal))
            runs_code = self._settings.mcp_run_code and "run" in principal.scopes
            if "call" in principal.scopes or not runs_code:
                principal.require("call")
                listing = await self._service.list_tools(principal, pb.ListToolsRequest())
                tools = {tool.name: _definition(tool) for tool in listing.tools}
            if self._settings.mcp_run_code:
                tools.pop(run_code.NAME, None)
            if runs_code:
                runtimes = await self._service.list_runtimes(principal, pb.ListRuntimesRequest())
                tools[run_code.NAME] = run_code.definition(runtimes, self._settings)
        except ToolcellError as error:
            raise MCPError(types.INVALID_REQUEST, str(error)) from None
        return types.ListToolsResult(tools=list(tools.values()))

    async def _call(
        self, context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            principal = self._authenticate(context)
            with principal.releasing_holds(), reporting_progress(context):
                call = self._perform(principal, params.name, params.arguments)
                return await (
                    cancel_on_disconnect(context.request.receive, call) if context.request else call
                )
        except ToolcellError as error:
            return results.refusal(f"{error._code.name.lower()}: {error}")
        except ClientDisconnect:
            return results.refusal("cancelled: the client disconnected.")
        except Exception:
            log.exception("an MCP call failed")
            return results.refusal(
                "internal: an unexpected error in toolcell; see the server's log."
            )

    async def _perform(
        self, principal: Principal, name: str, arguments: dict[str, Any] | None
    ) -> types.CallToolResult:
        value: Any = arguments or {}
        if self._code_mode and name in NAMES:
            return await self._code_mode.perform(principal, name, value)
        if name == run_code.NAME and self._settings.mcp_run_code:
            return await run_code.perform(self._service, self._settings, principal, value)
        tool = pb.Tool()
        with contextlib.suppress(ToolcellError):  # The call reports and logs this error.
            tool = await self._service.definition(principal, name)
        if schemas.for_input(tool.input_schema_json).wrapped:
            if schemas.INPUT_KEY not in value:
                raise InvalidArgumentError(f'"{name}" needs the argument "{schemas.INPUT_KEY}".')
            value = value[schemas.INPUT_KEY]
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        result = await self._service.call(principal, pb.CallRequest(name=name, input_json=text))
        return results.of_tool(result, schemas.for_output(tool.output_schema_json))


def _definition(tool: pb.Tool) -> types.Tool:
    output = schemas.for_output(tool.output_schema_json)
    return types.Tool(
        name=tool.name,
        description=tool.description or None,
        input_schema=schemas.for_input(tool.input_schema_json).document,
        output_schema=output.document if output else None,
    )
