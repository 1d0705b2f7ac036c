"""The access table of code mode, which needs a server of its own."""

import grpc
import pytest
from code_mode_clients import ON_STDIO, Model, text_of, upstream_flags
from servers import Server
from tenants import guarded
from web_clients import HTTP

from toolcell import Client
from toolcell._shared.contract import SERVICE
from toolcell.v1 import toolcell_pb2 as pb

pytestmark = pytest.mark.full

TOKENS = {
    "acme": {},
    "other": {},
    "only-call": {"tenant": "acme", "scopes": ["call"]},
    "only-run": {"tenant": "acme", "scopes": ["run"]},
}
OWN, UPSTREAM = "call_tool('acmes')", "call_tool('shop.price', {'item': 'tea'})"
REQUESTS = {
    "search": lambda model: "tools.acmes(" in model.search("acmes"),
    "own tool": lambda model: text_of(model.run(OWN)) == "7",
    "own tool in a session": lambda model: text_of(model.run(OWN, session="s")) == "7",
    "upstream": lambda model: text_of(model.run(UPSTREAM)) == "3.5",
    "upstream in a session": lambda model: text_of(model.run(UPSTREAM, session="s")) == "3.5",
    "no tool": lambda model: text_of(model.run("7")) == "7",
}
ALLOWED = {
    "acme": [*REQUESTS],
    "other": ["upstream", "upstream in a session", "no tool"],
    "only-call": ["search"],
    "only-run": ["no tool"],
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code_mode")
    with guarded(folder, HTTP, *upstream_flags(folder, shop=ON_STDIO), tokens=TOKENS) as server:
        server.clients["acme"].register_tool("acmes", "shell", "echo 7")
        yield server


def test_code_reaches_only_what_its_token_could_call(server):
    models = {name: Model(server, token) for name, token in server.tokens.items()}
    assert {
        caller: [name for name, succeeds in REQUESTS.items() if succeeds(model)]
        for caller, model in models.items()
    } == ALLOWED


def test_tenants_do_not_share_an_upstreams_state(server):
    add = "len(tools.shop.add_to_basket(line={'item': 'tea'}))"
    sizes = [Model(server, server.tokens[name]).printed(add) for name in ("acme", "other", "acme")]
    assert sizes == ["1", "1", "2"]


def test_a_stream_offers_only_tools_that_its_caller_may_grant(server):
    def outcome(token, method, message):
        with grpc.insecure_channel(server.address) as channel:
            stream = channel.stream_stream(f"/{SERVICE.full_name}/{method}")
            headers = [("authorization", f"Bearer {server.tokens[token]}")]
            try:
                *_, last = stream(iter([message.SerializeToString()]), metadata=headers)
            except grpc.RpcError as error:
                return error.code().name
            return pb.Event.FromString(last).result.stdout

    code, tools = {"source": "call_tool alias"}, {"alias": "acmes"}
    script = pb.StreamRequest(
        start={"request": {"run": code | {"language": "shell"}}, "tools": tools}
    )
    step = pb.StepRequest(start={"name": "grpc", "step": code, "tools": tools})
    server.clients["acme"].session("shell", name="grpc", tools={"any": print}).run("true")
    for method, message in (("Stream", script), ("RunStep", step)):
        assert outcome("acme", method, message) == "7\n"
        assert outcome("only-run", method, message) == "PERMISSION_DENIED"
    call = pb.StreamRequest(start={"request": {"call": {"name": "acmes"}}, "tools": tools})
    assert outcome("acme", "Stream", call) == "INVALID_ARGUMENT"


def test_allow_tools_narrows_code_mode():
    with Server(HTTP, "--code-mode", "--allow-tools=a*", "--prewarm=false") as server:
        with Client(server.address) as client:
            for name in ("add", "erase"):
                client.register_tool(name, "shell", "echo 7")
        model = Model(server)
        assert (model.search(), model.printed("tools.add()")) == ("The tools are: add.", "7")
        assert "may not call" in model.failure("tools.erase()")
