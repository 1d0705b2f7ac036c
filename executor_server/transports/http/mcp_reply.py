"""The reply to an MCP request: plain JSON, or an event stream if a notification goes first.

The library chooses one of the two for all requests. Clients limit the size of an event, which an
image can pass, so a stream is used only where it is needed.
"""

from starlette.requests import Request
from starlette.types import Message, Send

_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class McpReply:
    def __init__(self, request: Request, send: Send) -> None:
        self._send = send
        self._may_stream = "text/event-stream" in request.headers.get("accept", "")
        self._is_stream = False
        self._body = b""

    async def send_ahead(self, message: bytes) -> None:
        if not self._may_stream:
            return
        if not self._is_stream:
            self._is_stream = True
            await self._send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        await self._send_event(message, is_last=False)

    async def send(self, message: Message) -> None:
        """For the library's own reply."""
        self._may_stream = False
        if not self._is_stream:
            await self._send(message)
        elif message["type"] == "http.response.body":
            self._body += message.get("body", b"")
            if not message.get("more_body"):
                await self._send_event(self._body, is_last=True)

    async def _send_event(self, data: bytes, is_last: bool) -> None:
        event = data and b"event: message\ndata: %b\n\n" % data
        await self._send({"type": "http.response.body", "body": event, "more_body": not is_last})
