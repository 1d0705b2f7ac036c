"""What is observed of a call."""

from datetime import datetime

import msgspec

from toolcell.v1 import toolcell_pb2 as pb

from ..model.secrets import NO_MASK, Mask


class CallRecord(msgspec.Struct, omit_defaults=True, tag_field="event", tag="call"):
    """The metadata that is logged. It never includes the input, output or logs."""

    time: datetime
    id: str
    tenant: str
    kind: str  # "call", "execute", "run" or "step".
    status: str = ""  # The tool's, or else the name of the gRPC code.
    seconds: float = 0.0
    token: str = ""
    tool: str = ""
    version: int = 0
    language: str = ""
    backend: str = ""
    queue_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    parent: str = ""  # The id of the call whose tool made this one.
    trace_id: str = ""
    error_type: str = ""


class CallContent(msgspec.Struct):
    """The rest, from which the history takes what it keeps."""

    background: bool = False
    asked_for: str = ""  # The name of a tool, which may not exist.
    input: bytes | None = None  # None if the call was refused before its secrets were known.
    mask: Mask = NO_MASK  # It has the secrets of the calls above this one, too.
    result: pb.Result | None = None
    exception: BaseException | None = None
