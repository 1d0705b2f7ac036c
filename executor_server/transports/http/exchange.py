"""One request to a route under /v1: read its body, ask the service, and write the answer."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Receive, Send

from toolcell._shared.units import format_size

from ...access.byte_budget import Hold
from ...access.principal import Principal
from ...service.service import Service
from ..disconnect import cancel_on_disconnect
from . import bodies
from .connection import STALL_SECONDS
from .errors import BadRequest, failure, json_response
from .routes import Route

NDJSON = "application/x-ndjson"

_STREAM_HEADERS = [(b"content-type", NDJSON.encode()), (b"x-accel-buffering", b"no")]


async def handle_route(
    route: Route, service: Service, largest: int, principal: Principal, request: Request, send: Send
) -> Response | None:
    """Returns the response, unless it was streamed."""
    body = route.body and bodies.decode(await _read(request, largest), route.body)
    is_streamed = route.streaming and NDJSON in request.headers.get("accept", "")
    operation = route.streaming if is_streamed or not route.unary else route.unary
    assert operation
    asked = operation.invoke(service, principal, body, **request.path_params)
    del body  # The call frees its files once they are in its cell.
    if operation is route.streaming:
        await cancel_on_disconnect(request.receive, _stream(asked, operation.shape, send))
        return None
    reply = await cancel_on_disconnect(request.receive, asked)
    if not operation.shape:
        return Response(status_code=route.status)
    return json_response(operation.shape.of(reply), route.status)


def within_budget(service: Service, hold: Hold, request: Request) -> Receive:
    """Receives a body only as the server has room for it, and drops a sender that stalls."""
    declared, has_more = int(request.headers.get("content-length", 0)), True

    async def receive() -> Message:
        nonlocal has_more
        if not has_more:
            return await request.receive()
        if declared and not hold.size:
            await service.intake.reserve(hold, declared)
        try:
            async with asyncio.timeout(STALL_SECONDS):
                message = await request.receive()
        except TimeoutError:
            raise BadRequest(408, "the body stopped arriving.", connection="close") from None
        has_more = message.get("more_body", False)
        if not declared:
            await service.intake.reserve(hold, len(message.get("body", b"")))
        return message

    return receive


async def send_and_drain(response: Response, send: Send) -> None:
    """Returns when the client has taken nearly all of the response, or has been dropped."""
    start = {"type": "http.response.start", "status": response.status_code}
    await send(start | {"headers": response.raw_headers})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    await send({"type": "http.response.body"})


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
        except Exception as error:
            await write(failure(error))
    await send({"type": "http.response.body"})
