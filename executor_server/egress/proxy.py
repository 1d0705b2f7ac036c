"""An HTTP proxy for one call. It checks every connection, and tunnels HTTPS without reading it."""

import asyncio
import contextlib
import os
import re
import socket
from urllib.parse import urlsplit

import h11

from ..config.hosts import Address, as_address
from .policy import Policy
from .tunnels import Tunnel

_CONNECT_SECONDS = 15
_HALF_CLOSED_SECONDS = 3
_KEEPALIVE_SECONDS = 60
_READ_SIZE = 1 << 16
_MAX_DENIALS = 10
_HOST = re.compile(r"[a-z0-9_.:-]{1,253}")
_LENGTH_HEADERS = {b"content-length", b"transfer-encoding"}
_HOP_HEADERS = (
    b"host",
    b"connection",
    b"proxy-connection",
    b"proxy-authorization",
    b"keep-alive",
    b"upgrade",
)
_CLOSE = ((b"Connection", b"close"),)
_UPGRADE = ((b"Connection", b"Upgrade"), (b"Upgrade", b"websocket"))

PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")

_Headers = tuple[tuple[bytes, bytes], ...]
_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class Proxy:
    def __init__(self, policy: Policy) -> None:
        self._policy: Policy | None = policy
        self._writers: set[asyncio.StreamWriter] = set()
        # HTTP clients often hide the proxy's response, so these are added to the call's result.
        self.denials: list[str] = []

    async def serve(self, tunnel: Tunnel) -> None:
        client = h11.Connection(h11.SERVER)
        try:
            async with asyncio.timeout(None) as deadline:
                # A client that gives up on a silent origin looks like one that has only stopped
                # sending. Without a limit, such connections would use up the cell's tunnels.
                now = asyncio.get_running_loop().time
                tunnel.on_end = lambda: deadline.reschedule(now() + _HALF_CLOSED_SECONDS)
                try:
                    request = await _read_request(client, tunnel)
                    if isinstance(request, h11.Request):
                        await self._handle(client, request, tunnel)
                finally:
                    tunnel.on_end = lambda: None
        except _Refusal as refusal:
            await tunnel.write(_response(refusal.status, refusal.reason))
        except (h11.ProtocolError, OSError) as error:
            if client.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                await tunnel.write(_response(502, f"the request failed: {str(error)[:200]}"))

    async def _handle(self, client: h11.Connection, request: h11.Request, tunnel: Tunnel) -> None:
        if (request.method, request.target) == (b"DELETE", b"/"):
            self._policy = None
            for writer in self._writers:
                writer.transport.abort()
            raise _Refusal(200, "the network is off")
        host, port, path = _destination(request)
        upstream = await asyncio.open_connection(sock=await self._connect(host, port))
        self._writers.add(upstream[1])
        try:
            if request.method == b"CONNECT":
                accepted = h11.Response(status_code=200, headers=[], reason="OK")
                await tunnel.write(client.send(accepted))
                await _splice(client, tunnel, upstream)
            elif dict(request.headers).get(b"upgrade", b"").lower() == b"websocket":
                # It gets no more than a CONNECT to the same place would.
                handshake = _for_origin(request, host, port, path, _UPGRADE)
                upstream[1].write(h11.Connection(h11.CLIENT).send(handshake))
                await _splice(client, tunnel, upstream)
            else:
                await _relay(client, _for_origin(request, host, port, path), tunnel, upstream)
        finally:
            self._writers.discard(upstream[1])
            upstream[1].transport.abort()

    async def open(self, host: str, port: int) -> socket.socket | None:
        """For a client that cannot be told why it failed, so the reason goes to `denials`."""
        try:
            return await self._connect(host, port)
        except _Refusal as refusal:
            self._deny(refusal.reason)
            return None

    async def _connect(self, host: str, port: int) -> socket.socket:
        policy = self._policy
        if policy is None:
            raise self._deny("the network is off.")
        if reason := policy.refuse_host(host, port):
            raise self._deny(reason)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                upstream = await self._connect_checked(policy, host, port)
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            cause = os.strerror(number) if number > 0 else str(error) or "timed out"
            raise _Refusal(502, f"cannot connect to {host}:{port}: {cause}") from None
        if self._policy is None:
            upstream.close()
            raise self._deny("the network is off.")
        return upstream

    async def _connect_checked(self, policy: Policy, host: str, port: int) -> socket.socket:
        """Connect to a checked IP address, and not by name: a second look-up could differ."""
        found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(filter(None, (as_address(str(row[4][0])) for row in found))))
        refusals = {address: policy.refuse_address(host, port, address) for address in addresses}
        allowed = [address for address, reason in refusals.items() if not reason]
        if not allowed:
            raise self._deny(next(iter(refusals.values()), None) or f"{host} has no address.")
        for address in allowed[:-1]:
            with contextlib.suppress(OSError):
                async with asyncio.timeout(_CONNECT_SECONDS / 5):
                    return await _connect_to(address, port)
        return await _connect_to(allowed[-1], port)

    def _deny(self, reason: str) -> _Refusal:
        if reason not in self.denials and len(self.denials) < _MAX_DENIALS:
            self.denials.append(reason)
        return _Refusal(403, reason)


async def _connect_to(address: Address, port: int) -> socket.socket:
    upstream = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        upstream.setblocking(False)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A tool's own keep-alives go no further than its cell.
        upstream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
        await asyncio.get_running_loop().sock_connect(upstream, (str(address), port))
    except BaseException:
        upstream.close()
        raise
    return upstream


def _response(status: int, reason: str) -> bytes:
    text = re.sub(r"[^ -~]", "?", f"toolcell: {reason}")
    head = f"HTTP/1.1 {status} {text}\r\nConnection: close\r\nContent-Type: text/plain\r\n"
    head += "Proxy-Status: toolcell\r\n"  # Some clients hide the reason in the first line.
    return f"{head}Content-Length: {len(text) + 1}\r\n\r\n{text}\n".encode()


async def _read_request(client: h11.Connection, tunnel: Tunnel) -> h11.Event:
    try:
        request = await _next_event(client, tunnel)
    except h11.RemoteProtocolError as error:
        raise _Refusal(error.error_status_hint, f"a bad request: {str(error)[:200]}") from None
    # With both headers, the origin could disagree on the length: request smuggling.
    if isinstance(request, h11.Request) and dict(request.headers).keys() >= _LENGTH_HEADERS:
        raise _Refusal(400, "send Content-Length or Transfer-Encoding, not both")
    return request


def _destination(request: h11.Request) -> tuple[str, int, str]:
    target = request.target.decode("ascii", "replace")
    is_tunnel = request.method == b"CONNECT"
    with contextlib.suppress(ValueError):
        url = urlsplit(f"//{target}" if is_tunnel else target)
        host, port = (url.hostname or "").removesuffix("."), url.port
        port = port if is_tunnel or port is not None else 80
        if _HOST.fullmatch(host) and port and (is_tunnel or url.scheme == "http"):
            path = (url.path or "/") + (f"?{url.query}" if url.query else "")
            return str(as_address(host) or host), port, path
    raise _Refusal(400, "this is a proxy: send CONNECT HOST:PORT, or a whole http:// URL")


def _for_origin(
    request: h11.Request, host: str, port: int, path: str, hop: _Headers = _CLOSE
) -> h11.Request:
    authority = (f"[{host}]" if ":" in host else host) + ("" if port == 80 else f":{port}")
    headers = [(b"Host", authority.encode()), *hop]
    headers += [pair for pair in request.headers.raw_items() if pair[0].lower() not in _HOP_HEADERS]
    return h11.Request(method=request.method, target=path, headers=headers)


async def _next_event(
    connection: h11.Connection, source: Tunnel | asyncio.StreamReader
) -> h11.Event:
    while not isinstance(event := connection.next_event(), h11.Event):
        if event is h11.PAUSED:
            return h11.ConnectionClosed()
        data = await (source.read() if isinstance(source, Tunnel) else source.read(_READ_SIZE))
        connection.receive_data(data)
    return event


async def _splice(client: h11.Connection, tunnel: Tunnel, upstream: _Streams) -> None:
    reader, writer = upstream

    async def send() -> None:
        with contextlib.suppress(OSError, RuntimeError):
            writer.write(client.trailing_data[0])
            while data := await tunnel.read():
                writer.write(data)
                await writer.drain()
            writer.write_eof()

    sender = asyncio.create_task(send())
    try:
        while data := await reader.read(_READ_SIZE):
            await tunnel.write(data)
    finally:
        sender.cancel()


async def _relay(
    client: h11.Connection, request: h11.Request, tunnel: Tunnel, upstream: _Streams
) -> None:
    """One request and its response. The next one needs a new connection, and so a new check."""
    reader, writer = upstream
    origin = h11.Connection(h11.CLIENT)

    async def send_body() -> None:
        with contextlib.suppress(OSError, RuntimeError, h11.ProtocolError):
            while origin.our_state is h11.SEND_BODY:
                writer.write(origin.send(await _next_event(client, tunnel)) or b"")
                await writer.drain()

    writer.write(origin.send(request))
    sender = asyncio.create_task(send_body())
    try:
        while client.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event = await _next_event(origin, reader)
            if isinstance(event, h11.Response):
                headers = [
                    pair for pair in event.headers.raw_items() if pair[0].lower() != b"connection"
                ]
                headers.append((b"Connection", b"close"))
                event = h11.Response(
                    status_code=event.status_code, headers=headers, reason=event.reason
                )
            elif isinstance(event, h11.InformationalResponse):
                event = h11.InformationalResponse(
                    status_code=event.status_code, headers=event.headers
                )
            await tunnel.write(client.send(event) or b"")
    finally:
        sender.cancel()
