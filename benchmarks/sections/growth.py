"""Large payloads, and what ten times the work costs."""

import contextlib
import gc
import json
import time
from typing import Any

import processes
from crowd import ClientPool, Destination
from echo import ECHOES, call, connect
from findings import NOISE, Findings, Table, Value, at_most
from launch import Server, serve
from plan import Plan
from timing import GAP, Subject, check, measure, timed

from toolcell.v1 import toolcell_pb2 as pb

from .load import Counters, measure_interleaved


def payload(plan: Plan) -> Findings:
    """1 and 10 MB of JSON, echoed by Python"""
    sizes = plan.size((1, 10), (0.01, 0.1))
    subjects: dict[str, Subject] = {}
    with contextlib.ExitStack() as held:
        # A server for each size, since a process's peak memory only rises.
        servers = {size: held.enter_context(serve()) for size in sizes}
        records = {size: _records(size) for size in sizes}
        gc.freeze()  # Or collecting these would be charged to the parsing in process.
        for size, server in servers.items():
            server.settle()
            ways = _ways_to_echo(server, records[size])
            subjects |= {f"{size} {way}": subject for way, subject in ways.items()}
        timings = measure(subjects, plan.calls(60), GAP)
        memory = {}
        for size, server in servers.items():
            usage = server.client.call("echo_python", records[size]).raise_for_status().usage
            memory[size] = [processes.peak_mib(server.own), usage.peak_memory / 2**20]

    ms = {name: timing.median * 1e3 for name, timing in timings.items()}
    rows: list[list[Value]] = [
        [f"{size} MB", *(ms[f"{size} {way}"] for way in ways), *memory[size]] for size in sizes
    ]
    columns = ["JSON", *(f"{way} ms" for way in ways), "server's peak MiB", "call's peak MiB"]
    note = (
        "Medians. `in process` is `json.dumps(json.loads(text))`, and `gRPC` also goes from text "
        "to text. `Client` goes from objects to objects, so it adds the caller's own encoding and "
        "decoding."
    )
    yield Table("Payloads", columns, rows, note)
    small, large = sizes
    echoed = ms[f"{large} gRPC"]
    yield at_most(2, f"{large} MB of JSON echoed / in process", echoed / ms[f"{large} in process"])
    ratio = ms[f"{large} Client"] / ms[f"{large} in process"]
    yield at_most(2.5, f"{large} MB value through `Client` / in process", ratio)
    yield at_most(10, "10 × the payload: time", echoed / ms[f"{small} gRPC"])
    yield at_most(10, "10 × the payload: memory", sum(memory[large]) / sum(memory[small]))


def _records(megabytes: float) -> list[dict[str, Any]]:
    def record(n: int) -> dict[str, Any]:
        tags = ["new", "paid"]
        return {"id": 10**6 + n, "name": f"user {n:06}", "score": 10.25 + n % 80, "tags": tags}

    return [record(n) for n in range(round(megabytes * 1e6 / (len(_compact(record(0))) + 1)))]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _ways_to_echo(server: Server, value: object) -> dict[str, Subject]:
    text = _compact(value)
    method = connect(server.address).unary_unary(
        "/toolcell.v1.ToolService/Call", pb.CallRequest.SerializeToString, pb.Result.FromString
    )

    def by_text() -> str:
        return method(pb.CallRequest(name="echo_python", input_json=text)).value_json

    def by_objects() -> object:
        return server.client.call("echo_python", value).raise_for_status().value

    return {
        "in process": timed(lambda: _compact(json.loads(text)), text),
        "gRPC": timed(by_text, text),
        "Client": timed(by_objects, value),
    }


def tools_and_clients(plan: Plan) -> Findings:
    """Ten times the registered tools, and ten times the clients"""
    yield from _tools(plan)
    yield from _clients(plan)


def _tools(plan: Plan) -> Findings:
    counts = plan.size((100, 1000), (3, 30))
    with serve() as few, serve() as many:
        servers = dict(zip(counts, (few, many), strict=True))
        many.settle()
        registering = dict.fromkeys(counts, 0.0)
        for turn in range(counts[0]):
            for count, server in servers.items():
                share, started = count // counts[0], time.perf_counter()
                for n in range(turn * share, (turn + 1) * share):
                    source = f"{ECHOES['python'].source}  # {n}"
                    server.client.register_tool(f"tool_{n}", "python", source)
                registering[count] += time.perf_counter() - started
        subjects: dict[str, Subject] = {}
        for count, server in servers.items():
            subjects[f"list {count}"] = _listing(server, count + len(ECHOES))
            subjects[f"call {count}"] = call(server.client, f"tool_{count - 1}")
        timings = measure(subjects, plan.calls(40), GAP)
        figures = {
            count: [
                registering[count] * 1e3,
                timings[f"list {count}"].median * 1e3,
                timings[f"call {count}"].median * 1e3,
                processes.resident_mib(server.own),
            ]
            for count, server in servers.items()
        }
    columns = ["tools", "registering all ms", "listing ms", "a call ms", "server MiB"]
    yield Table("Registered tools", columns, [[count, *row] for count, row in figures.items()])
    registered, listed, _, memory = _growth(*figures.values())
    yield at_most(10 * NOISE, "10 × the tools: time to register them", registered)
    yield at_most(10, "10 × the tools: time to list them", listed)
    yield at_most(10, "10 × the tools: memory", memory)


def _growth(before: list[float], after: list[float]) -> list[float]:
    return [later / earlier for earlier, later in zip(before, after, strict=True)]


def _listing(server: Server, count: int) -> Subject:
    return lambda: check(len(server.client.list_tools()), count)


def _clients(plan: Plan) -> Findings:
    with serve() as few, serve() as many, ClientPool() as client_pool:
        servers = dict(zip(plan.size((8, 80), (1, 10)), (few, many), strict=True))
        many.settle()
        counters = {
            n: Counters(client_pool, Destination(server.address), server)
            for n, server in servers.items()
        }
        measure_interleaved(plan, [(counter, count) for count, counter in counters.items()])
        figures = {
            count: [
                count / counters[count].timing.per_second * 1e3,
                processes.proportional_mib(processes.tree(server.pid)),
            ]
            for count, server in servers.items()
        }
    rows: list[list[Value]] = [[n, *row, counters[n].cells] for n, row in figures.items()]
    columns = ["clients", "a call for each ms", "server and cells MiB", "cells"]
    note = "Back to back. Once the cores are full, ten times the time is the same calls per second."
    yield Table("Ten times the clients", columns, rows, note)
    seconds, memory = _growth(*figures.values())
    yield at_most(10 * NOISE, "10 × the clients: time", seconds)
    yield at_most(10, "10 × the clients: memory", memory)
