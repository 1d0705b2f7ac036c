"""The sync and async clients. They differ only in how they wait."""

import asyncio
import contextlib
import inspect
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
from google.protobuf.descriptor import MethodDescriptor

from .._shared.contract import DEFAULT_ADDRESS, SERVICE
from .._shared.errors import InvalidArgumentError, ToolcellError
from .._shared.result import Result
from .._shared.units import parse_duration
from .._utils.concurrency import PerLoop
from ..v1 import toolcell_pb2 as pb
from . import batches, calls, catalog
from .credentials import Tls, channel_credentials, token_metadata, trace_metadata
from .requests import Rpc, build
from .rpc_errors import from_rpc
from .session import AsyncSession, Connector, Session
from .streams import AsyncStream, Stream

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Client | AsyncClient")


_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # With no retry policy, gRPC resends only a call that never reached the service.
    ("grpc.service_config_disable_resolution", 1),
    # A restarted server is found again at once.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.use_local_subchannel_pool", 1),
    # Or a call or session would wait for ever on a host that has vanished. A gRPC server hangs up
    # on a client that pings more often than every five minutes.
    ("grpc.keepalive_time_ms", 330_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.ping_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The server runs beside the app; http_proxy is for other traffic.
    ("grpc.enable_http_proxy", 0),
)

# After a failure, gRPC refuses calls until its next attempt to connect. This outlasts that pause.
_RECONNECT_SECONDS = 0.35
# gRPC takes a deadline that overflows its clock for one that has passed.
_YEAR = 365 * 86_400
_CLOSED_DURING_A_CALL = "this client was closed during a call, whose tool is killed."


def _kind(method: MethodDescriptor) -> str:
    return "_".join(
        "stream" if each else "unary" for each in (method.client_streaming, method.server_streaming)
    )


class _Connection:
    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        token: str | None = None,
        tls: Tls | bool = False,
        deadline: float | None = None,
    ) -> None:
        """`address` is "host:port" or "unix:PATH". `deadline` bounds each request, in seconds."""
        if not address or address.startswith(("http://", "https://")):
            raise InvalidArgumentError(
                f'the address must be "HOST:PORT" or "unix:PATH", not {address!r}.'
            )
        self.address = address
        deadline = None if deadline is None else min(parse_duration("deadline", deadline), _YEAR)
        self._token, self._tls, self._deadline = token, tls, deadline
        self._metadata, self._credentials = token_metadata(token), channel_credentials(tls)
        self._channel: Any = None
        self._methods: dict[str, Any] = {}
        self._closed = False
        self._was_down = False
        self._lock = threading.Lock()

    def _connect(self, api: Any) -> None:
        """`api` is `grpc` or `grpc.aio`."""
        if self._credentials:
            self._channel = api.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)
        else:
            self._channel = api.insecure_channel(self.address, _CHANNEL_OPTIONS)
        self._methods = {
            method.name: getattr(self._channel, _kind(method))(
                f"/{SERVICE.full_name}/{method.name}",
                request_serializer=getattr(pb, method.input_type.name).SerializeToString,
                response_deserializer=getattr(pb, method.output_type.name).FromString,
            )
            for method in SERVICE.methods
        }

    def _start(self, method: str, request: object, deadline: float | None) -> Any:
        if self._closed:
            raise ToolcellError("this client is closed. Use it inside its `with` block.")
        metadata = self._metadata + trace_metadata()
        return self._methods[method](request, timeout=deadline, metadata=metadata or None)

    def _twin(self) -> "AsyncClient":
        """A new client of the same server."""
        return AsyncClient(self.address, token=self._token, tls=self._tls, deadline=self._deadline)

    def _failure(self, error: grpc.RpcError) -> ToolcellError:
        if self._closed:
            return ToolcellError(_CLOSED_DURING_A_CALL)
        self._was_down = error.code() is grpc.StatusCode.UNAVAILABLE
        return from_rpc(error, self.address)


def _blocking(operation: Callable[P, Rpc[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._send(build(operation, *args, **kwargs))

    return _documented(method, operation)


def _awaitable(
    operation: Callable[P, Rpc[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._send(build(operation, *args, **kwargs))

    return _documented(method, operation)


def _opening(
    operation: Callable[P, Rpc[Result]], kind: Callable[[Connector[Any], Rpc[Result]], T]
) -> Callable[Concatenate[C, P], T]:
    def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return kind(Connector(self._open_stream, self._failure), build(operation, *args, **kwargs))

    return _documented(method, operation, kind)


def _documented(method: T, operation: Callable[..., Any], returns: object = None) -> T:
    """Give a method its operation's name, docstring and parameters, for `help` and editors."""
    signature = inspect.signature(operation)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    returns = returns or signature.return_annotation.__args__[0]
    shown = signature.replace(
        parameters=[own, *signature.parameters.values()], return_annotation=returns
    )
    facts = {"__name__": operation.__name__, "__doc__": operation.__doc__, "__signature__": shown}
    for name, fact in facts.items():
        setattr(method, name, fact)
    return method


class Client(_Connection):
    """A connection to a toolcell server. Threads may share one."""

    execute = _blocking(calls.execute)
    run = _blocking(calls.run)
    call = _blocking(calls.call)
    execute_batch = _blocking(batches.execute_batch)
    run_batch = _blocking(batches.run_batch)
    call_batch = _blocking(batches.call_batch)
    session = _opening(calls.session, Session)
    register_tool = _blocking(catalog.register_tool)
    get_tool = _blocking(catalog.get_tool)
    list_tools = _blocking(catalog.list_tools)
    delete_tool = _blocking(catalog.delete_tool)
    list_runtimes = _blocking(catalog.list_runtimes)
    register_runtime = _blocking(catalog.register_runtime)
    delete_runtime = _blocking(catalog.delete_runtime)

    def _send(self, rpc: Rpc[T]) -> T:
        try:
            if rpc.callbacks:
                stream = self._open_stream(rpc.method, self._deadline)
                try:
                    return rpc.read(stream.exchange(rpc.request, rpc.callbacks))
                finally:
                    stream.cancel()
            self._get_ready()
            call, reply = self._start(rpc.method, rpc.request, self._deadline), None
            if rpc.watch is None:
                return rpc.read(call)
            try:
                for reply in call:
                    rpc.watch(reply)
            finally:
                call.cancel()
            return rpc.read(reply)
        except grpc.RpcError as error:
            raise self._failure(error) from None

    def _open_stream(self, method: str, deadline: float | None) -> Stream:
        self._get_ready()
        return Stream(lambda messages: self._start(method, messages, deadline))

    def _get_ready(self) -> None:
        if not self._methods:
            with self._lock:
                if not self._methods:
                    self._connect(grpc)
        if self._was_down and not self._closed:
            self._was_down = False
            ready = grpc.channel_ready_future(self._channel)
            with contextlib.suppress(grpc.FutureTimeoutError):
                ready.result(_RECONNECT_SECONDS)
            ready.cancel()

    def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """The same for asyncio. Cancelling a call kills its tool."""

    execute = _awaitable(calls.execute)
    run = _awaitable(calls.run)
    call = _awaitable(calls.call)
    execute_batch = _awaitable(batches.execute_batch)
    run_batch = _awaitable(batches.run_batch)
    call_batch = _awaitable(batches.call_batch)
    session = _opening(calls.session, AsyncSession)
    register_tool = _awaitable(catalog.register_tool)
    get_tool = _awaitable(catalog.get_tool)
    list_tools = _awaitable(catalog.list_tools)
    delete_tool = _awaitable(catalog.delete_tool)
    list_runtimes = _awaitable(catalog.list_runtimes)
    register_runtime = _awaitable(catalog.register_runtime)
    delete_runtime = _awaitable(catalog.delete_runtime)

    _loop: asyncio.AbstractEventLoop | None = None

    async def _send(self, rpc: Rpc[T]) -> T:
        try:
            if rpc.callbacks:
                stream = await self._open_stream(rpc.method, self._deadline)
                try:
                    return rpc.read(await stream.exchange(rpc.request, rpc.callbacks))
                finally:
                    stream.cancel()
            await self._get_ready()
            call, reply = self._start(rpc.method, rpc.request, self._deadline), None
            if rpc.watch is None:
                return rpc.read(await call)
            try:
                async for reply in call:
                    if inspect.isawaitable(pending := rpc.watch(reply)):
                        await pending
            finally:
                call.cancel()
            return rpc.read(reply)
        except grpc.RpcError as error:
            raise self._failure(error) from None
        except asyncio.CancelledError:
            # gRPC raises this for a closed channel too, in a task that nobody cancelled.
            if self._closed and (task := asyncio.current_task()) and not task.cancelling():
                raise ToolcellError(_CLOSED_DURING_A_CALL) from None
            raise

    async def _open_stream(self, method: str, deadline: float | None) -> AsyncStream:
        await self._get_ready()
        return AsyncStream(lambda messages: self._start(method, messages, deadline))

    async def _get_ready(self) -> None:
        # A channel belongs to the event loop that made it.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop = loop
            self._connect(grpc.aio)
        if self._was_down and not self._closed:
            self._was_down = False
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._channel.channel_ready(), _RECONNECT_SECONDS)

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


AnyClient = Client | AsyncClient

_twins: "weakref.WeakKeyDictionary[AnyClient, PerLoop[AsyncClient]]" = weakref.WeakKeyDictionary()


async def awaitable(client: AnyClient) -> AsyncClient:
    """A client for the running loop, whose calls can be cancelled."""
    if isinstance(client, AsyncClient) and client._loop in (None, asyncio.get_running_loop()):
        return client
    return await _twins.setdefault(client, PerLoop()).get(client._twin)
