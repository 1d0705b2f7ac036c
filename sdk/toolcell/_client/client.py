"""The sync and async clients. They differ only in how they wait."""

import asyncio
import contextlib
import inspect
import itertools
import os
import re
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
from google.protobuf.descriptor import MethodDescriptor

from .._shared.contract import DEFAULT_ADDRESS, LARGE_REQUEST, SERVICE, SESSION_HEADER, SIZE_HEADER
from .._shared.errors import InvalidArgumentError, ToolcellError, UnavailableError
from .._shared.result import Result
from .._shared.rpc import Rpc
from .._shared.units import parse_duration
from .._utils.concurrency import PerLoop
from ..v1 import toolcell_pb2 as pb
from . import background, batches, calls, catalog, forks
from .credentials import Tls, channel_credentials, token_metadata, trace_metadata
from .named_session import QUIET_STEP
from .operations import Operation, perform, perform_async
from .requests import build
from .rpc_errors import check_server_is_recent, deadline_exceeded, from_rpc, was_cut_off
from .session import AsyncSession, Session
from .streams import AsyncStream, Connector, Stream, send_when_admitted

P = ParamSpec("P")
T = TypeVar("T")
C = TypeVar("C", bound="Client | AsyncClient")


_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # With no retry policy, gRPC resends only a call that never reached the service.
    ("grpc.service_config_disable_resolution", 1),
    # A short backoff, so that a restarted server is found quickly.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.use_local_subchannel_pool", 1),
    # Without keepalive, a call would wait for ever on a host that has vanished. A gRPC server
    # disconnects a client that pings more often than every five minutes.
    ("grpc.keepalive_time_ms", 330_000),
    ("grpc.keepalive_timeout_ms", 60_000),
    ("grpc.http2.ping_timeout_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # The server runs beside the app; http_proxy is for other traffic.
    ("grpc.enable_http_proxy", 0),
)

# After a failure, gRPC rejects calls until it next tries to connect. This is longer than that
# backoff.
_RECONNECT_SECONDS = 0.35
# The longest deadline. gRPC treats one that overflows its clock as already passed.
_YEAR = 365 * 86_400
# How late a reply that was held back may be, on a client with no deadline.
_LATE_SECONDS = 60
# A server that has this method knows versions, `setup` and `mounts`. An older one ignores them.
_PROBE = Rpc("ListToolVersions", pb.ListToolVersionsRequest(), lambda _: None)
_CLOSED_DURING_A_CALL = "this client was closed during a call, so the server kills the tool."


def _kind(method: MethodDescriptor) -> str:
    return "_".join(
        "stream" if each else "unary" for each in (method.client_streaming, method.server_streaming)
    )


def _largest_part(rpc: Rpc[Any]) -> int:
    known = () if rpc.blocks else rpc.more
    return max(part.ByteSize() for part in (rpc.request, *known))


async def _parts(rpc: Rpc[Any]) -> AsyncIterator[object]:
    yield rpc.request
    more = iter(rpc.more)
    while part := await asyncio.to_thread(next, more, None) if rpc.blocks else next(more, None):
        yield part


def _serialize(request: Any) -> bytes:
    return request if isinstance(request, bytes) else request.SerializeToString()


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
        self._is_recent = False  # The server has passed the probe.
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._in_flight: list[None] = []  # Appending and popping need no lock.
        self._streams = weakref.WeakSet[Stream]()

    def _connect(self, api: Any) -> None:
        """`api` is `grpc` or `grpc.aio`."""
        if self._credentials:
            self._channel = api.secure_channel(self.address, self._credentials, _CHANNEL_OPTIONS)
        else:
            self._channel = api.insecure_channel(self.address, _CHANNEL_OPTIONS)
        self._methods = {each.name: self._stub(each, _kind(each)) for each in SERVICE.methods}
        # A step with no logs and no functions has one reply, and a unary call needs no threads.
        self._methods[QUIET_STEP] = self._stub(SERVICE.methods_by_name["RunStep"], "unary_unary")

    def _stub(self, method: MethodDescriptor, kind: str) -> Any:
        return getattr(self._channel, kind)(
            f"/{SERVICE.full_name}/{method.name}",
            request_serializer=_serialize,
            response_deserializer=getattr(pb, method.output_type.name).FromString,
        )

    def _start(self, rpc: Rpc[Any], request: object, deadline: float | None, size: int) -> Any:
        if self._closed:
            raise ToolcellError("this client is closed. Use it inside its `with` block.")
        metadata = self._metadata + trace_metadata()
        if size > LARGE_REQUEST:
            metadata += ((SIZE_HEADER, str(size)),)
        if rpc.session and re.fullmatch(r"[!-~]{1,128}", rpc.session):  # The server refuses others.
            metadata += ((SESSION_HEADER, rpc.session),)
        return self._methods[rpc.method](request, timeout=deadline, metadata=metadata or None)

    def _start_whole(self, rpc: Rpc[Any]) -> Any:
        data, deadline = rpc.request.SerializeToString(), self._deadline
        if rpc.held is not None:
            deadline = rpc.held + (deadline or _LATE_SECONDS)
        return self._start(rpc, data, deadline, len(data))

    @contextlib.contextmanager
    def _probing(self, rpc: Rpc[Any]) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            check_server_is_recent(error, self.address, rpc.needs)
        self._is_recent = True

    @contextlib.contextmanager
    def _sending(self, rpc: Rpc[Any]) -> Iterator[None]:
        self._in_flight.append(None)
        try:
            yield
        except (grpc.RpcError, ToolcellError) as cause:
            error = self._failure(cause) if isinstance(cause, grpc.RpcError) else cause
            if rpc.held is not None and not self._closed and was_cut_off(cause):
                error = UnavailableError(f"the request was cut off: {error}")
            rpc.salvage(error)
            raise error from None
        finally:
            self._in_flight.pop()

    def _async_copy(self) -> "AsyncClient":
        """A new client of the same server."""
        return AsyncClient(self.address, token=self._token, tls=self._tls, deadline=self._deadline)

    def _failure(self, error: grpc.RpcError) -> ToolcellError:
        if self._closed:
            return ToolcellError(_CLOSED_DURING_A_CALL)
        self._was_down = error.code() is grpc.StatusCode.UNAVAILABLE
        return from_rpc(error, self.address)


def _sync_method(operation: Callable[P, Rpc[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._send(build(operation, *args, **kwargs))

    return _documented(method, operation)


def _async_method(
    operation: Callable[P, Rpc[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._send(build(operation, *args, **kwargs))

    return _documented(method, operation)


def _sync_operation(operation: Callable[P, Operation[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return perform(build(operation, *args, **kwargs), self._send)

    return _documented(method, operation)


def _async_operation(
    operation: Callable[P, Operation[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await perform_async(build(operation, *args, **kwargs), self._send)

    return _documented(method, operation)


def _session_method(
    operation: Callable[P, Rpc[Result]], kind: Callable[[Connector[Any], Rpc[Result]], T]
) -> Callable[Concatenate[C, P], T]:
    def method(self: C, /, *args: P.args, **kwargs: P.kwargs) -> T:
        connector = Connector(self._open_stream, self._send, self._failure)
        return kind(connector, build(operation, *args, **kwargs))

    return _documented(method, operation, kind)


def _documented(method: T, operation: Callable[..., Any], returns: object = None) -> T:
    """Give a method its operation's name, docstring and parameters, for `help` and editors."""
    signature = inspect.signature(operation)
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    returns = returns or signature.return_annotation.__args__[-1]
    shown = signature.replace(
        parameters=[own, *signature.parameters.values()], return_annotation=returns
    )
    attributes = {
        "__name__": operation.__name__,
        "__doc__": operation.__doc__,
        "__signature__": shown,
    }
    for name, value in attributes.items():
        setattr(method, name, value)
    return method


class Client(_Connection):
    """A connection to a toolcell server. Threads may share one."""

    execute = _sync_method(calls.execute)
    run = _sync_method(calls.run)
    call = _sync_method(calls.call)
    execute_batch = _sync_method(batches.execute_batch)
    run_batch = _sync_method(batches.run_batch)
    call_batch = _sync_method(batches.call_batch)
    submit = _sync_method(background.submit)
    wait = _sync_operation(background.wait)
    cancel = _sync_method(background.cancel)
    get_call = _sync_method(background.get_call)
    list_calls = _sync_method(background.list_calls)
    session = _session_method(calls.session, Session)
    list_sessions = _sync_method(catalog.list_sessions)
    register_tool = _sync_method(catalog.register_tool)
    get_tool = _sync_method(catalog.get_tool)
    list_tools = _sync_method(catalog.list_tools)
    delete_tool = _sync_method(catalog.delete_tool)
    tool_versions = _sync_method(catalog.tool_versions)
    rollback_tool = _sync_method(catalog.rollback_tool)
    list_runtimes = _sync_method(catalog.list_runtimes)
    register_runtime = _sync_method(catalog.register_runtime)
    delete_runtime = _sync_method(catalog.delete_runtime)

    def _send(self, rpc: Rpc[T]) -> T:
        if self._pid != os.getpid():
            self._adopt()
        if rpc.delay:
            time.sleep(rpc.delay)
        with self._sending(rpc):
            if rpc.callbacks:
                stream = self._open_stream(rpc, self._deadline)
                try:
                    return rpc.read(stream.exchange(rpc.request, rpc.callbacks))
                finally:
                    stream.cancel()
            self._get_ready(rpc)
            if rpc.more:
                parts = itertools.chain([rpc.request], rpc.more)
                call = self._start(rpc, parts, self._deadline, _largest_part(rpc))
            else:
                call = self._start_whole(rpc)
            if rpc.watch is None:
                return rpc.read(call)
            reply = None
            try:
                for reply in call:
                    rpc.watch(reply)
            finally:
                call.cancel()
            return rpc.read(reply)

    def _open_stream(self, rpc: Rpc[Any], deadline: float | None) -> Stream:
        if self._pid != os.getpid():
            self._adopt()
        self._get_ready(rpc)
        size = _largest_part(rpc)
        stream = Stream(lambda messages: self._start(rpc, messages, deadline, size))
        self._streams.add(stream)
        return stream

    def _adopt(self) -> None:
        """In a forked child, leave the parent's connection alone, and make a new one."""
        is_busy = self._in_flight or any(stream.is_open for stream in self._streams)
        if self._pid == os.getpid():  # Another thread has just done this.
            return
        if is_busy:
            raise forks.fork_error("this client had a call or a session open")
        self._inherited = (self._channel, self._methods)  # Freeing them would close it.
        self._channel, self._methods, self._pid = None, {}, os.getpid()

    def _get_ready(self, rpc: Rpc[Any]) -> None:
        if not self._methods:
            with self._lock:
                if not self._methods:
                    self._connect(grpc)
        if self._was_down and not self._closed:
            self._was_down = False
            # grpc.channel_ready_future would leave a thread that fails if the channel then closes.
            check = self._channel.unary_unary("/grpc.health.v1.Health/Check")
            with contextlib.suppress(grpc.RpcError):
                check(b"", timeout=_RECONNECT_SECONDS, wait_for_ready=True)
        if rpc.needs and not self._is_recent:
            with self._probing(rpc):
                self._start_whole(_PROBE)

    def close(self) -> None:
        self._closed = True
        if self._channel is not None and self._pid == os.getpid():
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Connection):
    """`Client` for asyncio. Cancelling a call kills its tool."""

    execute = _async_method(calls.execute)
    run = _async_method(calls.run)
    call = _async_method(calls.call)
    execute_batch = _async_method(batches.execute_batch)
    run_batch = _async_method(batches.run_batch)
    call_batch = _async_method(batches.call_batch)
    submit = _async_method(background.submit)
    wait = _async_operation(background.wait)
    cancel = _async_method(background.cancel)
    get_call = _async_method(background.get_call)
    list_calls = _async_method(background.list_calls)
    session = _session_method(calls.session, AsyncSession)
    list_sessions = _async_method(catalog.list_sessions)
    register_tool = _async_method(catalog.register_tool)
    get_tool = _async_method(catalog.get_tool)
    list_tools = _async_method(catalog.list_tools)
    delete_tool = _async_method(catalog.delete_tool)
    tool_versions = _async_method(catalog.tool_versions)
    rollback_tool = _async_method(catalog.rollback_tool)
    list_runtimes = _async_method(catalog.list_runtimes)
    register_runtime = _async_method(catalog.register_runtime)
    delete_runtime = _async_method(catalog.delete_runtime)

    _loop: asyncio.AbstractEventLoop | None = None

    async def _send(self, rpc: Rpc[T]) -> T:
        if rpc.delay:
            await asyncio.sleep(rpc.delay)
        with self._sending(rpc):
            try:
                return rpc.read(await self._last_reply(rpc))
            except asyncio.CancelledError:
                # gRPC raises this for a closed channel too, in a task that nobody cancelled.
                if self._closed and (task := asyncio.current_task()) and not task.cancelling():
                    raise ToolcellError(_CLOSED_DURING_A_CALL) from None
                raise

    async def _last_reply(self, rpc: Rpc[Any]) -> Any:
        if rpc.callbacks:
            stream = await self._open_stream(rpc, self._deadline)
            try:
                return await stream.exchange(rpc.request, rpc.callbacks)
            finally:
                stream.cancel()
        await self._get_ready(rpc)
        if rpc.more:
            call = self._start_stream(rpc, _parts(rpc), self._deadline)
        else:
            call = self._start_whole(rpc)
        if rpc.watch is None:
            return await call
        reply = None
        try:
            async for reply in call:
                pending = asyncio.to_thread(rpc.watch, reply) if rpc.blocks else rpc.watch(reply)
                if inspect.isawaitable(pending):
                    await pending
        except grpc.RpcError:
            if call.time_remaining() == 0:  # gRPC says INTERNAL if it was sending at the time.
                raise deadline_exceeded(self.address) from None
            raise
        finally:
            call.cancel()
        return reply

    async def _open_stream(self, rpc: Rpc[Any], deadline: float | None) -> AsyncStream:
        await self._get_ready(rpc)
        return AsyncStream(lambda messages: self._start_stream(rpc, messages, deadline))

    def _start_stream(
        self, rpc: Rpc[Any], messages: AsyncIterator[Any], deadline: float | None
    ) -> Any:
        if (size := _largest_part(rpc)) > LARGE_REQUEST:
            messages = send_when_admitted(messages, lambda: call)
        call = self._start(rpc, messages, deadline, size)
        return call

    async def _get_ready(self, rpc: Rpc[Any]) -> None:
        if self._pid != os.getpid() or self._loop is not asyncio.get_running_loop():
            forks.check_async_works()
        # A channel belongs to the event loop that made it.
        if self._loop is not (loop := asyncio.get_running_loop()):
            self._loop, self._pid = loop, os.getpid()
            self._connect(grpc.aio)
            forks.note_async_channel(self._channel)
        if self._was_down and not self._closed:
            self._was_down = False
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._channel.channel_ready(), _RECONNECT_SECONDS)
        if rpc.needs and not self._is_recent:
            with self._probing(rpc):
                await self._start_whole(_PROBE)

    async def close(self) -> None:
        self._closed = True
        if self._channel is not None and self._pid == os.getpid():
            channel, self._channel, self._methods = self._channel, None, {}
            await channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


AnyClient = Client | AsyncClient

_async_copies: "weakref.WeakKeyDictionary[AnyClient, PerLoop[AsyncClient]]" = (
    weakref.WeakKeyDictionary()
)


async def async_client_for(client: AnyClient) -> AsyncClient:
    """An async client of the same server for the running event loop, so that calls can be
    cancelled."""
    if isinstance(client, AsyncClient) and client._loop in (None, asyncio.get_running_loop()):
        return client
    return await _async_copies.setdefault(client, PerLoop()).get(client._async_copy)
