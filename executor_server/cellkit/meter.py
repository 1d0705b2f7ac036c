"""What a call uses, across its whole process tree.

With a cgroup the kernel counts and enforces. Without one this is the watchdog: it counts through
/proc at each tick, so a tool can overshoot by what it takes between two ticks.
"""

import os
import time

from . import wire
from .processes import WarmParent, process_clock, read_proc, threads_of
from .scratch import Scratch

_CLOCK_TICKS = os.sysconf("SC_CLK_TCK")


def _fields(text: bytes) -> dict[bytes, int]:
    """The numbers in lines such as `anon 4096` and `RssAnon: 4 kB`."""
    rows = (line.split() for line in text.splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _status(pid: int) -> dict[bytes, int]:
    status = _fields(read_proc(pid, "status"))
    if b"RssAnon:" not in status and status.get(b"Threads:", 0) > 1:
        # The first thread has exited; the memory shows in the others.
        try:
            return _fields(read_proc(pid, f"task/{threads_of(pid)[-1]}/status"))
        except (OSError, IndexError):
            pass
    return status


def _resident(status: dict[bytes, int]) -> tuple[int, int]:
    """A process's private and shared bytes."""
    private = sum(status.get(key, 0) for key in (b"RssAnon:", b"VmSwap:", b"VmPTE:"))
    return 1024 * private, 1024 * status.get(b"RssShmem:", 0)


def private_memory(pid: int) -> int:
    """Includes the pages that it still shares with the process that it was forked from."""
    return _resident(_status(pid))[0]


def _proportional(pid: int, status: dict[bytes, int]) -> tuple[int, int]:
    """Like `_resident`, but pages that processes share count once. It is slow."""
    rollup = _fields(read_proc(pid, "smaps_rollup"))
    if b"Pss_Anon:" not in rollup:
        return _resident(_status(pid))  # Read again: it may have exited since.
    private = rollup[b"Pss_Anon:"] + rollup[b"SwapPss:"] + status.get(b"VmPTE:", 0)
    return 1024 * private, 1024 * rollup[b"Pss_Shmem:"]


class Counters:
    """A cgroup's counters, v1 or v2, from descriptors of its files."""

    def __init__(self, cpu: int, memory: int, events: int) -> None:
        self._cpu, self._memory, self._events = cpu, memory, events

    def cpu(self) -> float:
        """Seconds used by all but the supervisor."""
        text = os.pread(self._cpu, 64, 0)
        used = int(text.split()[1]) / 1e6 if text.startswith(b"usage_usec") else int(text) / 1e9
        return used - time.process_time()

    def memory(self) -> int:
        stat = _fields(os.pread(self._memory, 8192, 0))
        return stat.get(b"anon", stat.get(b"rss", 0)) + stat.get(b"shmem", 0)

    def killed_for_memory(self) -> bool:
        return b"oom_kill 0\n" not in os.pread(self._events, 256, 0)


def open_counters(given: list[int] | str) -> Counters | None:
    """From descriptors, or from the folder where a container sees its own cgroup."""
    if not isinstance(given, str):
        return Counters(*given) if given else None
    for names in (
        ("cpu.stat", "memory.stat", "memory.events"),
        ("cpuacct/cpuacct.usage", "memory/memory.stat", "memory/memory.oom_control"),
    ):
        if all(os.path.exists(f"{given}/{name}") for name in names):
            return Counters(*(os.open(f"{given}/{name}", os.O_RDONLY) for name in names))
    return None


class Meter:
    has_exact_clocks = True  # Whether a process cannot run without its CPU clock showing it.

    def __init__(self, parent: WarmParent, scratch: Scratch, counters: Counters | None) -> None:
        self._parent, self._scratch, self._counters = parent, scratch, counters
        self._inherited = self._idle_resident = self._idle_memory = self._helper_threads = 0
        self.interval = 0.02 if counters else 0.01

    def baseline(self, child: int) -> tuple[int, int, int]:
        """The cell's own memory and tasks, which a tool's limits leave out; its parent's size."""
        # A child that has started another program shares nothing with its parent.
        status = _status(child)
        self._inherited = max(private_memory(self._parent.pid), _resident(status)[0])
        self._idle_resident = max(self._inherited, 1024 * status.get(b"VmRSS:", 0))
        self._idle_memory = self._counters.memory() if self._counters else 0
        self._helper_threads = len(threads_of(child)) - 1
        own_tasks = self._parent.own_tasks + self._parent.lanes  # Each lane has a thread.
        self._idle_tasks = own_tasks + len(threads_of(self._parent.pid)) + self._helper_threads
        return self._idle_memory, self._idle_tasks, self._inherited

    def restrict(self, child: int, memory: int, processes: int, scratch: int) -> None:
        """Set one call's limits. Its child must not have its request yet."""
        self._memory_limit, self._process_limit = memory, processes
        # No limit can be raised later, and each lane also has a parent.
        in_lanes = self._parent.lanes * (processes + 1)
        self._parent.limit_processes(child, processes + in_lanes, self._idle_tasks)
        self._scratch.limit_size(child, scratch)

    def begin(self, child: int) -> None:
        self.cpu, self.memory, self.peak = 0.0, 0, 0
        self._orphans_cpu = 0.0
        self._sampled = False
        self._preparation = time.clock_gettime(process_clock(child))
        self._cpu_before = self._counters.cpu() if self._counters else 0.0

    def sample(self) -> int:
        """Measure now. Returns a verdict if the tool is over its memory or its processes."""
        self._sampled = True
        self._orphans_cpu += self._parent.reap_orphans()
        if not self._counters:
            return self._watch()
        self.cpu = self._counters.cpu() - self._cpu_before
        self.memory = self._counters.memory() - self._idle_memory
        self.peak = max(self.peak, self.memory)
        return wire.OVER_MEMORY if self._counters.killed_for_memory() else wire.EXITED

    def finish(self, cpu: float, resident: int) -> int:
        """Add what the kernel reported for the processes that have ended."""
        self.cpu = max(self.cpu, cpu + self._orphans_cpu - self._preparation)
        self.peak = max(self.peak, resident - self._idle_resident)
        if not self._counters:
            return wire.OVER_SCRATCH if self._scratch.is_overfull(ended=True) else wire.EXITED
        if self._sampled:
            self.cpu = max(self.cpu, self._counters.cpu() - self._cpu_before)
        return wire.OVER_MEMORY if self._counters.killed_for_memory() else wire.EXITED

    def _watch(self) -> int:
        processes = self._parent.tool_processes()
        # Allow twice the limit, because listing processes is not atomic and can overcount.
        if len(processes) > 2 * self._process_limit:
            return wire.OVER_PROCESSES
        statuses = {pid: _status(pid) for pid in processes}
        stats = [read_proc(pid, "stat").rpartition(b")")[2].split() for pid in statuses]
        ticks = sum(int(field) for stat in stats for field in stat[11:15])
        self.cpu = max(self.cpu, ticks / _CLOCK_TICKS + self._orphans_cpu - self._preparation)
        self.memory = self._memory(statuses)
        self.peak = max(self.peak, self.memory)
        if self.peak > self._memory_limit:
            return wire.OVER_MEMORY
        if self._scratch.is_overfull(ended=False):
            return wire.OVER_SCRATCH
        tasks = sum(status.get(b"Threads:", 0) for status in statuses.values())
        too_many = tasks - self._helper_threads > 2 * self._process_limit
        return wire.OVER_PROCESSES if too_many else wire.EXITED

    def _memory(self, statuses: dict[int, dict[bytes, int]]) -> int:
        files = self._scratch.measure(statuses)
        memory = self._total([_resident(status) for status in statuses.values()], files)
        if len(statuses) > 1 and memory > self.peak:
            self._parent.guard_against_forks(True)
            memory = self._total([_proportional(*item) for item in statuses.items()], files)
            self._parent.guard_against_forks(False)
        return memory

    def _total(self, processes: list[tuple[int, int]], files: int) -> int:
        private, shared = (sum(sizes[part] for sizes in processes) for part in (0, 1))
        # Shared pages are often scratch files, mapped, and must not count twice.
        return max(0, private - self._inherited) + max(shared, files)


class GvisorMeter(Meter):
    """gVisor tells little about one process's memory, but its totals are the cell's alone."""

    has_exact_clocks = False

    def baseline(self, child: int) -> tuple[int, int, int]:
        self._idle_anonymous = self._anonymous()
        return super().baseline(child)

    def _memory(self, statuses: dict[int, dict[bytes, int]]) -> int:
        return self._anonymous() - self._idle_anonymous

    def _anonymous(self) -> int:
        """Files in scratch space are part of this."""
        with open("/proc/meminfo", "rb", buffering=0) as file:
            total = _fields(file.read(8192))[b"AnonPages:"]
        return 1024 * (total - _status(1)[b"VmRSS:"])  # The supervisor holds the logs.
