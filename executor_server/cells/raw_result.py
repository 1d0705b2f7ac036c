"""What a cell reported about a job, and why the server cut the job short."""

import signal
from dataclasses import dataclass, field

from ..cellkit import wire
from ..egress.tunnels import Miss
from ..model.limits import CallLimits

# Why the server ended a job for its own sake.
OUT_OF_MEMORY, STARVED = "out of memory", "starved"
# Why it interrupted a step.
TIMEOUT, OVER_CPU, INTERRUPTED = "timeout", "cpu", "interrupted"


@dataclass(slots=True)
class RawResult:
    """Everything that a cell reported about a job. It is untrusted; only its size is checked."""

    reply: bytearray = field(default_factory=bytearray)
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    files: dict[bytes, bytearray] = field(default_factory=dict)
    files_left: list[bytes] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    is_work_removed: bool = False
    imports: bytearray = field(default_factory=bytearray)
    verdict: int = wire.KILLED
    wait_status: int = 0
    cpu_time: float = 0.0
    peak_memory: int = 0
    stdout_cut: int = 0
    stderr_cut: int = 0
    wall_time: float = 0.0
    stopped_for: str = ""  # TIMEOUT, "cancelled", OUT_OF_MEMORY or STARVED.
    interrupted_for: str = ""  # TIMEOUT, OVER_CPU or INTERRUPTED.
    failure: str = ""  # Why the cell died, if it did.

    def was_killed_early(self, limits: CallLimits) -> bool:
        """Whether something other than the server killed the tool, well within its memory limit."""
        by_signal = self.verdict == wire.EXITED and self.wait_status == signal.SIGKILL
        killed = by_signal or self.verdict == wire.OVER_MEMORY or bool(self.failure)
        return killed and not self.stopped_for and self.peak_memory < 0.8 * limits.memory
