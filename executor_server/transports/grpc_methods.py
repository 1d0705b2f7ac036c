"""One gRPC method: check the token, make room for the request, read it, and send the replies.

On the wire, every request is a stream of messages. Each method is served as one, since gRPC would
otherwise read the whole request before its token could be checked.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import Any, NoReturn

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
_REFUSAL_DELAY_SECONDS = 0.1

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
        self._reads: set[asyncio.Future[Any]] = set()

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
        try:
            await self._service.intake.reserve(request_hold, size)
            reply = await self._operation(principal, await self._first(context, request_hold))
            data: bytes = reply.SerializeToString()
        except BaseException as error:
            result_hold.release()
            if not isinstance(error, Exception):
                raise
            await self._abort(context, error)
        finally:
            request_hold.release()
        _release_when_sent(result_hold)
        return data

    async def _stream(self, _: object, context: Context) -> None:
        failure: Exception | None = None
        is_open = False
        try:
            principal, size = self._authenticate(context)
            with principal.releasing_holds() as holds:
                await self._service.intake.reserve(holds.request, size)
                await context.send_initial_metadata(())  # The SDK sends a large request on this.
                is_open = True
                first = [await self._first(context, holds.request)]
                request = self._messages(first, context) if self._is_two_way else first.pop()
                async with contextlib.aclosing(self._operation(principal, request)) as replies:
                    async for reply in replies:
                        data = reply.SerializeToString()
                        async with asyncio.timeout(_transfer_seconds(len(data))):
                            await context.write(data)
                        del reply, data
        except grpc.aio.BaseError:  # The client has disconnected.
            return
        except TimeoutError:
            failure = UnavailableError("the caller stopped reading, so the server dropped it.")
        except Exception as error:
            failure = error
        if failure:
            if self._is_two_way and not is_open:
                # A refusal that overtakes the first message reaches some clients as INTERNAL.
                await asyncio.sleep(_REFUSAL_DELAY_SECONDS)
            await self._abort(context, failure)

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

    async def _messages(self, first: list[Any], context: Context) -> AsyncIterator[Any]:
        yield first.pop()
        while True:
            # gRPC leaks memory if a pending read is cancelled. Left alone, it ends with the call.
            self._reads.add(read := asyncio.create_task(_read(context)))
            read.add_done_callback(self._reads.discard)
            unread = [await asyncio.shield(read)]
            del read
            if unread[0] is grpc.aio.EOF:
                return
            yield self._decode(unread.pop())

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


async def _read(context: Context) -> Any:
    try:
        return await context.read()
    except grpc.aio.BaseError:  # The call has ended.
        return grpc.aio.EOF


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
