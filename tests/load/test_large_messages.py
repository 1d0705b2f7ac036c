"""Large requests, results and batches pass through a bounded part of the server's memory."""

import asyncio
import contextlib
import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from servers import Server, eventually, status_of
from tenants import guarded
from web_clients import HTTP, NDJSON, http_address, http_client, lines

from executor_server.access.byte_budget import ByteBudget, Hold
from executor_server.config.settings import Settings
from executor_server.service.intake import Intake
from toolcell import (
    AsyncClient,
    Client,
    DeadlineExceededError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    ToolcellError,
    UnauthenticatedError,
)
from toolcell._shared.contract import SERVICE
from toolcell.v1 import toolcell_pb2 as pb

MIB = 1 << 20
LENGTH = "def main(text): return len(text)"


def peak(server):
    return int(status_of(server.pid)["VmHWM"][0]) << 10


def test_no_thread_has_a_heap_that_would_keep_free_memory(server):
    """glibc reserves 64 MiB for such a heap, and opens up its start."""
    assert server.client.run("shell", "cat", stdin=bytes(MIB)).ok
    maps = Path(f"/proc/{server.pid}/maps").read_text()
    pairs = re.findall(r"(?m)^(\w+)-\w+ rw-p.*\n\w+-(\w+) ---p", maps)
    assert pairs and not [a for a, b in pairs if int(b, 16) - int(a, 16) == 64 * MIB]


async def test_a_full_budget_lets_one_hold_of_each_tenant_through():
    budget = ByteBudget(capacity=100, small=5)
    first, second, third, other = (Hold(budget, tenant) for tenant in "aaab")
    assert first.try_grow(80) and second.try_grow(500) and second.try_grow(1)
    assert third.try_grow(5) and not third.try_grow(1) and not first.try_grow(1)
    assert other.try_grow(500)
    waiting = asyncio.create_task(third.grow(50))
    await asyncio.sleep(0)
    assert not waiting.done()
    second.release()
    await waiting
    assert third.size == 55
    third.close()
    assert third.try_grow(50) and third.size == 0


@pytest.mark.parametrize("unannounced", [0, 1])
async def test_requests_that_fill_a_lane_do_not_wait_for_one_behind_them(unannounced):
    intake, body = Intake(Settings()), bytes(20 * MIB)

    async def serve():
        hold = intake.holds("a").request
        await intake.reserve(hold, len(body) - unannounced)
        await intake.read(hold, None, lambda: asyncio.sleep(0.01, body))
        hold.close()

    await asyncio.wait_for(asyncio.gather(*(serve() for _ in range(12))), 30)


@pytest.mark.full
def test_items_that_wait_cannot_take_the_room_of_those_that_run(tmp_path):
    stdins, limits = [bytes(15 * MIB)] * 10, Limits(files_out="20MiB")
    with guarded(tmp_path, "--cells=2", tokens={"a": {}}) as server:
        batch = server.clients["a"].run_batch
        results = batch("sh", "sleep 1; cat > out", stdins, concurrency=8, limits=limits)
    assert [len(result.files["out"]) for result in results] == [15 * MIB] * 10


@pytest.mark.full
async def test_a_tool_whose_output_must_wait_is_still_watched():
    flood = "head -c 8M /dev/zero"
    with Server("--prewarm=false", "--cgroups=false", "--max-logs=256MiB") as server:
        async with AsyncClient(server.address) as client:
            source, limits = "head -c 110M /dev/zero; sleep 7112", Limits(logs="256MiB", timeout=99)
            holder = asyncio.create_task(client.run("sh", source, limits=limits))
            await asyncio.to_thread(eventually, lambda: server.running("sleep 7112"))
            source = f"{flood} & sleep 7113 & sleep 2; while :; do :; done"
            call = asyncio.create_task(client.run("sh", source, limits=Limits(logs="16MiB", cpu=1)))
            for is_running in (bool, lambda found: not found):
                await asyncio.to_thread(
                    eventually, lambda test=is_running: test(server.running("sleep 7113"))
                )
            assert not call.done()
            holder.cancel()
            assert (await call).status == "cpu_limit"


@pytest.mark.full
async def test_many_calls_with_large_files_in_and_out():
    files, source = {"in": bytes(30 * MIB)}, "cp in out"
    with Server("--prewarm=false", fresh=True) as server:
        async with AsyncClient(server.address) as client:

            async def copy():
                return len((await client.run("shell", source, files=files)).files["out"])

            assert await asyncio.gather(*(copy() for _ in range(16))) == [30 * MIB] * 16
        assert peak(server) < 1024 * MIB


@pytest.mark.full
@pytest.mark.timeout(300)
@pytest.mark.parametrize("how", ["unary", "stream", "http"])
def test_a_long_call_does_not_keep_its_files_in_the_server(how):
    files, source = {"in": "x" * 30 * MIB}, "exec sleep 7110"

    def send(_):
        with contextlib.suppress(Exception), http_client(server) as http:
            if how == "http":
                body = {"language": "sh", "source": source, "limits": {"timeout": 300}}
                http.post("/v1/run", json=body | {"files": {"in": "eHh4" * 10 * MIB}}, timeout=300)
            else:
                on_log, limits = print if how == "stream" else None, Limits(timeout=300)
                server.client.run("sh", source, files=files, on_log=on_log, limits=limits)

    with (
        ThreadPoolExecutor(10) as threads,
        Server("--prewarm=false", HTTP, "--drain=0.1") as server,
    ):
        idle = int(status_of(server.pid)["VmRSS"][0]) << 10
        threads.map(send, range(10))
        eventually(lambda: len(server.running("sleep 7110")) == 10, 200)
        eventually(lambda: int(status_of(server.pid)["VmRSS"][0]) << 10 < idle + 150 * MIB)


@pytest.mark.full
async def test_a_stranger_is_refused_before_its_request_is_read(tmp_path):
    files = {"in": bytes(30 * MIB)}
    with guarded(tmp_path, tokens={"a": {}}) as server:
        before = peak(server)
        async with AsyncClient(server.address, token="wrong") as client:
            calls = [client.run("sh", "", files=files, on_log=log) for log in (None, print) * 4]
            calls.append(client.run_batch("sh", "", [bytes(MIB)] * 9))
            errors = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(error) for error in errors} == {UnauthenticatedError}
        assert peak(server) - before < 25 * MIB


@pytest.mark.full
def test_strangers_cannot_pile_up_requests_that_need_no_token(tmp_path):
    with guarded(tmp_path, tokens={"a": {}}) as server, grpc.insecure_channel(server.address) as to:
        stop = threading.Event()
        silence = lambda: iter(stop.wait, True)
        reads = [to.stream_stream("/grpc.health.v1.Health/Check")(silence()) for _ in range(6)]
        try:
            eventually(lambda: sum(read.done() for read in reads) == 4)
            reply = health_pb2_grpc.HealthStub(to).Check(health_pb2.HealthCheckRequest())
            assert reply.status == reply.SERVING
            large = health_pb2.HealthCheckRequest(service="x" * 10_000)
            with pytest.raises(grpc.RpcError, match="too large"):
                next(health_pb2_grpc.HealthStub(to).Watch(large))
        finally:
            stop.set()


@pytest.mark.full
def test_requests_of_unannounced_or_untrue_sizes_are_bounded_too():
    request = pb.RunRequest(language="sh", source="sleep 1", stdin=bytes(15 * MIB))
    data = request.SerializeToString()
    with (
        Server("--prewarm=false", fresh=True) as server,
        grpc.insecure_channel(server.address) as to,
    ):
        run = to.unary_unary(f"/{SERVICE.full_name}/Run", None, pb.Result.FromString)
        announcements = [(), [("toolcell-size", "200000")], [("toolcell-size", "x")]] * 14
        calls = [run.future(data, metadata=each) for each in announcements]
        assert {call.result().status for call in calls} == {pb.STATUS_OK}
        assert peak(server) < 800 * MIB


@pytest.mark.full
async def test_a_batch_larger_than_any_request():
    inputs = ["x" * (MIB + n) for n in range(12)]
    with Server("--prewarm=false", HTTP, "--max-input=2MiB", "--max-files-in=1") as server:
        with pytest.raises(InvalidArgumentError, match="put together"):
            server.client.execute("python", LENGTH, "".join(inputs))
        results = server.client.execute_batch("python", LENGTH, inputs)
        async with AsyncClient(server.address) as other:
            results += await other.execute_batch("python", LENGTH, inputs)
            for _ in range(5):
                with pytest.raises(NotFoundError):
                    await other.call_batch("missing", inputs)
        first = {"language": "python", "source": LENGTH, "items": []}
        body = "\r\n\n".join(map(json.dumps, [first, *({"input": each} for each in inputs)]))
        with http_client(server) as http:
            as_lines = {"content-type": NDJSON["accept"]}
            replies = lines(http.post("/v1/execute/batch", content=body, headers=as_lines))
    assert [result.value for result in results] == [len(each) for each in inputs] * 2
    by_index = {reply["index"]: reply["result"]["value"] for reply in replies}
    assert by_index == dict(enumerate(map(len, inputs)))


def test_a_batch_in_lines_ends_when_its_caller_leaves():
    body = b'{"language": "sh", "source": "sleep 7114", "concurrency": 1, "items": []}\n'
    body += b"{}\n" * 20
    head = b"POST /v1/run/batch HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n" % len(body)
    with Server("--prewarm=false", HTTP) as server:
        with socket.create_connection(tuple(http_address(server).split(":"))) as caller:
            caller.sendall(head + b"content-type: application/x-ndjson\r\n\r\n" + body)
            eventually(lambda: server.running("sleep 7114"))
        eventually(lambda: not server.running("sleep 7114"), 10)


@pytest.mark.parametrize("padding", [0, MIB // 2], ids=["whole", "in parts"])
@pytest.mark.parametrize("cut", ["stop", "deadline"])
async def test_a_batch_that_is_cut_off_keeps_its_finished_items(padding, cut):
    stdins = [f"{seconds}\n" + " " * padding for seconds in [0] * 3 + [7111] * 30]
    with Server("--prewarm=false", "--drain=0.1") as server:
        assert server.client.run("sh", "true").ok
        async with AsyncClient(server.address, deadline=6 if cut == "deadline" else None) as client:
            source = "read n; sleep $n; echo $n"
            batch = asyncio.create_task(client.run_batch("sh", source, stdins, concurrency=1))
            await asyncio.to_thread(eventually, lambda: server.running("sleep 7111"))
            if cut == "stop":
                server.process.terminate()
            with pytest.raises(ToolcellError) as raised:
                await batch
    assert isinstance(raised.value, DeadlineExceededError) == (cut == "deadline")
    results = raised.value.results
    assert [result.stdout for result in results[:3]] == ["0\n"] * 3
    assert len(results) == 33 and results[4:] == [None] * 29


@pytest.mark.full
@pytest.mark.timeout(300)
def test_readers_that_stall_are_dropped():
    source = "head -c 20M /dev/zero > out"
    body = json.dumps({"language": "sh", "source": source}).encode()
    head = b"POST /v1/run HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    batch = pb.BatchRequest(items=[{"run": {"language": "sh", "source": source}}] * 40)
    options = [("grpc.max_receive_message_length", -1)]
    with (
        Server("--prewarm=false", HTTP) as server,
        grpc.insecure_channel(server.address, options) as channel,
        socket.create_connection(tuple(http_address(server).split(":"))) as stalled,
    ):
        stalled.sendall(head + b"content-length: %d\r\n\r\n%s" % (len(body), body))
        # Or the batch may take all the room first, and this reply would start only as it ends.
        assert stalled.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"
        replies = channel.unary_stream(f"/{SERVICE.full_name}/Batch")(batch.SerializeToString())
        time.sleep(85)
        with Client(server.address, deadline=60) as client:
            assert len(client.run("sh", source).files["out"]) == 20 * MIB
        received = 0
        with contextlib.suppress(ConnectionResetError):
            while data := stalled.recv(MIB):
                received += len(data)
        assert received < 20 * MIB
        with pytest.raises(grpc.RpcError, match="stopped reading"):
            list(replies)
