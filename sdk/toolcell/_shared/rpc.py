"""A request for a client to send. The commands build two that the public methods cannot."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf.message import Message

from ..v1 import toolcell_pb2 as pb
from .errors import FailedPreconditionError, ToolcellError
from .listings import ToolInfo, tool_from_proto

T = TypeVar("T")


class Rpc(NamedTuple, Generic[T]):
    method: str
    request: Message
    read: Callable[[Any], T]
    # For a server-streaming method: this is called with each reply, and `read` with the last.
    watch: Callable[[Any], object] | None = None
    # For a bidirectional streaming method: the client's `Callbacks`.
    callbacks: Any = None
    # For a request that is too large for one message: the parts that follow `request`.
    more: Iterable[Message] = ()
    # Adds what had been received to the error that ended the call.
    salvage: Callable[[ToolcellError], None] = lambda _: None
    # The named session that it is about.
    session: str = ""
    # `more` and `watch` read and write files, so they must not run on an event loop.
    blocks: bool = False
    # The options in it that an older server would ignore, so that it must not be sent to one.
    needs: str = ""
    # Seconds to pause before sending it.
    delay: float = 0.0
    # Seconds for which it asks the server to hold the reply back. They add to the deadline.
    held: float | None = None


def register(
    tool: pb.Tool, replace: bool, on_progress: Callable[[str], object] | None
) -> Rpc[ToolInfo]:
    request = pb.RegisterToolRequest(tool=tool, replace=replace)
    needs = "setup" if tool.setup else "mounts" if tool.grants.mounts else ""

    def read(stored: pb.Tool) -> ToolInfo:
        if (tool.setup and not stored.setup) or (tool.grants.mounts and not stored.grants.mounts):
            raise FailedPreconditionError(
                f'a replica that is older than this client stored "{tool.name}", and ignores its '
                f"`{needs}`. Upgrade every replica, and register the tool again."
            )
        return tool_from_proto(stored)

    if on_progress is None:
        return Rpc("RegisterTool", request, read, needs=needs)
    return Rpc(
        "RegisterToolWithProgress",
        request,
        lambda last: read(last.tool),
        lambda event: event.HasField("progress") and on_progress(event.progress),
        needs=needs,
    )
