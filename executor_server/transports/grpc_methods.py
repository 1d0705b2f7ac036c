"""One gRPC method: check the token, make room for the request, read it, and send the replies.

On the wire, every request is a stream of messages. Each method is served as one, since gRPC would
otherwise read the whole request before its token could be checked.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from toolcell import InvalidArgumentError, ToolcellError, UnavailableError
from toolcell._shared.contract import FROM_SERVICE, SIZE_HEADER

from ..access.byte_budget import Hold
from ..access.principal import Principal
from ..config.settings import MIB, Settings
from ..service.service import Service

log = logging.getLogger("toolcell")

# Details travel in a header, and a client drops the whole reply if that is too large.
_MAX_DETAILS = 2000
# A message gets this long to cross, and one more second for each MiB.
_STALL_SECONDS = 60
# Python's asyncio client reports an error that comes during one of its writes as INTERNAL. So a
# refusal lets the first message arrive, and a failed batch lets the rest arrive, for this long.
_REFUSAL_DELAY_SECONDS = 0.1
_SKIP_SECONDS = 3
# If a stream ends while the client's side is open, gRPC resets it, and HAProxy 2.6 then drops the
# replies and the status that it has yet to pass on. So the client gets this long to close first.
_CLOSE_SECONDS = 0.5

Context = grpc.aio.ServicerContext[Any, Any]


class Method:
    def __init__(
        self,
        service: Service,
        settings: Settings,
        descriptor: MethodDescriptor,
        operation: Callable[..., Any],
    ) -> None:
        self._service, self._settings = service, settings
        self._descriptor, self._operation = descriptor, operation
        self._request_type = GetMessageClass(descriptor.input_type)
        self._is_two_way = descriptor.client_streaming
        self._patience = settings.session_idle if descriptor.name == "Session" else math.inf

    def handler(self) -> "grpc.RpcMethodHandler[Any, Any]":
        if self._descriptor.server_streaming:
            return grpc.stream_stream_rpc_method_handler(self._stream)
        return grpc.stream_unary_rpc_method_handler(self._answer)

    async def _answer(self, _: object, context: Context) -> bytes:
        try:
            principal, size = self._authenticate(context)
        except Exception as error:
            await self._abort(context, error)
        assert principal.holds
        request_hold, result_hold = principal.holds
        messages = None
        try:
            await self._service.intake.reserve(request_hold, size)
            if self._is_two_way:
                await context.send_initial_metadata(())
                messages = _Messages(
                    await self._first(context, request_hold), context, self._decode
                )
            reply = await self._operation(
                principal, messages or await self._first(context, request_hold)
            )
            data: bytes = reply.SerializeToString()
        except BaseException as error:
            result_hold.close()
            if not isinstance(error, Exception):
                raise
            if messages:
                await messages.skip_rest()
            await self._abort(context, error)
        finally:
            request_hold.release()
        _release_when_sent(result_hold)
        return data

    async def _stream(self, _: object, context: Context) -> None:
        messages = None
        try:
            principal, size = self._authenticate(context)
            with principal.releasing_holds() as holds:
                await self._service.intake.reserve(holds.request, size)
                await context.send_initial_metadata(())  # The SDK sends a large request on this.
                request = await self._first(context, holds.request)
                if self._is_two_way:
                    request = messages = _Messages(request, context, self._decode)
                async with contextlib.aclosing(self._operation(principal, request)) as replies:
                    del request  # The call frees its files once they are in its cell.
                    async for reply in replies:
                        await _write(context, reply.SerializeToString(), self._patience)
                        del reply
            if messages:
                await messages.skip_rest(_CLOSE_SECONDS)
        except grpc.aio.BaseError:  # The client has disconnected.
            return
        except Exception as error:
            if self._is_two_way and not messages:
                await asyncio.sleep(_REFUSAL_DELAY_SECONDS)
            elif messages and self._descriptor.name == "BatchStream":
                await messages.skip_rest()
            elif messages:
                await messages.ask_to_close()
            with contextlib.suppress(grpc.aio.InternalError):  # The client has left meanwhile.
                await self._abort(context, error)

    def _authenticate(self, context: Context) -> tuple[Principal, int]:
        """Also returns the size that the client has announced, or 0."""
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        principal = self._service.authenticate(
            headers.get("authorization"), headers.get("traceparent")
        )
        size = headers.get(SIZE_HEADER, "")[:12]
        return principal, min(int(size), self._settings.largest_request) if size.isdecimal() else 0

    async def _first(self, context: Context, hold: Hold) -> Any:
        async def read() -> bytes:
            if (data := await context.read()) is grpc.aio.EOF:
                raise InvalidArgumentError("the request has no message.")
            return data  # type: ignore[no-any-return]

        # A two-way stream may be silent for a while, so it must not take a lane of the others.
        pending = self._service.intake.read(hold, self._is_two_way, read)
        if hold.is_small:
            return self._decode(await pending)
        try:
            async with asyncio.timeout(_transfer_seconds(hold.size)):
                return self._decode(await pending)
        except TimeoutError:
            raise UnavailableError("the request took too long to arrive. Try again.") from None

    def _decode(self, data: bytes) -> Any:
        """Left to gRPC, a failure would be UNKNOWN, with a traceback in the log."""
        try:
            return self._request_type.FromString(data)
        except DecodeError:
            name = self._descriptor.input_type.full_name
            raise InvalidArgumentError(f"the request is not a valid {name}.") from None

    async def _abort(self, context: Context, error: Exception) -> NoReturn:
        if isinstance(error, ToolcellError):
            code, details = error._code, str(error)
        else:
            log.error("%s failed", self._descriptor.name, exc_info=error)
            code = grpc.StatusCode.INTERNAL
            details = "an unexpected error in toolcell; see the server's log."
        details = details.encode(errors="replace")[:_MAX_DETAILS].decode(errors="ignore")
        await context.abort(code, details, (FROM_SERVICE,))


class _Messages:
    """The requests of a two-way stream. None is kept once it has been taken."""

    _pending_reads: ClassVar[set[asyncio.Task[Any]]] = set()

    def __init__(self, first: Any, context: Context, decode: Callable[[bytes], Any]) -> None:
        self._first, self._context, self._decode = [first], context, decode
        self._reading: asyncio.Task[Any] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        if self._first:
            return self._first.pop()
        if (data := await self._next()) is grpc.aio.EOF:
            raise StopAsyncIteration
        return self._decode(data)

    async def skip_rest(self, seconds: float = _SKIP_SECONDS) -> bool:
        """Whether the client closed its side in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while await self._next() is not grpc.aio.EOF:
                    pass
                return True
        return False

    async def ask_to_close(self) -> None:
        """An empty event tells the client that an error follows."""
        if not await self.skip_rest(_REFUSAL_DELAY_SECONDS):
            with contextlib.suppress(UnavailableError, grpc.aio.BaseError):
                await _write(self._context, b"", _CLOSE_SECONDS)
                await self.skip_rest(_CLOSE_SECONDS)

    async def _next(self) -> Any:
        # gRPC leaks memory if a pending read is cancelled. Left alone, it ends with the call.
        if not self._reading:
            self._reading = asyncio.create_task(self._read())
            self._pending_reads.add(self._reading)
            self._reading.add_done_callback(self._pending_reads.discard)
        data = await asyncio.shield(self._reading)
        self._reading = None
        return data

    async def _read(self) -> Any:
        try:
            return await self._context.read()
        except grpc.aio.BaseError:  # The call has ended.
            return grpc.aio.EOF


async def _write(context: Context, data: bytes, most_seconds: float) -> None:
    try:
        async with asyncio.timeout(min(most_seconds, _transfer_seconds(len(data)))):
            await context.write(data)
    except TimeoutError:
        raise UnavailableError("the caller stopped reading, so the server dropped it.") from None


def _release_when_sent(hold: Hold) -> None:
    """gRPC sends a single reply after the handler has returned, but in the same task."""
    if hold.is_small or not (task := asyncio.current_task()):
        return hold.release()
    timer = asyncio.get_running_loop().call_later(_transfer_seconds(hold.size), task.cancel)
    task.add_done_callback(lambda _: timer.cancel())
    task.add_done_callback(lambda _: hold.release())
    return None


def _transfer_seconds(size: int) -> float:
    return _STALL_SECONDS + size / MIB
