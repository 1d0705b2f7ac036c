"""The two tools that a client sees in code mode."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any, TypeVar

from mcp import types

from toolcell._shared.signatures import by_either_name, code_names, how_to_call, style_of
from toolcell.v1 import toolcell_pb2 as pb

from ....access.principal import Principal
from ....config.documents import convert
from ....config.settings import Settings
from ....service.service import Service
from .. import results, run_code
from . import search
from .functions import UpstreamFunctions
from .upstream import Upstream
from .upstreams import Upstreams

NAMES = (search.NAME, run_code.NAME)

_MAX_NAMES = 600  # In characters, for the upstreams and again for the server's own tools.
_ADVICE = {"tools": f"Find its name with {search.NAME}."}

_Request = TypeVar("_Request", pb.StreamRequest, pb.StepRequest)


class CodeMode:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings, self._all_upstreams = service, settings, Upstreams(settings)
        self.close = self._all_upstreams.close

    def upstreams(self, principal: Principal) -> dict[str, Upstream]:
        return self._all_upstreams.of(principal.tenant) if "call" in principal.scopes else {}

    async def definitions(self, principal: Principal) -> list[types.Tool]:
        """They depend on no upstream's answer, so that they are ready at once and seldom change."""
        principal.require("run", "call")
        if "run" not in principal.scopes:
            return [search.DEFINITION]
        runtimes = await self._service.list_runtimes(principal, pb.ListRuntimesRequest())
        tool = run_code.definition(runtimes, self._settings)
        del tool.input_schema["properties"]["stdin"]
        groups = [f"tools.{name}.*" for name in self.upstreams(principal)]
        own = [f"tools.{name}" for name in code_names(self._own_names(principal)).values()]
        if known := "; ".join(search.listed(it, _MAX_NAMES) for it in (groups, own) if it):
            tool.description = (
                f"{tool.description}\nThe program can call tools, so do a whole task in one, and "
                "print only what you need, or end with it as an expression. First get their "
                f"signatures from {search.NAME}. "
                f"{how_to_call(tool.input_schema['properties']['language']['enum'])}\n"
                f"The tools: {known}."
            )
        return [search.DEFINITION, tool] if "call" in principal.scopes else [tool]

    async def perform(
        self, principal: Principal, name: str, arguments: dict[str, Any]
    ) -> types.CallToolResult:
        if name == search.NAME:
            given = convert(arguments, search.Arguments, f"the input of {name}")
            return results.of_text(await self._search(principal, given))
        return await self._run(principal, run_code.read_arguments(arguments))

    def _own_names(self, principal: Principal) -> list[str]:
        return self._service.tool_names(principal) if "call" in principal.scopes else []

    async def _search(self, principal: Principal, given: search.Arguments) -> str:
        principal.require("call")
        style = style_of(self._service.language_name(principal, given.language or "python"))
        upstreams = self.upstreams(principal)
        listing, *_ = await asyncio.gather(
            self._service.list_tools(principal, pb.ListToolsRequest()),
            asyncio.gather(*(upstream.catch_up() for upstream in upstreams.values())),
        )
        own = [tool for tool in listing.tools if principal.may_grant(tool.name)]
        text = search.answer(given.query or "", search.entries(own, upstreams), style)
        for name, upstream in upstreams.items():
            if upstream.problem:
                text += f"\n\nThe tools of {name} are unavailable now: {upstream.problem}."
        return self._all_upstreams.mask.text(text)

    async def _run(self, principal: Principal, given: run_code.Arguments) -> types.CallToolResult:
        principal.require("run")
        service, settings = self._service, self._settings
        functions = UpstreamFunctions(
            self.upstreams(principal), principal, service.sinks, settings.timeout
        )
        tools = by_either_name(self._own_names(principal))
        offer: dict[str, Any] = {"functions": functions.names, "tools": tools}
        events: AsyncGenerator[pb.Event, None]
        if given.session:
            # Any name gives the session's cell a way to call tools, and each step says which.
            await run_code.attach(service, principal, given, functions=["tools"])
            step = pb.StartStep(name=given.session, step=pb.Step(source=given.code), **offer)
            events = service.run_step(principal, _requests(pb.StepRequest(start=step), functions))
        else:
            start = pb.Start(request=pb.Request(run=run_code.script(given)), **offer)
            events = service.stream(principal, _requests(pb.StreamRequest(start=start), functions))
        try:
            async with contextlib.aclosing(events):
                async for event in events:
                    if event.HasField("call"):
                        functions.start(event.call)
            result, is_step = functions.complete(event.result), bool(given.session)
            return results.of_code(result, is_step, is_step and settings.allow_packages, _ADVICE)
        finally:
            functions.cancel()


async def _requests(first: _Request, functions: UpstreamFunctions) -> AsyncIterator[_Request]:
    yield first
    async for answer in functions.answers():
        yield type(first)(answer=answer)
