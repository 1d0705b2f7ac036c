"""One request to a route under /v1: read its body, ask the service, and write the answer."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Send

from toolcell._shared.units import format_size

from ...access.principal import Principal
from ...service.service import Service
from ..disconnect import cancel_on_disconnect
from . import bodies
from .errors import BadRequest, failure, json_response
from .routes import Route

NDJSON = "application/x-ndjson"

_STREAM_HEADERS = [(b"content-type", NDJSON.encode()), (b"x-accel-buffering", b"no")]


async def handle_route(
    route: Route, service: Service, largest: int, principal: Principal, request: Request, send: Send
) -> Response | None:
    """Returns the response, unless it was streamed."""
    body = route.body and bodies.decode(await _read(request, largest), route.body)
    if route.streaming and (not route.unary or NDJSON in request.headers.get("accept", "")):
        events = route.streaming.invoke(service, principal, body, **request.path_params)
        await cancel_on_disconnect(request.receive, _stream(events, route.streaming.shape, send))
        return None
    assert route.unary
    asked = route.unary.invoke(service, principal, body, **request.path_params)
    reply = await cancel_on_disconnect(request.receive, asked)
    if not route.unary.shape:
        return Response(status_code=route.status)
    return json_response(route.unary.shape.of(reply), route.status)


async def _read(request: Request, largest: int) -> bytearray:
    headers = request.headers
    declared = int(headers.get("content-length", 0))
    kind = headers.get("content-type", "").partition(";")[0].strip().lower()
    # A web page can send other content types to any site with no CORS preflight.
    if kind != "application/json" and (kind or declared or "transfer-encoding" in headers):
        raise BadRequest(
            415,
            'the body must be JSON. Send "content-type: application/json", as curl --json does.',
        )
    _check_size(declared, largest)
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        _check_size(len(data), largest)
    return data


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise BadRequest(
            413,
            f"the body is over the limit of {format_size(largest)}. Send less, or have the "
            "operator raise max_input, max_source or max_files_in.",
        )


async def _stream(events: AsyncGenerator[Any, None], shape: Any, send: Send) -> None:
    async def write(line: object) -> None:
        data = msgspec.json.encode(line) + b"\n"
        await send({"type": "http.response.body", "body": data, "more_body": True})

    async with contextlib.aclosing(events):
        # Wait for the first event before sending 200, so that an early error gets its own status.
        event = await anext(events, None)
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            while event is not None:
                await write(shape.of(event))
                event = await anext(events, None)
        except Exception as error:
            await write(failure(error))
    await send({"type": "http.response.body"})
