"""Serves a session's port: installs that a step asks for, and the transfer of its variables."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable

import msgspec

from toolcell import InvalidArgumentError, ToolcellError

from ...cellkit import wire
from ...egress.tunnels import Tunnel

_HEADER = re.compile(rb"(install|save|restore) (\d{1,5})\n")
_MAX_HEADER = 20

# Takes the rest of a connection's bytes, and returns the value to answer with.
Verb = Callable[[AsyncIterator[bytes]], Awaitable[object]]


async def serve_port(verb: str, answer: Verb, tunnel: Tunnel) -> None:
    """Each kind of request to a session may use one verb."""
    try:
        value = await answer(await _open(verb, tunnel))
        reply = wire.tool_reply("value", msgspec.json.encode(value))
    except ToolcellError as error:
        reply = wire.tool_reply(error._code.name.lower(), str(error).encode())
    await tunnel.write(reply)


async def send_variables(content: AsyncIterator[bytes], tunnel: Tunnel) -> None:
    await _open("restore", tunnel)
    async for data in content:
        await tunnel.write(data)


async def read_dependencies(body: AsyncIterator[bytes]) -> list[str]:
    try:
        return msgspec.json.decode(b"".join([data async for data in body]), type=list[str])
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidArgumentError("send the dependencies as a JSON list of strings.") from None


async def _open(verb: str, tunnel: Tunnel) -> AsyncIterator[bytes]:
    start = b""
    while b"\n" not in start and len(start) < _MAX_HEADER and (more := await tunnel.read()):
        start += more
    header = _HEADER.match(start)
    if not header or header[1] != verb.encode():
        raise InvalidArgumentError(f"only `{verb} LENGTH` can be asked for now.")
    return _body(start[header.end() :], None if verb == "save" else int(header[2]), tunnel)


async def _body(data: bytes, size: int | None, tunnel: Tunnel) -> AsyncIterator[bytes]:
    """With no size, it lasts until the other side is done."""
    received = len(data)
    yield data
    while (size is None or received < size) and (data := await tunnel.read()):
        received += len(data)
        yield data
