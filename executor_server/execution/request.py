"""An order: all that the runner needs to know about one call."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..cells.jobs import Mode
from ..egress.tunnels import Handler
from ..model.limits import CallLimits
from ..model.program import Program
from .live_logs import LiveLogs


@dataclass(slots=True)
class ExecutionRequest:
    tenant: str
    program: Program
    limits: CallLimits
    mode: Mode = "tool"
    data: bytes = b""  # A tool's input, or a script's stdin.
    files: Mapping[str, bytes] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    traceparent: str = ""
    logs: LiveLogs | None = None
    functions: frozenset[str] = frozenset()  # Those of its caller's that it may call.
    tool_calls: Handler | None = None  # Serves those calls, and its calls to tools.
    nested: bool = False  # A call that holds a cell is waiting for this one.

    @property
    def calls_tools(self) -> bool:
        return bool(self.functions or self.program.grants.tools)
