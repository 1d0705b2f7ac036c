"""What each page asks the service. Its template has the function's name."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from toolcell import FailedPreconditionError, InvalidArgumentError, NotFoundError, ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ....access.principal import Principal
from ....config.settings import Settings
from ....model.limits import describe, resolve_limits
from ....service.service import Service
from .comparison import compare
from .formats import status_name
from .listings import listings
from .load import summarize

Values = dict[str, Any]
Page = Callable[..., Awaitable[Values]]

_CALLS_PER_PAGE = 50
_STATUSES = {status_name(number): name for name, number in pb.Status.items() if number}


@dataclass(frozen=True)
class Visit:
    service: Service
    settings: Settings
    principal: Principal
    query: Mapping[str, str]

    def version(self, key: str = "version") -> int:
        text = self.query.get(key) or "0"
        if not (text.isdecimal() and len(text) < 10):
            raise InvalidArgumentError(f'"{text[:50]}" is not the number of a version.')
        return int(text)

    async def tool(self, name: str, version: int) -> pb.Tool:
        request = pb.GetToolRequest(name=name, version=version)
        return await self.service.get_tool(self.principal, request)

    async def versions(self, name: str) -> pb.ListToolVersionsResponse:
        request = pb.ListToolVersionsRequest(name=name)
        return await self.service.list_tool_versions(self.principal, request)

    async def record(self, call_id: str) -> pb.CallRecord:
        return await self.service.get_call(self.principal, pb.CallId(call_id=call_id))


async def tools(visit: Visit) -> Values:
    return {"listing": await visit.service.list_tools(visit.principal, pb.ListToolsRequest())}


async def tool(visit: Visit, name: str) -> Values:
    call_id = visit.query.get("call")
    given = (await visit.record(call_id)).input_json if call_id else ""
    return await _about(visit, name, visit.version()) | {"input": given}


async def source(visit: Visit, name: str) -> Values:
    values = await _about(visit, name, visit.version())
    tool: pb.Tool = values["tool"]
    own = {field.name: value for field, value in tool.limits.ListFields()}
    resolved, files = own, []
    if not values["broken"]:
        resolved = asdict(resolve_limits(visit.settings, tool=tool.limits, background=True))
        files = listings(tool)
    limits = [(key, describe(key, value), key in own) for key, value in resolved.items()]
    return values | {"limits": limits, "files": files}


async def versions(visit: Visit, name: str) -> Values:
    listing = await visit.versions(name)
    values = await _about(visit, name, 0) | {"listing": listing, "changes": None, "refusal": ""}
    numbers = [each.version for each in listing.versions]
    if len(numbers) < 2:
        return values
    # By default, what the current version changed; or, if it is the first, what came after it.
    new = visit.version("to") or max(listing.current, numbers[1])
    old = visit.version("from") or max((n for n in numbers if n < new), default=new)
    try:
        pair = await visit.tool(name, old), await visit.tool(name, new)
        values["changes"] = await asyncio.to_thread(compare, *pair)
    except FailedPreconditionError as error:  # A broken tool can still be rolled back.
        values["refusal"] = str(error)
    return values | {"old": old, "new": new}


async def _about(visit: Visit, name: str, version: int) -> Values:
    """Of a broken tool, the service gives only the reason and any summary that it has stored."""
    try:
        return {"tool": await visit.tool(name, version), "version": version, "broken": ""}
    except FailedPreconditionError as error:
        listing = await visit.versions(name)
        stored = (each for each in listing.versions if each.version == (version or listing.current))
        tool = next(stored, pb.Tool(name=name, read_only=True))
        return {"tool": tool, "version": version, "broken": str(error)}


async def run(visit: Visit) -> Values:
    visit.principal.require("run")
    return await languages(visit)


async def languages(visit: Visit) -> Values:
    listing = await visit.service.list_runtimes(visit.principal, pb.ListRuntimesRequest())
    return {"runtimes": listing.runtimes}


async def calls(visit: Visit) -> Values:
    status = visit.query.get("status", "")
    if status not in ("", "failed", *_STATUSES):
        raise InvalidArgumentError(f'there is no status "{status[:50]}".')
    request = pb.ListCallsRequest(
        tool=visit.query.get("tool", "").strip(),
        status=_STATUSES.get(status),
        failed=status == "failed",
        before=visit.query.get("before", ""),
        limit=_CALLS_PER_PAGE + 1,
    )
    found = (await visit.service.list_calls(visit.principal, request)).calls
    return {
        "calls": found[:_CALLS_PER_PAGE],
        "has_more": len(found) > _CALLS_PER_PAGE,
        "statuses": _STATUSES,
    }


async def call(visit: Visit, call_id: str) -> Values:
    record = await visit.record(call_id)
    version, line, lines = record.result.version, record.result.error.line, []
    # A tool from the operator's folder has no versions, and may have changed since.
    if version and line:
        with contextlib.suppress(ToolcellError):  # It is gone, or the token may not read it.
            tool = await visit.tool(record.tool, version)
            if tool.registered <= record.started:  # Otherwise it only has a deleted tool's name.
                lines = list(enumerate(listings(tool)[0].lines, 1))[max(line - 4, 0) : line + 3]
    return {"call": record, "lines": lines}


async def sessions(visit: Visit) -> Values:
    listing = await visit.service.list_sessions(visit.principal, pb.ListSessionsRequest())
    return {"sessions": listing.sessions}


async def load(visit: Visit) -> Values:
    page = visit.service.metrics(visit.principal)
    return {"load": await asyncio.to_thread(summarize, page, visit.principal.tenant)}


async def missing(visit: Visit, path: str) -> Values:
    raise NotFoundError(f'the console has no page "{path[:200]}".')


PAGES: dict[str, Page] = {
    "/console/": tools,
    "/console/tools/{name}": tool,
    "/console/tools/{name}/source": source,
    "/console/tools/{name}/versions": versions,
    "/console/run": run,
    "/console/calls": calls,
    "/console/calls/{call_id}": call,
    "/console/sessions": sessions,
    "/console/load": load,
    "/console/languages": languages,
    "/console/{path}": missing,
}
