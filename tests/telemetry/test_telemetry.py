import json
import re
import subprocess
import urllib.error
import urllib.request

import grpc
import private_engine
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families
from servers import ROOT, TOOLCELL, Server, eventually

from toolcell import Client, Limits, NotFoundError

FLAGS = (f"--tools={ROOT}/examples/tools/calculate", "--prewarm=false", "--allow-tools=*")
EXPORT_SPANS = """
import os
if "SPANS" in os.environ:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
    exporter = ConsoleSpanExporter(
        out=open(os.environ.pop("SPANS"), "w"), formatter=lambda s: s.to_json(None) + "\\n"
    )
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
"""


def lines(server, count):
    found = lambda: [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    eventually(lambda: len(found()) >= count)
    return found()


def get(server, path):
    address = re.search(r"http on (?:http://)?(\S+)", server.log)[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}{path}") as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


def test_each_call_has_one_line_with_its_id_and_no_payload():
    with Server(*FLAGS) as server:
        client = server.client
        source = 'echo PAYLOAD >&2; call_tool calculate \'{"a": 1, "b": 2}\'; exit 1'
        outer = client.execute("sh", source, "PAYLOAD", tools=["calculate"], files={"PAYLOAD": ""})
        with pytest.raises(NotFoundError):
            client.call("PAYLOAD")
        with client.session("lua") as session:
            step = session.run("'PAYLOAD'")
        found = lines(server, 4)
        assert [(line["kind"], line["status"], line.get("tool")) for line in found] == [
            ("call", "ok", "calculate"),
            ("execute", "error", None),
            ("call", "not_found", None),
            ("step", "ok", None),
        ]
        assert found[0]["parent"] == found[1]["id"] == outer.call_id != step.call_id
        assert (found[3]["id"], found[3]["language"]) == (step.call_id, "lua")
        assert "PAYLOAD" not in server.log


@pytest.mark.full
def test_a_log_that_nobody_reads_holds_up_no_call(tmp_path):
    flags = [f"--listen=unix:{tmp_path}/s", f"--database={tmp_path}/db", *FLAGS]
    with subprocess.Popen([*TOOLCELL, "serve", *flags], stderr=subprocess.PIPE) as server:
        try:
            next(line for line in server.stderr if b"ready on" in line)
            with Client(f"unix:{tmp_path}/s", deadline=60) as client:
                assert len(client.call_batch("calculate", [{}] * 3000)) == 3000
                assert client.run("shell", "true").ok
                server.terminate()
                assert server.wait(30) == 0
        finally:
            server.kill()


def test_metrics():
    with Server(*FLAGS, "--http=127.0.0.1:0", "--cells=1") as server:
        for input in ({"a": 1, "b": 1}, {"a": 1, "b": 1}, {}):
            server.client.call("calculate", input)
        server.client.run("shell", "sleep 9", limits=Limits(timeout=0.1))
        with server.client.session("shell"):
            families = text_string_to_metric_families(get(server, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        named = [sample for sample in samples if sample.name == f"toolcell_{name}"]
        assert named
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())

    assert total("calls_total", tool="calculate", status="ok") == 2
    assert total("calls_total", tool="calculate", status="invalid_input") == 1
    assert total("calls_total", tool="", language="shell", status="timeout") == 1
    assert total("call_seconds_count") == 4 and total("call_seconds_sum", language="shell") >= 0.1
    assert (
        total("queue_seconds_count") == total("warm_hits_total") + total("warm_misses_total") == 3
    )
    assert (total("cells", state="session"), total("queue_length"), total("ready")) == (1, 0, 1)


def test_a_trace_reaches_the_tool_and_the_tools_that_it_calls(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(EXPORT_SPANS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    source = 'call_tool calculate \'{"a": 1, "b": 2}\' >&2; echo $TRACEPARENT'
    with Server(*FLAGS, env={"SPANS": f"{tmp_path}/spans"}, fresh=True) as server:
        with TracerProvider().get_tracer("app").start_as_current_span("work") as span:
            seen = server.client.execute("shell", source, tools=["calculate"]).value
        trace_id, app_span = f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"
        assert [line["trace_id"] for line in lines(server, 2)] == [trace_id] * 2
        assert server.client.execute("shell", "echo $TRACEPARENT").value is None
    inner, outer = map(json.loads, (tmp_path / "spans").read_text().splitlines())
    assert (outer["parent_id"], inner["parent_id"]) == (
        f"0x{app_span}",
        outer["context"]["span_id"],
    )
    assert seen.startswith(f"00-{trace_id}-{outer['context']['span_id'][2:]}-")
    assert inner["attributes"]["toolcell.tool"] == "calculate"


def test_readiness_follows_the_back_end(bare_engine):
    own = private_engine.Engine()
    flags = ("--backend=docker", "--prewarm=false", "--http=127.0.0.1:0")
    with Server(*flags, env=own.env) as server, grpc.insecure_channel(server.address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check

        def state():
            status = check(health_pb2.HealthCheckRequest()).status
            return status == health_pb2.HealthCheckResponse.SERVING, get(server, "/readyz")[0]

        assert state() == (False, 503) and get(server, "/healthz")[0] == 200
        with own:
            eventually(lambda: state() == (True, 200))
        eventually(lambda: state() == (False, 503))
