"""One request to a route under /v1: read its body, ask the service, and write the answer."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Send

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...service.service import Service
from ..disconnect import cancel_on_disconnect
from . import bodies, queries
from .connection import LOST
from .errors import failure, json_response
from .files import receive_file, send_file
from .replies import BatchResult
from .request_body import NDJSON, content_type, read_lines, read_whole
from .routes import Route, batch_request

_STREAM_HEADERS = [(b"content-type", NDJSON.encode()), (b"x-accel-buffering", b"no")]


async def handle_route(
    route: Route, service: Service, largest: int, principal: Principal, request: Request, send: Send
) -> Response | None:
    """Returns the response, unless it was streamed."""
    if route.body and request.scope["query_string"] and "version" in request.query_params:
        # If it were ignored, another version than the caller meant would run.
        raise InvalidArgumentError('"version" goes in the body here, and not in the query.')
    if route.is_batch and content_type(request) == NDJSON:
        await _batch_in_lines(route, service, largest, principal, request, send)
        return None
    if route.is_upload:
        assert route.unary and principal.holds
        chunks = receive_file(request, principal.holds.request)
        stored = await route.unary.invoke(service, principal, chunks)
        return json_response(route.unary.shape.of(stored), route.status)
    body: object = route.body and bodies.decode(await read_whole(request, largest), route.body)
    if route.query:
        body = queries.decode(request.query_params, route.query)
    is_streamed = route.streaming and NDJSON in request.headers.get("accept", "")
    operation = route.streaming if is_streamed or not route.unary else route.unary
    assert operation
    asked = operation.invoke(service, principal, body, **request.path_params)
    del body  # The call frees its files once they are in its cell.
    if operation is route.streaming:
        await cancel_on_disconnect(request.receive, _stream(asked, operation.shape, send))
        return None
    if route.is_download:
        await cancel_on_disconnect(request.receive, send_file(asked, request.method, send))
        return None
    reply = await cancel_on_disconnect(request.receive, asked)
    if not operation.shape:
        return Response(status_code=route.status)
    return json_response(operation.shape.of(reply), route.status)


async def _batch_in_lines(
    route: Route, service: Service, largest: int, principal: Principal, request: Request, send: Send
) -> None:
    """The first line is the usual body, and each later line is one more item."""
    lost = request.scope[LOST] = asyncio.Event()

    async def parts() -> AsyncIterator[pb.BatchRequest]:
        assert route.body and principal.holds
        is_first = True
        async for line in read_lines(request, largest):
            if line.strip():
                body = bodies.decode(line if is_first else b'{"items":[%s]}' % line, route.body)
                yield batch_request(body, **request.path_params)
            if not is_first:
                principal.holds.request.shrink(len(line))
            is_first = is_first and not line.strip()

    async def receive_no_body() -> Message:
        await lost.wait()
        return {"type": "http.disconnect"}

    results = service.batch_stream(principal, parts())
    await cancel_on_disconnect(receive_no_body, _stream(results, BatchResult, send))


async def send_and_drain(response: Response, send: Send) -> None:
    """Returns when the client has taken nearly all of the response, or has been dropped."""
    start = {"type": "http.response.start", "status": response.status_code}
    await send(start | {"headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    await send({"type": "http.response.body"})


async def _stream(events: AsyncGenerator[Any, None], shape: Any, send: Send) -> None:
    async def write(line: object) -> None:
        data = msgspec.json.encode(line) + b"\n"
        await send({"type": "http.response.body", "body": data, "more_body": True})
        # Each send first waits for the one before, so this waits for the client to take the line.
        await send({"type": "http.response.body", "more_body": True})

    async with contextlib.aclosing(events):
        # Wait for the first event before sending 200, so that an early error gets its own status.
        event = await anext(events, None)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while event is not None:
                await write(shape.of(event))
                event = await anext(events, None)
        except ClientDisconnect:
            raise
        except Exception as error:
            await write(failure(error))
    await send({"type": "http.response.body"})
