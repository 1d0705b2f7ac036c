"""A session's files as raw bytes, a piece at a time in either direction."""

import contextlib
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator
from urllib.parse import quote

from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from toolcell._shared.contract import FILE_CHUNK
from toolcell.v1 import toolcell_pb2 as pb

from ...access.byte_budget import Hold
from .errors import failure

log = logging.getLogger("toolcell")

# Untrusted code wrote the file, so a browser must not run it as a page or a script of this origin,
# or hand it to a page of another.
_INERT = {
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox; default-src 'none'",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


async def receive_file(request: Request, hold: Hold) -> AsyncIterator[pb.FileChunk]:
    """A body that is cut off raises before `last`, so nothing is stored."""
    yield pb.FileChunk(file=pb.SessionFile(**request.path_params))
    async for piece in request.stream():
        for start in range(0, len(piece), FILE_CHUNK):
            yield pb.FileChunk(content=piece[start : start + FILE_CHUNK])
        hold.shrink(len(piece))
    yield pb.FileChunk(last=True)


async def send_file(chunks: AsyncGenerator[pb.FileChunk, None], verb: str, send: Send) -> None:
    async with contextlib.aclosing(chunks):
        # Wait for the first chunk before sending 200, so that an early error gets its own status.
        first = await anext(chunks)
        await send({"type": "http.response.start", "status": 200, "headers": _headers(first.info)})
        chunk = None if verb == "HEAD" else first
        try:
            while chunk is not None:
                await send({"type": "http.response.body", "body": chunk.content, "more_body": True})
                chunk = await anext(chunks, None)
            await send({"type": "http.response.body"})
        except ClientDisconnect:
            raise
        except Exception as error:  # The connection closes short of the length that it promised.
            log.warning("a download was cut off: %s", failure(error).error.message)


def _headers(info: pb.FileInfo) -> list[tuple[bytes, bytes]]:
    name = info.path.rpartition("/")[2]
    plain = re.sub(r"[^A-Za-z0-9 ._-]", "_", name)
    disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
    headers = _INERT | {
        "content-type": info.media_type or "application/octet-stream",
        "content-length": str(info.size),
        "content-disposition": disposition,
    }
    return [(key.encode(), value.encode()) for key, value in headers.items()]
