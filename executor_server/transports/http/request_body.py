"""Reads a request's body, whole or line by line, only as the server has room for it."""

import asyncio
from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.types import Message, Receive

from toolcell._shared.units import format_size

from ...access.byte_budget import Hold
from ...service.service import Service
from .connection import STALL_SECONDS
from .errors import BadRequest

NDJSON = "application/x-ndjson"


def content_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def within_budget(service: Service, hold: Hold, request: Request, is_upload: bool) -> Receive:
    """It also drops a sender that stalls."""
    is_whole = not is_upload and content_type(request) != NDJSON
    declared = int(request.headers.get("content-length", 0)) if is_whole else 0
    has_more = True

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


async def read_whole(request: Request, largest: int) -> bytearray:
    headers, kind = request.headers, content_type(request)
    declared = int(headers.get("content-length", 0))
    # A web page can send other content types to any site with no CORS preflight.
    if kind != "application/json" and (kind or declared or "transfer-encoding" in headers):
        raise BadRequest(
            415,
            'the body must be JSON. Send "content-type: application/json", as curl --json does.',
        )
    _check_size("the body", declared, largest)
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        _check_size("the body", len(data), largest)
    return data


async def read_lines(request: Request, largest: int) -> AsyncIterator[bytearray]:
    """Each with its line end."""
    line = bytearray()
    async for chunk in request.stream():
        *ends, start = chunk.split(b"\n")
        for end in ends:
            yield line + end + b"\n"
            line.clear()
        line += start
        _check_size("a line", len(line), largest)
    yield line


def _check_size(what: str, size: int, largest: int) -> None:
    if size > largest:
        raise BadRequest(
            413,
            f"{what} is over the limit of {format_size(largest)}. Send less, or have the "
            "operator raise max_input, max_source or max_files_in.",
        )
