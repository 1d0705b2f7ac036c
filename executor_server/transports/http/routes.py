"""The routes under /v1: for each, the service's method and the JSON on either side of it."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...service.service import Service
from . import bodies, replies


@dataclass(frozen=True)
class Operation:
    """`invoke` takes the service, the caller, the decoded body and the path's parameters."""

    invoke: Callable[..., Any]
    shape: Any = None  # A class in `replies`, or None for no content.


@dataclass(frozen=True)
class Route:
    verb: str
    path: str
    name: str
    summary: str
    body: type[bodies.Body] | None = None
    unary: Operation | None = None
    streaming: Operation | None = None  # As NDJSON. If there are both, the caller's Accept chooses.
    status: int = 200

    @property
    def is_batch(self) -> bool:
        return self.streaming is _BATCH


def _logs(
    service: Service, principal: Principal, body: Any, **path: str
) -> AsyncIterator[pb.Event]:
    unsent = [pb.StreamRequest(start=pb.Start(request=body.request(**path), logs=True))]

    async def requests() -> AsyncIterator[pb.StreamRequest]:
        yield unsent.pop()

    return service.stream(principal, requests())


def batch_request(body: Any, **path: str) -> pb.BatchRequest:
    items = [item.request() for item in body.items]
    return pb.BatchRequest(shared=body.request(**path), items=items, concurrency=body.concurrency)


def _batch(
    service: Service, principal: Principal, body: Any, **path: str
) -> AsyncIterator[pb.BatchResult]:
    return service.batch(principal, batch_request(body, **path))


_LOGS = Operation(_logs, replies.CallEvent)
_BATCH = Operation(_batch, replies.BatchResult)

ROUTES = (
    Route(
        "POST",
        "/v1/tools/{name}/call",
        "call",
        "Call a registered tool.",
        bodies.Call,
        Operation(
            lambda s, principal, body, name: s.call(principal, body.request(name).call),
            replies.Result,
        ),
        _LOGS,
    ),
    Route(
        "POST",
        "/v1/execute",
        "execute",
        "Call the entry point of some source.",
        bodies.Execute,
        Operation(
            lambda s, principal, body: s.execute(principal, body.request().execute), replies.Result
        ),
        _LOGS,
    ),
    Route(
        "POST",
        "/v1/run",
        "run",
        "Run some source as a program, with stdin, stdout and an exit code.",
        bodies.Run,
        Operation(lambda s, principal, body: s.run(principal, body.request().run), replies.Result),
        _LOGS,
    ),
    Route(
        "POST",
        "/v1/tools/{name}/call/batch",
        "call_batch",
        "Call a registered tool many times.",
        bodies.CallBatch,
        streaming=_BATCH,
    ),
    Route(
        "POST",
        "/v1/execute/batch",
        "execute_batch",
        "Call many entry points.",
        bodies.ExecuteBatch,
        streaming=_BATCH,
    ),
    Route(
        "POST",
        "/v1/run/batch",
        "run_batch",
        "Run many programs.",
        bodies.RunBatch,
        streaming=_BATCH,
    ),
    Route(
        "GET",
        "/v1/tools",
        "list_tools",
        "List the tools.",
        unary=Operation(
            lambda s, principal, _: s.list_tools(principal, pb.ListToolsRequest()), replies.Tools
        ),
    ),
    Route(
        "POST",
        "/v1/tools",
        "register_tool",
        "Store a tool, and install its packages.",
        bodies.NewTool,
        Operation(
            lambda s, principal, body: s.register_tool(principal, body.request()), replies.Tool
        ),
        Operation(
            lambda s, principal, body: s.register_tool_with_progress(principal, body.request()),
            replies.RegisterEvent,
        ),
        status=201,
    ),
    Route(
        "GET",
        "/v1/tools/{name}",
        "get_tool",
        "Get a tool, with its source.",
        unary=Operation(
            lambda s, principal, _, name: s.get_tool(principal, pb.GetToolRequest(name=name)),
            replies.Tool,
        ),
    ),
    Route(
        "DELETE",
        "/v1/tools/{name}",
        "delete_tool",
        "Delete a registered tool.",
        unary=Operation(
            lambda s, principal, _, name: s.delete_tool(principal, pb.DeleteToolRequest(name=name))
        ),
        status=204,
    ),
    Route(
        "GET",
        "/v1/runtimes",
        "list_runtimes",
        "List the languages.",
        unary=Operation(
            lambda s, principal, _: s.list_runtimes(principal, pb.ListRuntimesRequest()),
            replies.Runtimes,
        ),
    ),
    Route(
        "POST",
        "/v1/runtimes",
        "register_runtime",
        "Add a language, if the operator allows that.",
        bodies.NewRuntime,
        Operation(
            lambda s, principal, body: s.register_runtime(principal, body.request()),
            replies.Runtime,
        ),
        status=201,
    ),
    Route(
        "DELETE",
        "/v1/runtimes/{name}",
        "delete_runtime",
        "Delete a registered language.",
        unary=Operation(
            lambda s, principal, _, name: s.delete_runtime(
                principal, pb.DeleteRuntimeRequest(name=name)
            )
        ),
        status=204,
    ),
)
