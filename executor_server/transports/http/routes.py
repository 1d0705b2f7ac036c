"""The routes under /v1: for each, the service's method and the JSON on either side of it."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...service.service import Service
from . import bodies, replies


@dataclass(frozen=True)
class Answer:
    """`ask` takes the service, the caller, the decoded body and the path's parameters."""

    ask: Callable[..., Any]
    shape: Any = None  # Of `replies`. None is no content.


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    name: str
    summary: str
    body: type[bodies.Body] | None = None
    whole: Answer | None = None
    lines: Answer | None = None  # As NDJSON. If there are both, the caller's Accept chooses.
    status: int = 200


def _logs(service: Service, who: Principal, body: Any, **path: str) -> AsyncIterator[pb.Event]:
    start = pb.Start(request=body.request(**path), logs=True)

    async def requests() -> AsyncIterator[pb.StreamRequest]:
        yield pb.StreamRequest(start=start)

    return service.stream(who, requests())


def _batch(
    service: Service, who: Principal, body: Any, **path: str
) -> AsyncIterator[pb.BatchResult]:
    items = [item.request() for item in body.items]
    batch = pb.BatchRequest(shared=body.request(**path), items=items, concurrency=body.concurrency)
    return service.batch(who, batch)


_LOGS = Answer(_logs, replies.CallEvent)
_BATCH = Answer(_batch, replies.BatchResult)

ROUTES = (
    Route(
        "POST",
        "/v1/tools/{name}/call",
        "call",
        "Call a registered tool.",
        bodies.Call,
        Answer(lambda s, who, body, name: s.call(who, body.request(name).call), replies.Result),
        _LOGS,
    ),
    Route(
        "POST",
        "/v1/execute",
        "execute",
        "Call the entry point of some source.",
        bodies.Execute,
        Answer(lambda s, who, body: s.execute(who, body.request().execute), replies.Result),
        _LOGS,
    ),
    Route(
        "POST",
        "/v1/run",
        "run",
        "Run some source as a program, with stdin, stdout and an exit code.",
        bodies.Run,
        Answer(lambda s, who, body: s.run(who, body.request().run), replies.Result),
        _LOGS,
    ),
    Route(
        "POST",
        "/v1/tools/{name}/call/batch",
        "call_batch",
        "Call a registered tool many times.",
        bodies.CallBatch,
        lines=_BATCH,
    ),
    Route(
        "POST",
        "/v1/execute/batch",
        "execute_batch",
        "Call many entry points.",
        bodies.ExecuteBatch,
        lines=_BATCH,
    ),
    Route(
        "POST", "/v1/run/batch", "run_batch", "Run many programs.", bodies.RunBatch, lines=_BATCH
    ),
    Route(
        "GET",
        "/v1/tools",
        "list_tools",
        "List the tools.",
        whole=Answer(lambda s, who, _: s.list_tools(who, pb.ListToolsRequest()), replies.Tools),
    ),
    Route(
        "POST",
        "/v1/tools",
        "register_tool",
        "Store a tool, and install its packages.",
        bodies.NewTool,
        Answer(lambda s, who, body: s.register_tool(who, body.request()), replies.Tool),
        Answer(
            lambda s, who, body: s.register_tool_with_progress(who, body.request()),
            replies.RegisterEvent,
        ),
        status=201,
    ),
    Route(
        "GET",
        "/v1/tools/{name}",
        "get_tool",
        "Get a tool, with its source.",
        whole=Answer(
            lambda s, who, _, name: s.get_tool(who, pb.GetToolRequest(name=name)), replies.Tool
        ),
    ),
    Route(
        "DELETE",
        "/v1/tools/{name}",
        "delete_tool",
        "Delete a registered tool.",
        whole=Answer(lambda s, who, _, name: s.delete_tool(who, pb.DeleteToolRequest(name=name))),
        status=204,
    ),
    Route(
        "GET",
        "/v1/runtimes",
        "list_runtimes",
        "List the languages.",
        whole=Answer(
            lambda s, who, _: s.list_runtimes(who, pb.ListRuntimesRequest()), replies.Runtimes
        ),
    ),
    Route(
        "POST",
        "/v1/runtimes",
        "register_runtime",
        "Add a language, if the operator allows that.",
        bodies.NewRuntime,
        Answer(lambda s, who, body: s.register_runtime(who, body.request()), replies.Runtime),
        status=201,
    ),
    Route(
        "DELETE",
        "/v1/runtimes/{name}",
        "delete_runtime",
        "Delete a registered language.",
        whole=Answer(
            lambda s, who, _, name: s.delete_runtime(who, pb.DeleteRuntimeRequest(name=name))
        ),
        status=204,
    ),
)
