"""Background calls on one server."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from held_calls import REPORT, Held, register_hold
from servers import Server, eventually
from tenants import guarded

from executor_server.config.settings import Settings
from executor_server.model.limits import resolve_limits
from toolcell import (
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
)
from toolcell.v1 import toolcell_pb2 as pb

ECHO = "def main(x): return x"


def send(server, method, request, reply_type, token=""):
    """For what the SDK never sends."""
    with grpc.insecure_channel(server.address) as channel:
        call = channel.unary_unary(f"/toolcell.v1.ToolService/{method}")
        metadata = [("authorization", f"Bearer {token}")] if token else []
        return reply_type.FromString(call(request.SerializeToString(), 60, metadata))


@pytest.fixture(scope="module")
def small():
    ceilings = ("--max-timeout=1", "--max-background-timeout=1h")
    with Server("--prewarm=false", "--cells=4", "--queue=2", *ceilings) as server:
        register_hold(server.client)
        yield server
        assert "Traceback" not in server.log


def test_a_call_outlives_its_client_and_keeps_its_whole_result(small):
    with Client(small.address) as first:
        held = Held(small, first).begun()
    client = small.client
    assert client.wait(held.id, 0).status == "running"
    record = client.get_call(held.id)
    assert (record.status, record.tool, record.background) == ("running", "hold", True)
    assert [each.call_id for each in client.list_calls(status="running")] == [held.id]
    assert held.id not in [each.call_id for each in client.list_calls(failed=True)]
    held.release()
    result = client.wait(held.id)
    assert (result.value, result.stdout, result.files) == (held.mark, "begun\n", REPORT)
    assert (result.call_id, result.version) == (held.id, 1)
    client.cancel(held.id)
    assert client.wait(held.id) == result
    record = client.get_call(held.id)
    assert (record.status, record.background) == ("ok", True)


def test_the_ceilings_on_time():
    settings, long = Settings(), pb.Limits(timeout=3000)
    direct = resolve_limits(settings, tool=long)
    submitted = resolve_limits(settings, tool=long, background=True)
    assert (direct.timeout, direct.cpu, submitted.timeout, submitted.cpu) == (300, 300, 3000, 3000)
    with pytest.raises(InvalidArgumentError, match=r"max_timeout.*submit.*3600 s"):
        resolve_limits(settings, long)
    with pytest.raises(InvalidArgumentError, match=r"raise max_background_timeout\.$"):
        resolve_limits(settings, tool=pb.Limits(cpu=3601))
    generous = Settings(max_timeout=7200)
    assert resolve_limits(generous, pb.Limits(timeout=7200), background=True).timeout == 7200


@pytest.mark.full
def test_only_a_submitted_call_gets_the_tools_long_timeout(small):
    held = Held(small).begun()
    direct = small.client.call("hold", 100)
    assert direct.status == "timeout"
    assert "Submit the call to the background to give it its 3600 s" in direct.error.message
    held.release()
    assert small.client.wait(held.id).ok
    assert small.client.wait(Held(small, limits=Limits(timeout=0.1)).id).status == "timeout"


def test_submit_refuses_what_it_can_at_once(small):
    with pytest.raises(NotFoundError):
        small.client.submit("missing")
    with pytest.raises(InvalidArgumentError, match="max_background_timeout"):
        small.client.submit("hold", 0, limits=Limits(timeout="2h"))
    granted = pb.RunRequest(language="sh", source="true", grants=pb.Grants(secrets=["KEY"]))
    refusals = [
        (pb.Request(), "INVALID_ARGUMENT"),
        (pb.Request(call=pb.CallRequest(name="hold", input_json="{")), "INVALID_ARGUMENT"),
        (pb.Request(run=granted), "PERMISSION_DENIED"),
    ]
    for request, code in refusals * 3:  # More than may be open, so none keeps its place.
        with pytest.raises(grpc.RpcError) as caught:
            send(small, "Submit", request, pb.CallId)
        assert caught.value.code().name == code
    for id in ("0" * 24, "a\0b"):
        for method in (small.client.wait, small.client.cancel):
            with pytest.raises(NotFoundError, match="no background call"):
                method(id)
    with pytest.raises(grpc.RpcError, match="timeout must be"):
        send(small, "Wait", pb.WaitRequest(call_id="a", timeout=float("nan")), pb.Result)


@pytest.mark.full
def test_ad_hoc_code_runs_in_the_background(small):
    code = pb.RunRequest(language="sh", source="cat", stdin=b"hi", limits=pb.Limits(timeout=900))
    id = send(small, "Submit", pb.Request(run=code), pb.CallId).call_id
    assert small.client.wait(id).stdout == "hi"


@pytest.mark.full
def test_cancel_kills_the_tool_and_keeps_its_logs(small):
    held = Held(small).begun()
    small.client.cancel(held.id)
    result = small.client.wait(held.id)
    assert (result.status, result.error.type) == ("cancelled", "Cancelled")
    assert result.stdout == "begun\n"
    eventually(lambda: not held.processes)


@pytest.mark.full
def test_background_calls_leave_cells_for_others_and_few_may_wait(small):
    client = small.client
    client.register_tool("typed", "python", ECHO, input_schema={"type": "integer"})
    running, waiting = [Held(small).begun() for _ in range(2)], [Held(small)]
    assert client.wait(client.submit("typed", "text")).status == "invalid_input"
    waiting.append(Held(small))
    with pytest.raises(ResourceExhaustedError, match="4 background calls"):
        Held(small)
    try:
        with Client(small.address, deadline=20) as hurried:
            assert hurried.call("typed", 1).value == 1
        assert not any(each.processes for each in waiting)
        client.cancel(waiting[0].id)
        assert client.wait(waiting[0].id).stdout == ""
        running[0].release()
        waiting[1].release()
        assert client.wait(waiting[1].id).usage.queue_time > 0
    finally:
        for each in running + waiting:
            client.cancel(each.id)


@pytest.mark.full
def test_waiting_calls_hold_a_bounded_part_of_the_servers_memory(small):
    files = {"data": bytes(40 << 20)}
    calls = [Held(small).begun() for _ in range(2)]
    try:
        calls.append(Held(small, files=files))
        with pytest.raises(ResourceExhaustedError, match="large background calls"):
            calls.append(Held(small, files=files))
        assert small.client.run("sh", "true", files=files, limits=Limits(timeout=1)).ok
        small.client.cancel(calls[-1].id)
        calls.append(Held(small, files=files))
    finally:
        for each in calls:
            small.client.cancel(each.id)


@pytest.mark.full
def test_results_are_kept_without_a_history_and_bounded_by_size_and_age(tmp_path):
    flags = ["--prewarm=false", "--history=false", f"--database={tmp_path}/registry.db"]
    with Server(*flags, "--background-size=100kB") as server:
        client = server.client
        client.register_tool("echo", "python", ECHO)
        first, second, third, huge = [
            client.wait(client.submit("echo", "x" * size))
            for size in (40_000, 40_000, 40_000, 200_000)
        ]
        assert (huge.status, "background_size" in huge.error.message) == ("output_limit", True)
        with pytest.raises(NotFoundError):
            client.wait(first.call_id)
        assert [client.wait(each.call_id) for each in (second, third)] == [second, third]
    with Server(*flags, "--background-age=0.01") as server, pytest.raises(NotFoundError):
        server.client.wait(third.call_id)


@pytest.mark.full
def test_sigterm_drains_and_then_stores_why_each_call_ended(tmp_path):
    flags = ["--prewarm=false", f"--database={tmp_path}/registry.db"]
    with Server(*flags, "--cells=4", "--drain=100") as server:
        register_hold(server.client)
        quick, slow, waiting = Held(server).begun(), Held(server).begun(), Held(server)
        os.kill(server.pid, signal.SIGTERM)
        eventually(lambda: waiting.id in server.log)
        quick.release()
        eventually(lambda: quick.id in server.log)
        assert slow.processes
        os.kill(server.pid, signal.SIGTERM)  # This ends the drain.
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log
    with Server(*flags) as server:
        done, stopped, unstarted = (server.client.wait(each.id) for each in (quick, slow, waiting))
        assert done.files == REPORT
        assert (stopped.error.type, stopped.stdout) == ("ServerStopped", "begun\n")
        assert (unstarted.status, unstarted.error.type) == ("cancelled", "NotStarted")


@pytest.mark.full
def test_a_server_with_one_cell_refuses():
    with Server("--prewarm=false", "--cells=1") as server:
        with pytest.raises(FailedPreconditionError, match="one cell"):
            server.client.submit("any")


@pytest.fixture(scope="module")
def tenants(tmp_path_factory):
    tokens = {"a": {}, "b": {}, "brief": {"tenant": "a"}}
    tokens["author"] = {"tenant": "a", "scopes": ["tools"]}
    with guarded(tmp_path_factory.mktemp("tokens"), "--cells=4", tokens=tokens) as server:
        for name in "ab":
            register_hold(server.clients[name])
        yield server


@pytest.mark.full
def test_a_background_call_is_only_for_its_tenant(tenants):
    own, other, author = (tenants.clients[name] for name in ("a", "b", "author"))
    held = Held(tenants, own).begun()
    for _ in ("running", "ended"):
        for client, error in ((other, NotFoundError), (author, PermissionDeniedError)):
            for method in (client.cancel, client.wait, client.get_call):
                with pytest.raises(error):
                    method(held.id)
        assert held.id not in [each.call_id for each in other.list_calls()]
        if held.processes:
            held.release()
        assert own.wait(held.id).ok


@pytest.mark.full
def test_background_calls_leave_their_tenant_room_for_ordinary_ones(tenants):
    client = tenants.clients["a"]
    calls = [Held(tenants, client).begun(), Held(tenants, client)]
    try:
        calls.append(Held(tenants, tenants.clients["b"]).begun())
        with Client(tenants.address, token=tenants.tokens["a"], deadline=20) as hurried:
            assert hurried.run("sh", "true").ok
        assert not calls[1].processes
    finally:
        for each, name in zip(calls, "aab", strict=False):
            tenants.clients[name].cancel(each.id)


@pytest.mark.full
def test_a_revoked_token_gets_no_result_and_its_waiting_calls_never_begin(tenants):
    own, brief = tenants.clients["a"], tenants.clients["brief"]
    running, waiting = Held(tenants, brief).begun(), Held(tenants, brief)
    with ThreadPoolExecutor() as threads:
        request = pb.WaitRequest(call_id=running.id, timeout=15)
        pending = threads.submit(send, tenants, "Wait", request, pb.Result, tenants.tokens["brief"])
        assert brief.wait(running.id, 0.5).status == "running"
        blocks = tenants.file.read_text().split("\n[")
        tenants.file.write_text("\n[".join(each for each in blocks if "brief" not in each))
        try:
            with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
                pending.result()
        finally:
            running.release()
    with pytest.raises(UnauthenticatedError):
        brief.wait(running.id)
    assert own.wait(running.id).ok
    refused = own.wait(waiting.id, 15)
    assert (refused.status, refused.error.type) == ("refused", "UNAUTHENTICATED")
