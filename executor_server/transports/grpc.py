"""The gRPC transport, with standard health checking and reflection."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from toolcell import InvalidArgumentError, ToolcellError, UnavailableError
from toolcell._shared.contract import FROM_SERVICE, SERVICE

from ..access.principal import Principal
from ..config.settings import Settings
from ..service.service import Service

log = logging.getLogger("toolcell")

# Details travel in a header, and a client drops the whole reply if that is too large.
_MAX_DETAILS = 2000

_MAX_PENDING = 100_000
_OPTIONS = (
    # gRPC hands us calls one at a time. Past 1,000 that wait, or after 30 s, it would drop them as
    # CANCELLED, with no reason. The pool's own refusal says what happened and what to do.
    ("grpc.server.max_pending_requests", _MAX_PENDING),
    ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING),
    ("grpc.server_max_unrequested_time_in_server", 3600),
    # A caller that vanished would otherwise hold its session or batch for up to two hours.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # By default, a client's third keepalive ping during a quiet call ends its connection.
    ("grpc.http2.max_ping_strikes", 0),
)

_Context = grpc.aio.ServicerContext[Any, Any]


def _operations(service: Service) -> dict[str, Callable[..., Any]]:
    """The handler of each method in toolcell.proto. It takes the principal and the request."""
    return {
        "Execute": service.execute,
        "Run": service.run,
        "Call": service.call,
        "Stream": service.stream,
        "Batch": service.batch,
        "Session": service.session,
        "RegisterTool": service.register_tool,
        "RegisterToolWithProgress": service.register_tool_with_progress,
        "GetTool": service.get_tool,
        "ListTools": service.list_tools,
        "DeleteTool": service.delete_tool,
        "ListRuntimes": service.list_runtimes,
        "RegisterRuntime": service.register_runtime,
        "DeleteRuntime": service.delete_runtime,
    }


class GrpcTransport:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._server = grpc.aio.server(
            options=[
                *_OPTIONS,
                ("grpc.max_receive_message_length", min(settings.largest_request, 2**31 - 1)),
                ("grpc.so_reuseport", int(bool(settings.worker_group))),
            ]
        )
        operations = _operations(service)
        handlers = {
            method.name: _method_handler(
                service, method, operations[method.name], settings.session_idle
            )
            for method in SERVICE.methods
        }
        generic = grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)
        self._server.add_generic_rpc_handlers([generic])
        self._readiness, self._credentials = service.readiness, _credentials(settings)
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
        reflection.enable_server_reflection(names, self._server)

    async def start(self, address: str) -> str:
        """Listen, and return the address with its real port."""
        mask = os.umask(0o077)  # A Unix socket is for its owner alone.
        try:
            if self._credentials:
                port = self._server.add_secure_port(address, self._credentials)
            else:
                port = self._server.add_insecure_port(address)
            await self._set_health(self._readiness.problem is None)
            self._readiness.listeners.append(self._set_health)
            await self._server.start()
        except RuntimeError:
            raise UnavailableError(f"cannot listen on {address}. Change --listen.") from None
        finally:
            os.umask(mask)
        return address if address.startswith("unix:") else f"{address.rpartition(':')[0]}:{port}"

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and wait for those that are running."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)

    async def _set_health(self, ready: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", SERVICE.full_name):
            await self._health.set(name, statuses.SERVING if ready else statuses.NOT_SERVING)


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    if not (settings.tls_cert and settings.tls_key):
        return None
    client_ca = settings.tls_client_ca.read_bytes() if settings.tls_client_ca else None
    pair = (settings.tls_key.read_bytes(), settings.tls_cert.read_bytes())
    return grpc.ssl_server_credentials([pair], client_ca, require_client_auth=bool(client_ca))


def _method_handler(
    service: Service, method: MethodDescriptor, operation: Callable[..., Any], write_timeout: float
) -> "grpc.RpcMethodHandler[Any, Any]":
    request_type = GetMessageClass(method.input_type)
    is_session = method.name == "Session"

    def authenticate(context: _Context) -> Principal:
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        return service.authenticate(headers.get("authorization"), headers.get("traceparent"))

    def decode(data: bytes) -> Any:
        """Left to gRPC, a failure would be UNKNOWN, with a traceback in the log."""
        try:
            return request_type.FromString(data)
        except DecodeError:
            raise InvalidArgumentError(
                f"the request is not a valid {method.input_type.full_name}."
            ) from None

    async def answer(data: bytes, context: _Context) -> Any:
        try:
            return await operation(authenticate(context), decode(data))
        except Exception as error:
            return await _abort(context, method.name, error)

    async def stream(data: Any, context: _Context) -> None:
        try:
            principal = authenticate(context)
            request = _messages(data, context, decode) if method.client_streaming else decode(data)
            async with contextlib.aclosing(operation(principal, request)) as replies:
                async for reply in replies:
                    if not await _write(context, reply, write_timeout if is_session else None):
                        return
        except Exception as error:
            await _abort(context, method.name, error)

    async def bidirectional(_: Any, context: _Context) -> None:
        # A refusal that races with the first message can reach the client as an internal error.
        await stream(await context.read(), context)

    coders = (None, GetMessageClass(method.output_type).SerializeToString)
    if method.client_streaming:
        return grpc.stream_stream_rpc_method_handler(bidirectional, *coders)
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, *coders)
    return grpc.unary_unary_rpc_method_handler(answer, *coders)


async def _messages(
    first: Any, context: _Context, decode: Callable[[bytes], Any]
) -> AsyncIterator[Any]:
    message = first
    while message is not grpc.aio.EOF:
        yield decode(message)
        message = await context.read()


async def _write(context: _Context, reply: Any, write_timeout: float | None) -> bool:
    """False if the client has disconnected, or has stopped reading."""
    try:
        async with asyncio.timeout(write_timeout):
            await context.write(reply)
    except (TimeoutError, grpc.aio.BaseError):
        return False
    return True


async def _abort(context: _Context, method: str, error: Exception) -> None:
    if isinstance(error, ToolcellError):
        code, details = error._code, str(error)
    else:
        log.error("%s failed", method, exc_info=error)
        code, details = (
            grpc.StatusCode.INTERNAL,
            "an unexpected error in toolcell; see the server's log.",
        )
    details = details.encode(errors="replace")[:_MAX_DETAILS].decode(errors="ignore")
    await context.abort(code, details, (FROM_SERVICE,))
