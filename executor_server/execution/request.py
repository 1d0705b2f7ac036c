"""A call that has passed its checks, with all that is needed to run it."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from ..access.byte_budget import Holds
from ..cells.clock import CallClock
from ..egress.tunnels import Handler
from ..model.grading import Grading
from ..model.limits import CallLimits
from ..model.program import Program
from .live_logs import LiveLogs

Mode = Literal["tool", "script", "session", "inspect", "setup"]


class ExecutionRequest(msgspec.Struct, frozen=True):
    tenant: str
    program: Program
    limits: CallLimits
    mode: Mode = "tool"
    data: bytes = b""  # A tool's input, or a script's stdin.
    files: dict[str, bytes] = {}
    secrets: Mapping[str, str] = {}
    traceparent: str = ""
    logs: LiveLogs | None = None
    tool_calls: Handler | None = None  # Serves its calls to tools and to the client's functions.
    session_port: Handler | None = None
    action: str = ""  # In a session, "save" or "restore" in place of a step.
    # A call that holds a cell may be waiting for this one, so queueing it could deadlock.
    nested: bool = False
    last_value: bool = False  # Whether a script's last expression is wanted.
    grading: Grading | None = None
    clock: CallClock = msgspec.field(default_factory=CallClock)
    holds: Holds | None = None
