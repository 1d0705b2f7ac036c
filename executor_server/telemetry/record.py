"""The metadata that is logged for a call. It never includes the input, output or logs."""

from datetime import datetime

import msgspec


class CallRecord(msgspec.Struct, omit_defaults=True, tag_field="event", tag="call"):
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
