"""Another MCP server, as one tenant uses it. It is connected again when it is next needed."""

import asyncio
import contextlib
import logging
import time
from typing import Any

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError
from pydantic import ValidationError

from toolcell import InvalidArgumentError, NotFoundError, UnavailableError
from toolcell._shared.signatures import code_names
from toolcell._shared.suggestions import unknown

from ....config.upstreams import UpstreamConfig
from ....model.secrets import Mask
from .connection import Connection

log = logging.getLogger("toolcell")

# For connecting and listing. `npx` and `uvx` may first have to download the server.
_LISTING_SECONDS = 120
# A search waits for a listing only until this long after it began: on a new connection, or not.
_FIRST_PATIENCE, _PATIENCE = 5, 1
# A failure stands for this long, or a loop of calls would start a process for each.
_RETRY_SECONDS = 1
# With any of these, a schema's `properties` may not be all of its fields.
_MORE_FIELDS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "dependencies"),
)


class Upstream:
    def __init__(self, name: str, config: UpstreamConfig, mask: Mask) -> None:
        self.name, self._config, self.mask = name, config, mask
        self.tools: dict[str, types.Tool] = {}  # By the names that code uses.
        self.problem: str | None = "it is still starting"
        self._connections: list[Connection] = []  # The last is in use, and the others are closing.
        self._failed = 0.0
        self._start_listing()

    async def catch_up(self) -> None:
        """Lists the tools again, but waits only briefly, so that a search is not held up."""
        listing = self._list_soon()
        await asyncio.wait([listing], timeout=max(0, self._patient_until - time.monotonic()))

    async def find(self, name: str, arguments: dict[str, Any], deadline: float) -> types.Tool:
        """Before it refuses a name or an argument, it looks whether the tools have changed."""
        if not (self._is_connected and (tool := self._tool(name))) or _misfit(tool, arguments):
            await asyncio.wait([self._list_soon()], timeout=deadline - time.monotonic())
        if self.problem or not (self._is_connected and time.monotonic() < deadline):
            why = self.problem or "it does not answer"
            raise UnavailableError(f'the server "{self.name}" is unavailable: {why}.')
        if not (tool := self._tool(name)):
            raise NotFoundError(f'in "{self.name}", {unknown("tool", name, self.tools)}')
        if misfit := _misfit(tool, arguments):
            raise InvalidArgumentError(misfit)
        return tool

    async def call(
        self, tool: types.Tool, arguments: dict[str, Any], deadline: float, may_repeat: bool = True
    ) -> types.CallToolResult:
        """`tool` must just have been found."""
        connection, seconds = self._connections[-1], deadline - time.monotonic()
        try:
            return await connection.client.result().call_tool(tool.name, arguments, seconds)
        except RequestTimeoutError:
            why = f"it did not answer within {seconds:.2g} s"
        except ConnectionClosedError:
            why = "its connection broke"
        except SessionNotFoundError:  # It has restarted, and so ran nothing.
            connection.close()
            if may_repeat:
                tool = await self.find(tool.name, arguments, deadline)
                return await self.call(tool, arguments, deadline, False)
            why = "it keeps losing its session"
        except (MCPError, RuntimeError, ValueError) as error:
            if getattr(error, "code", None) == types.INVALID_PARAMS:
                raise InvalidArgumentError(self._describe(error)) from None
            why = self._describe(error)
            if connection.refusal == 400:  # Many servers say this of a session that they have lost.
                connection.close()
        raise UnavailableError(f'the server "{self.name}": {why}. The call may have had effects.')

    async def close(self) -> None:
        self._listing.cancel()
        for connection in self._connections:
            connection.close()
        await asyncio.wait([self._listing, *(each.task for each in self._connections)])

    @property
    def _is_connected(self) -> bool:
        return bool(self._connections) and self._connections[-1].is_open

    def _tool(self, name: str) -> types.Tool | None:
        exact = (tool for tool in self.tools.values() if tool.name == name)
        return self.tools.get(name) or next(exact, None)

    def _list_soon(self) -> asyncio.Task[None]:
        if self._listing.done() and time.monotonic() - self._failed > _RETRY_SECONDS:
            self._start_listing()
        return self._listing

    def _start_listing(self) -> None:
        patience = _PATIENCE if self._is_connected else _FIRST_PATIENCE
        self._patient_until = time.monotonic() + patience
        self._listing: asyncio.Task[None] = asyncio.create_task(self._list())

    async def _list(self) -> None:
        try:
            async with asyncio.timeout(_LISTING_SECONDS):
                listed = await self._read_tools()
        except Exception as error:
            connection, earlier = self._connections[-1], self.problem
            # A process that still answers may hold state, and be in the middle of calls.
            if not (self._config.command and connection.is_open) or isinstance(error, TimeoutError):
                connection.close()
            status = connection.refusal and f"it answered with the HTTP status {connection.refusal}"
            self.tools, self.problem = {}, status or self._describe(error)
            self._failed = time.monotonic()
            if self.problem != earlier:
                log.warning('the upstream "%s" is unavailable: %s.', self.name, self.problem)
        else:
            listed = [tool for tool in listed if tool.name not in self._config.disabled_tools]
            spelled = code_names(tool.name for tool in listed)
            self.tools, self.problem = {spelled[tool.name]: tool for tool in listed}, None

    async def _read_tools(self) -> list[types.Tool]:
        if self._is_connected:
            with contextlib.suppress(ConnectionClosedError, SessionNotFoundError):
                return await self._connections[-1].list_tools()
            self._connections[-1].close()
        self._connections = [each for each in self._connections if not each.task.done()]
        self._connections.append(Connection(self._config, self._log_stderr))
        return await self._connections[-1].list_tools()

    def _log_stderr(self, line: str) -> None:
        logging.getLogger("toolcell.progress").info("%s: %s", self.name, self.mask.text(line))

    def _describe(self, error: BaseException) -> str:
        """Code reads this, so it has no URL or command line."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it did not list its tools within {_LISTING_SECONDS} s"
        if isinstance(error, OSError):
            return f"its command cannot be started: {error.strerror}"
        if isinstance(error, ConnectionClosedError):
            return "it has exited" if self._config.command else "it cannot be reached"
        said = error.message if isinstance(error, MCPError) else type(error).__name__
        if isinstance(error, ValidationError):
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            said = f"its answer is not valid MCP at `{place}`: {first['msg']}"
        return self.mask.text(said)[:2000].rstrip(".")


def _misfit(tool: types.Tool, arguments: dict[str, Any]) -> str | None:
    """Most servers would drop a misspelled argument, such as `dryrun`, and report success."""
    schema = tool.input_schema
    fields = schema.get("properties")
    if not (fields and isinstance(fields, dict)) or any(
        schema.get(key, False) is not False for key in _MORE_FIELDS
    ):
        return None
    return next((unknown("argument", it, fields) for it in arguments if it not in fields), None)
