"""Failures that come from gRPC or from a proxy, and not from the service."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from servers import Server

from toolcell import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    ToolcellError,
    UnavailableError,
)
from toolcell._client import client as client_module


@pytest.fixture
def stranger():
    """A gRPC server that is not toolcell's."""
    called = threading.Event()

    def call(_, context):
        ended = threading.Event()
        context.add_callback(ended.set)
        called.set()
        ended.wait(60)
        return b""

    def execute(_, context):
        context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "calm down")

    methods = {
        "Call": grpc.unary_unary_rpc_method_handler(call),
        "Execute": grpc.unary_unary_rpc_method_handler(execute),
        "ListTools": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "Batch": grpc.unary_stream_rpc_method_handler(lambda *_: iter(())),
    }
    handler = grpc.method_handlers_generic_handler(client_module.SERVICE.full_name, methods)
    server = grpc.server(ThreadPoolExecutor(2), [handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield SimpleNamespace(address=f"127.0.0.1:{port}", called=called)
    server.stop(0).wait()


def test_only_the_service_can_say_that_nothing_ran(stranger):
    with Client(stranger.address) as client, pytest.raises(ToolcellError, match="calm") as raised:
        client.execute("python", "")
    assert type(raised.value) is ToolcellError


def test_a_server_that_lacks_an_operation_or_leaves_out_results(stranger):
    with Client(stranger.address) as client:
        with pytest.raises(FailedPreconditionError, match="older than this client"):
            client.list_runtimes()
        with pytest.raises(UnavailableError, match="2 results missing"):
            client.call_batch("a", [1, 2])


def test_deadlines(stranger):
    with Client(stranger.address, deadline=0.1) as client:
        with pytest.raises(DeadlineExceededError, match="the client's `deadline`"):
            client.call("a")
    with Client(stranger.address, deadline=1e15) as client:
        assert client.list_tools() == []
    for wrong in (0, -1, float("nan"), "soon"):
        with pytest.raises(InvalidArgumentError, match="deadline"):
            Client(stranger.address, deadline=wrong)


def test_closing_a_client_fails_its_calls(stranger):
    with ThreadPoolExecutor() as threads:
        with Client(stranger.address) as client:
            call = threads.submit(client.call, "a")
            assert stranger.called.wait(60)
        with pytest.raises(ToolcellError, match="closed during a call"):
            call.result()


def test_closing_an_async_client_does_not_pass_for_a_cancellation(stranger):
    async def main():
        async with AsyncClient(stranger.address) as client:
            call = asyncio.create_task(client.call("a"))
            assert await asyncio.to_thread(stranger.called.wait, 60)
        await call

    with pytest.raises(ToolcellError, match="closed during a call"):
        asyncio.run(main())


@pytest.mark.full
def test_a_server_that_goes_silent_is_given_up_on(monkeypatch):
    options = [
        (name, value // 60 if "keepalive" in name or "ping_timeout" in name else value)
        for name, value in client_module._CHANNEL_OPTIONS
    ]
    with Server("--prewarm=false") as server:
        monkeypatch.setattr(client_module, "_CHANNEL_OPTIONS", options)
        with Client(server.address, deadline=45) as client:
            client.list_tools()
            server.process.send_signal(signal.SIGSTOP)
            try:
                with pytest.raises(UnavailableError):
                    client.list_tools()
            finally:
                server.process.send_signal(signal.SIGCONT)
