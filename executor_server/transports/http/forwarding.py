"""Passes a request on to the first worker, which keeps every MCP session."""

import asyncio
from pathlib import Path

import h11
from starlette.requests import Request
from starlette.types import Send

from toolcell import UnavailableError

from ..disconnect import cancel_on_disconnect

_READ_SIZE = 1 << 16


async def forward(socket_path: Path, request: Request, send: Send) -> None:
    try:
        reader, writer = await asyncio.open_unix_connection(socket_path)
    except OSError:
        raise UnavailableError("the worker that serves MCP has stopped.") from None
    try:
        peer = h11.Connection(h11.CLIENT)
        # The checks of hosts and origins have been made here already.
        headers = [each for each in request.headers.raw if each[0] not in (b"host", b"origin")]
        head = h11.Request(method=request.method, target="/mcp", headers=[*headers, (b"host", b"")])
        writer.write(peer.send(head) or b"")
        async for chunk in request.stream():
            writer.write(peer.send(h11.Data(chunk)) or b"")
        writer.write(peer.send(h11.EndOfMessage()) or b"")
        await cancel_on_disconnect(request.receive, _relay(peer, reader, send))
    finally:
        writer.close()


async def _relay(peer: h11.Connection, reader: asyncio.StreamReader, send: Send) -> None:
    while not isinstance(event := peer.next_event(), h11.EndOfMessage):
        if event is h11.NEED_DATA:
            peer.receive_data(await reader.read(_READ_SIZE))
        elif isinstance(event, h11.Response):
            headers = [each for each in event.headers if each[0] != b"date"]
            start = {"type": "http.response.start", "status": event.status_code}
            await send(start | {"headers": headers})
        elif isinstance(event, h11.Data):
            await send({"type": "http.response.body", "body": event.data, "more_body": True})
    await send({"type": "http.response.body"})
