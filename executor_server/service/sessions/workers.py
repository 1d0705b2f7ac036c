"""Passes a request about a named session to the one worker that serves that name.

Otherwise every change of worker would be a hand-over, and lose the variables of most languages.
"""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message_factory import GetMessageClass

from toolcell import UnavailableError
from toolcell._shared.contract import FROM_SERVICE, SERVICE
from toolcell._shared.errors import ERRORS_BY_CODE

from ...access.principal import Principal
from ...config.settings import Settings

_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.max_reconnect_backoff_ms", 100)]

Answering = TypeVar("Answering", bound=Callable[[Principal, Any], Awaitable[Any]])
Streaming = TypeVar("Streaming", bound=Callable[[Principal, Any], AsyncGenerator[Any, None]])


class WorkerRouter:
    """Its methods wrap a method of the service, given the name of its RPC."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._channels: dict[int, grpc.aio.Channel] = {}

    def answering(self, rpc: str, local: Answering) -> Answering:
        async def route(principal: Principal, request: Any) -> Any:
            worker, request = await self._choose(principal, request)
            if worker is None:
                return await local(principal, request)
            async with contextlib.aclosing(self._forward(worker, rpc, principal, request)) as sent:
                replies = [reply async for reply in sent]
            return replies[0]

        return cast(Answering, route) if self._settings.worker_group else local

    def streaming(self, rpc: str, local: Streaming) -> Streaming:
        async def route(principal: Principal, request: Any) -> AsyncGenerator[Any, None]:
            worker, request = await self._choose(principal, request)
            replies = (
                local(principal, request)
                if worker is None
                else self._forward(worker, rpc, principal, request)
            )
            async with contextlib.aclosing(replies):
                async for reply in replies:
                    yield reply

        return cast(Streaming, route) if self._settings.worker_group else local

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close(None)

    async def _choose(self, principal: Principal, request: Any) -> tuple[int | None, Any]:
        """None for this worker. A stream's first message is read, and put back."""
        first = request
        if isinstance(request, AsyncIterator):
            if (first := await anext(request, None)) is None:
                return None, request
            request = _chained(first, request)
        name = getattr(first, "start", getattr(first, "file", first)).name
        worker = zlib.crc32(f"{principal.tenant}/{name}".encode()) % self._settings.workers
        assert self._settings.worker_group
        return None if worker == self._settings.worker_group.index else worker, request

    async def _forward(
        self, worker: int, rpc: str, principal: Principal, request: Any
    ) -> AsyncGenerator[Any, None]:
        if worker not in self._channels:
            address = self._settings.worker_address(worker)
            self._channels[worker] = grpc.aio.insecure_channel(address, _OPTIONS)
        if principal.holds:  # Two workers must not each hold room that the other waits for.
            principal.holds.request.release()
        reply_type = GetMessageClass(SERVICE.methods_by_name[rpc].output_type)
        method: Any = self._channels[worker].stream_stream(
            f"/{SERVICE.full_name}/{rpc}",
            lambda sent: sent.SerializeToString(),
            reply_type.FromString,
        )
        headers = {"authorization": principal.authorization, "traceparent": principal.traceparent}
        call = method(metadata=[(name, value) for name, value in headers.items() if value])
        sending = asyncio.create_task(_send(call, request))
        try:
            with _as_service_error():
                while (reply := await call.read()) is not grpc.aio.EOF:
                    yield reply
        except asyncio.CancelledError:
            if sending.done() and not sending.cancelled() and (error := sending.exception()):
                raise error from None
            raise
        finally:
            sending.cancel()
            call.cancel()


async def _send(call: Any, request: Any) -> None:
    try:
        if isinstance(request, AsyncIterator):
            async for message in request:
                await call.write(message)
        else:
            await call.write(request)
        await call.done_writing()
    except (grpc.aio.AioRpcError, asyncio.InvalidStateError):  # Reading gives the reason.
        pass
    except Exception:
        call.cancel()
        raise


async def _chained(first: Any, rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
    yield first
    async for message in rest:
        yield message


@contextlib.contextmanager
def _as_service_error() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        if (
            FROM_SERVICE in tuple(error.trailing_metadata() or ())
            and error.code() in ERRORS_BY_CODE
        ):
            raise ERRORS_BY_CODE[error.code()](error.details()) from None
        raise UnavailableError("the worker that has this session does not answer.") from None
