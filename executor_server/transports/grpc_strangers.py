"""Keeps the methods that need no token, health and reflection, from filling the server's memory.

gRPC has one size limit for all methods, and does not tell a message's size before it is read. But
the requests of these are tiny, so one that takes a while is large or idle, and may be cut off.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from typing import Any

import grpc

from toolcell import UnauthenticatedError

from ..service.service import Service
from .grpc_methods import Context

_MAX_READS = 2
_MAX_REQUEST = 4096
_PATIENCE_SECONDS = 0.05
_REFUSAL = "too many requests without a token are being read. Try again, or send a token."


class StrangerGuard(grpc.GenericRpcHandler):
    """Stands for the server while those services add their handlers to it."""

    def __init__(self, server: grpc.aio.Server, service: Service) -> None:
        self._service = service
        self._handlers: list[grpc.GenericRpcHandler] = []
        self._reads: dict[asyncio.Timeout, float] = {}
        server.add_generic_rpc_handlers([self])

    def add_generic_rpc_handlers(self, handlers: Iterable[grpc.GenericRpcHandler]) -> None:
        self._handlers += handlers

    def add_registered_method_handlers(self, *_: object) -> None:
        """The generic handlers serve the same methods."""

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        handler: Any = next(filter(None, (each.service(details) for each in self._handlers)), None)
        with contextlib.suppress(UnauthenticatedError):
            headers: dict[str, Any] = dict(details.invocation_metadata)
            self._service.authenticate(headers.get("authorization"))
            return handler
        return handler and self._guarded(handler)

    def _guarded(self, handler: Any) -> Any:
        async def serve(_: object, context: Context) -> None:
            requests = self._requests(context)
            if handler.stream_stream:
                async for reply in handler.stream_stream(requests, context):
                    await context.write(reply)
            elif (request := await anext(requests, None)) is not None:
                reply = await (handler.unary_unary or handler.unary_stream)(request, context)
                if handler.unary_unary:
                    await context.write(reply)

        coders = (handler.request_deserializer, handler.response_serializer)
        return grpc.stream_stream_rpc_method_handler(serve, *coders)

    async def _requests(self, context: Context) -> AsyncIterator[Any]:
        loop = asyncio.get_running_loop()
        while True:
            try:
                async with asyncio.timeout(None) as deadline:
                    self._reads[deadline] = loop.time()
                    for older, since in list(self._reads.items())[:-_MAX_READS]:
                        if older.when() is None:
                            older.reschedule(since + _PATIENCE_SECONDS)
                    request = await context.read()
            except TimeoutError:
                await context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, _REFUSAL)
            finally:
                del self._reads[deadline]
            if request is grpc.aio.EOF:
                return
            if request.ByteSize() > _MAX_REQUEST:  # A stream would keep it.
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "the request is too large.")
            yield request
