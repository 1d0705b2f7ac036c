"""Where gRPC's own defaults would get between a caller and the service."""

import os
import signal

import grpc
import pytest
from servers import Server

from toolcell._shared.contract import SERVICE
from toolcell.v1 import toolcell_pb2 as pb

GARBAGE = b"\xff\xff\xff"


@pytest.fixture(scope="module")
def own():
    with Server("--prewarm=false") as server:
        yield server
        assert "Traceback" not in server.log


def path(method):
    return f"/{SERVICE.full_name}/{method}"


@pytest.mark.full
def test_a_burst_is_answered_and_not_cancelled(own):
    with grpc.insecure_channel(own.address) as channel:
        get = channel.unary_unary(path("GetTool"))
        get.future(b"").code()
        os.kill(own.pid, signal.SIGSTOP)  # So that they all arrive at once.
        try:
            calls = [get.future(b"") for _ in range(2000)]
        finally:
            os.kill(own.pid, signal.SIGCONT)
        assert {call.code() for call in calls} == {grpc.StatusCode.NOT_FOUND}


@pytest.mark.full
def test_a_client_may_send_keepalives_during_a_quiet_call(own):
    options = [("grpc.keepalive_time_ms", 100), ("grpc.http2.max_pings_without_data", 0)]
    request = pb.RunRequest(language="shell", source="sleep 4").SerializeToString()
    with grpc.insecure_channel(own.address, options) as channel:
        reply = channel.unary_unary(path("Run"))(request)
    assert pb.Result.FromString(reply).status == pb.STATUS_OK


OPEN = pb.SessionRequest(open=pb.OpenSession(language="shell")).SerializeToString()


@pytest.mark.parametrize(
    "send",
    [
        lambda channel: channel.unary_unary(path("Call"))(GARBAGE),
        lambda channel: list(channel.unary_stream(path("Batch"))(GARBAGE)),
        lambda channel: list(channel.stream_stream(path("Session"))(iter([GARBAGE]))),
        lambda channel: list(channel.stream_stream(path("Session"))(iter([OPEN, GARBAGE]))),
    ],
    ids=["call", "batch", "opening", "step"],
)
def test_bytes_that_are_no_message_are_an_invalid_argument(own, send):
    with grpc.insecure_channel(own.address) as channel, pytest.raises(grpc.RpcError) as raised:
        send(channel)
    assert raised.value.code() is grpc.StatusCode.INVALID_ARGUMENT
    assert "is not a valid toolcell.v1." in raised.value.details()
