"""The routes under /v1: for each, the service's method and the JSON on either side of it."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...service.service import Service
from ..steps import step_events, step_result
from . import bodies, queries, replies


@dataclass(frozen=True)
class Operation:
    """`invoke` takes the service, the caller, the body or query, and the path's parameters."""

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
    query: type[queries.Query] | None = None  # For a route that has no body.
    status: int = 200
    is_upload: bool = False  # The body is raw bytes, which `invoke` gets as chunks.
    is_download: bool = False  # `invoke` gives chunks, which are sent as raw bytes.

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
    shared = body.request(**path)
    return pb.BatchRequest(shared=shared, items=items, concurrency=int(body.concurrency))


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
        "POST",
        "/v1/tools/{name}/submit",
        "submit",
        "Start a registered tool in the background.",
        bodies.Call,
        Operation(
            lambda s, principal, body, name: s.submit(principal, body.request(name)),
            replies.Submitted,
        ),
        status=202,
    ),
    Route(
        "GET",
        "/v1/calls/{call_id}/wait",
        "wait",
        "Wait for a background call's result. Disconnecting leaves the call running.",
        unary=Operation(
            lambda s, principal, query, call_id: s.wait(principal, query.request(call_id)),
            replies.Result,
        ),
        query=queries.Wait,
    ),
    Route(
        "POST",
        "/v1/calls/{call_id}/cancel",
        "cancel",
        "Stop a background call, unless it has ended.",
        unary=Operation(lambda s, principal, _, **call: s.cancel(principal, pb.CallId(**call))),
        status=204,
    ),
    Route(
        "GET",
        "/v1/calls",
        "list_calls",
        "List the tenant's latest calls, newest first.",
        unary=Operation(
            lambda s, principal, query: s.list_calls(principal, query.request()),
            replies.CallRecords,
        ),
        query=queries.ListCalls,
    ),
    Route(
        "GET",
        "/v1/calls/{call_id}",
        "get_call",
        "Get what the history has kept of a call.",
        unary=Operation(
            lambda s, principal, _, **call: s.get_call(principal, pb.CallId(**call)),
            replies.CallRecord,
        ),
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
            lambda s, principal, query, name: s.get_tool(principal, query.request(name)),
            replies.Tool,
        ),
        query=queries.GetTool,
    ),
    Route(
        "GET",
        "/v1/tools/{name}/versions",
        "list_tool_versions",
        "List a tool's versions, oldest first.",
        unary=Operation(
            lambda s, principal, _, name: s.list_tool_versions(
                principal, pb.ListToolVersionsRequest(name=name)
            ),
            replies.ToolVersions,
        ),
    ),
    Route(
        "POST",
        "/v1/tools/{name}/rollback",
        "rollback_tool",
        "Make that version the current one. Later versions are kept.",
        bodies.Rollback,
        Operation(
            lambda s, principal, body, name: s.rollback_tool(principal, body.request(name)),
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
    Route(
        "GET",
        "/v1/sessions",
        "list_sessions",
        "List the tenant's named sessions.",
        unary=Operation(
            lambda s, principal, _: s.list_sessions(principal, pb.ListSessionsRequest()),
            replies.Sessions,
        ),
    ),
    Route(
        "PUT",
        "/v1/sessions/{name}",
        "attach_session",
        "Open a session, or attach to the one that has this name.",
        bodies.OpenSession,
        Operation(
            lambda s, principal, body, name: s.attach_session(principal, body.request(name)),
            replies.Session,
        ),
    ),
    Route(
        "GET",
        "/v1/sessions/{name}",
        "get_session",
        "Describe a session.",
        unary=Operation(
            lambda s, principal, _, name: s.get_session(principal, pb.SessionName(name=name)),
            replies.Session,
        ),
    ),
    Route(
        "DELETE",
        "/v1/sessions/{name}",
        "delete_session",
        "Delete a session, with its variables and files.",
        unary=Operation(
            lambda s, principal, _, name: s.delete_session(principal, pb.SessionName(name=name))
        ),
        status=204,
    ),
    Route(
        "POST",
        "/v1/sessions/{name}/run",
        "run_step",
        "Run a step, after those that came before it. Disconnecting interrupts it.",
        bodies.Step,
        Operation(
            lambda s, principal, body, name: step_result(
                step_events(s, principal, name, body.request(logs=False))
            ),
            replies.Result,
        ),
        Operation(
            lambda s, principal, body, name: step_events(
                s, principal, name, body.request(logs=True)
            ),
            replies.CallEvent,
        ),
    ),
    Route(
        "POST",
        "/v1/sessions/{name}/interrupt",
        "interrupt_session",
        "Stop the step that is running, if there is one, and keep the variables.",
        unary=Operation(
            lambda s, principal, _, name: s.interrupt_session(principal, pb.SessionName(name=name))
        ),
        status=204,
    ),
    Route(
        "POST",
        "/v1/sessions/{name}/install",
        "install_packages",
        "Add packages to a session, if the operator allows that.",
        bodies.Install,
        Operation(
            lambda s, principal, body, name: s.install_packages(principal, body.request(name)),
            replies.Session,
        ),
    ),
    Route(
        "GET",
        "/v1/sessions/{name}/files",
        "list_files",
        "List the files in and below a session's working directory.",
        unary=Operation(
            lambda s, principal, _, name: s.list_files(principal, pb.SessionName(name=name)),
            replies.SessionFiles,
        ),
    ),
    Route(
        "PUT",
        "/v1/sessions/{name}/files/{path}",
        "upload_file",
        "Store the body as a file. An upload that is cut off changes nothing.",
        unary=Operation(
            lambda s, principal, chunks: s.upload_file(principal, chunks), replies.SessionFile
        ),
        is_upload=True,
    ),
    Route(
        "GET",
        "/v1/sessions/{name}/files/{path}",
        "download_file",
        "Get a file, as an attachment.",
        unary=Operation(
            lambda s, principal, _, **file: s.download_file(principal, pb.SessionFile(**file))
        ),
        is_download=True,
    ),
    Route(
        "DELETE",
        "/v1/sessions/{name}/files/{path}",
        "delete_file",
        "Delete a file.",
        unary=Operation(
            lambda s, principal, _, **file: s.delete_file(principal, pb.SessionFile(**file))
        ),
        status=204,
    ),
)
