"""Upstreams that the official library would not make."""

import json
import os
import signal
import sys

import pytest
from code_mode_clients import Model, text_of, upstream_flags
from servers import ROOT, Server, eventually
from web_clients import HTTP

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    servers = {
        era: {"command": sys.executable, "args": [str(ROOT / "tests/odd_mcp_server.py"), era]}
        for era in ("old", "new")
    }
    flags = upstream_flags(tmp_path_factory.mktemp("odd"), **servers)
    with Server(HTTP, *flags, "--prewarm=false") as server:
        yield Model(server)
        assert "Traceback" not in server.log


@pytest.mark.parametrize("era", ["old", "new"])
def test_one_that_knows_only_one_handshake(model, era):
    assert model.printed(f"tools.{era}.pid(n=1)['n']") == "1"


def test_an_empty_object_does_not_hide_the_text(model):
    code = "tools.old.give(content=%s, structuredContent={})"
    assert model.printed(code % [{"type": "text", "text": "tea"}]) == '"tea"'
    assert model.printed(code % []) == "{}"


def test_a_picture_in_a_resource_is_shown_and_a_broken_one_is_passed_on(model):
    png = {"mimeType": "image/png"}
    content = [
        {"type": "image", "data": "data:abc", **png},
        {"type": "resource", "resource": {"uri": "file:///a.png", "blob": "iVBORw0K", **png}},
    ]
    result = model.run(f"tools.old.give(content={content})[0]['data']")
    assert text_of(result).startswith('"data:abc"')
    assert [block.data for block in result.content if block.type == "image"] == ["iVBORw0K"]


def test_a_malformed_result_is_explained(model):
    assert "not valid MCP at `content`" in model.failure("tools.old.give(content=1)")


def test_a_failed_listing_does_not_end_the_process(model):
    pid = model.printed("tools.old.offer(tools=[{'name': 'bad'}])['pid']")
    assert eventually(lambda: "not valid MCP at `tools.3.inputSchema`" in model.search("pid"))
    # Another process would list its tools as at first.
    assert "not valid MCP" in model.failure("import time\ntime.sleep(1.1)\ntools.old.pid()")
    os.kill(int(pid), signal.SIGKILL)
    assert eventually(lambda: not model.run("tools.old.pid()").is_error)


def test_an_argument_is_refused_only_if_the_tool_cannot_take_it_now(model):
    def call(**schema):
        tool = {"name": "buy", "inputSchema": {"type": "object", **schema}}
        model.printed(f"tools.new.offer(tools=[{tool}])")
        return text_of(model.run("tools.new.buy(count=2)['count']"))

    item = {"item": {}}
    for more in ({"properties": item | {"count": {}}}, {"additionalProperties": {}}):
        assert eventually(lambda: model.search("pid") and "no argument" in call(properties=item))
        assert json.loads(call(**{"properties": item} | more)) == 2
