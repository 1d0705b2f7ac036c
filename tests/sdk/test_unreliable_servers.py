"""What the clients do when a request is cut off, or the server is older than they are."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from toolcell import AsyncClient, Client, FailedPreconditionError, NotFoundError, UnavailableError
from toolcell._client import background
from toolcell._shared.contract import FROM_SERVICE, SERVICE
from toolcell.v1 import toolcell_pb2 as pb

Code = grpc.StatusCode
MOUNTS = {"mounts": {"/data": "/srv"}}


@contextlib.contextmanager
def scripted(**replies):
    """A server with only these methods. Each gives its replies in turn, and repeats the last.

    Yields its address, and a list of the requests that it got.
    """
    asked = []

    def handler(name, script):
        def answer(request, context):
            asked.append(request)
            reply = script.pop(0) if len(script) > 1 else script[0]
            if isinstance(reply, NotFoundError):
                context.set_trailing_metadata([FROM_SERVICE])
                context.abort(Code.NOT_FOUND, str(reply))
            if isinstance(reply, Code):
                context.abort(reply, "from a proxy")
            return reply.SerializeToString()

        kind = getattr(pb, SERVICE.methods_by_name[name].input_type.name)
        return grpc.unary_unary_rpc_method_handler(answer, kind.FromString)

    methods = {name: handler(name, script) for name, script in replies.items()}
    handlers = [grpc.method_handlers_generic_handler(SERVICE.full_name, methods)]
    server = grpc.server(ThreadPoolExecutor(2), handlers)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}", asked
    finally:
        server.stop(0).wait()


def with_sync(address, use):
    with Client(address) as client:
        return use(client)


def with_async(address, use):
    async def main():
        async with AsyncClient(address) as client:
            return await use(client)

    return asyncio.run(main())


either_client = pytest.mark.parametrize("using", [with_sync, with_async])


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(background, "_RETRY_SECONDS", 0.001)


@either_client
def test_a_wait_asks_in_slices_and_outlasts_failures(using):
    running, done = (
        pb.Result(status="STATUS_RUNNING"),
        pb.Result(status="STATUS_OK", value_json="1"),
    )
    cuts = [Code.UNAVAILABLE, Code.CANCELLED, Code.INTERNAL, Code.UNKNOWN, Code.DEADLINE_EXCEEDED]
    with scripted(Wait=[running, *cuts, running, done]) as (address, asked):
        assert using(address, lambda client: client.wait("id")).value == 1
    assert [request.timeout for request in asked] == [20] * 8


@either_client
def test_a_wait_gives_up_on_a_long_outage_and_on_an_unknown_call(using, monkeypatch):
    with scripted(Wait=[NotFoundError("no call"), Code.UNAVAILABLE]) as (address, _):
        with pytest.raises(NotFoundError):
            using(address, lambda client: client.wait("id"))
        with pytest.raises(UnavailableError, match="wait for it again"):
            using(address, lambda client: client.wait("id", timeout=0.05))
        monkeypatch.setattr(background, "_OUTAGE_SECONDS", 0.05)
        with pytest.raises(UnavailableError, match="wait for it again"):
            using(address, lambda client: client.wait("id"))


@either_client
def test_a_submit_is_sent_once(using):
    with (
        scripted(Submit=[Code.UNAVAILABLE, pb.CallId(call_id="id")]) as (address, asked),
        pytest.raises(UnavailableError),
    ):
        using(address, lambda client: client.submit("report"))
    assert len(asked) == 1


@either_client
@pytest.mark.parametrize(
    ("option", "use"),
    [
        ("version", lambda c: c.call("a", version=1)),
        ("version", lambda c: c.call("a", version=1, on_log=print)),
        ("version", lambda c: c.call_batch("a", [1], version=1)),
        ("version", lambda c: c.get_tool("a", version=1)),
        ("setup", lambda c: c.register_tool("a", "python", "", setup="load")),
        ("mounts", lambda c: c.register_tool("a", "python", "", on_progress=print, **MOUNTS)),
        ("mounts", lambda c: c.execute("shell", "ls", **MOUNTS)),
        ("mounts", lambda c: c.run_batch("shell", ["ls"], **MOUNTS)),
        ("mounts", lambda c: c.session("shell", **MOUNTS).run("ls")),
        ("mounts", lambda c: c.session("shell", name="a", **MOUNTS).run("ls")),
    ],
)
def test_an_older_server_is_not_sent_what_it_would_ignore(using, option, use):
    older = {"Call": [pb.Result()], "Execute": [pb.Result()], "RegisterTool": [pb.Tool()]}
    with (
        scripted(**older) as (address, asked),
        pytest.raises(FailedPreconditionError, match=f"would ignore `{option}`"),
    ):
        using(address, use)
    assert asked == []


def test_an_older_replica_beside_a_newer_one_is_noticed():
    older = {"Call": [pb.Result(status="STATUS_OK")], "RegisterTool": [pb.Tool()]}
    with (
        scripted(ListToolVersions=[NotFoundError("no tool")], **older) as (address, asked),
        Client(address) as client,
    ):
        with pytest.raises(FailedPreconditionError, match="Upgrade every replica"):
            client.call("a", version=1)
        with pytest.raises(FailedPreconditionError, match="ignores its `setup`"):
            client.register_tool("a", "python", "", setup="load")
    assert len(asked) == 3  # The client checked the server once.
