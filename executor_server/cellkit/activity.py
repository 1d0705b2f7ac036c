"""Whether a tool is asleep, and how long it has waited for a core.

The kernel's own count of that wait is lost when a process exits, and gVisor has none. So each tick
samples whether any thread is runnable. The runnable time that became no CPU time was spent waiting.
"""

import time

from .processes import WarmParent, process_clock, read_proc, threads_of


class Activity:
    def __init__(self, parent: WarmParent) -> None:
        self._parent = parent
        self._clocks: dict[int, int] = {}
        self._sampled_at = time.monotonic()
        self._quiet_samples = 0
        self.runnable, self.is_paused = True, False
        self.runnable_seconds = 0.0

    @property
    def is_asleep(self) -> bool:
        # Two samples, because one could miss a process that was forked while it was taken.
        return self._quiet_samples >= 2

    def confirm_asleep(self) -> bool:
        # Processes that have not run cannot have started another, so their clocks tell it all.
        if confirmed := self.is_asleep and self._clocks == read_clocks(list(self._clocks)):
            self.skip()
        return confirmed

    def sample(self, may_be_quiet: bool) -> None:
        now = time.monotonic()
        elapsed, self._sampled_at = now - self._sampled_at, now
        before, self._clocks = self._clocks, read_clocks(self._parent.tool_processes())
        self.runnable = any(map(_is_runnable, self._clocks))
        self.runnable_seconds += elapsed if self.runnable and not self.is_paused else 0
        is_quiet = may_be_quiet and before == self._clocks and not self.runnable
        self._quiet_samples = self._quiet_samples + 1 if is_quiet else 0

    def skip(self) -> None:
        """Leave out the time since the last sample."""
        self._sampled_at = time.monotonic()

    def pause(self) -> None:
        """The server knows how long a pause lasts, so it is not counted here."""
        self.is_paused = True
        self._parent.pause_tool()

    def resume(self) -> None:
        self._parent.resume_tool()
        self._sampled_at, self._quiet_samples, self.is_paused = time.monotonic(), 0, False


def read_clocks(pids: list[int]) -> dict[int, int]:
    clocks = {}
    for pid in pids:
        try:  # noqa: SIM105
            clocks[pid] = time.clock_gettime_ns(process_clock(pid))
        except OSError:  # It has ended.
            pass
    return clocks


def _is_runnable(pid: int) -> bool:
    try:
        stats = (read_proc(pid, f"task/{thread}/stat") for thread in threads_of(pid))
    except OSError:
        return False
    return any(stat.rpartition(b") ")[2].startswith(b"R") for stat in stats)
