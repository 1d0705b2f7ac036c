"""The processes of a cell: starting the warm parent, asking it for children, and killing."""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import resource
import select
import struct
import time

from . import kernel
from .link import CellError, Link
from .wire import FORK, FORK_IN_A_HURRY, SHIELDED_IDS

_MAX_DESCRIPTORS = 1024
_SWEEP_ROUNDS = 200
_STOP_SECONDS = 0.25  # Short, because a tool's own timer can keep it from staying stopped.


def threads_of(pid: int) -> list[int]:
    return [int(name) for name in os.listdir(f"/proc/{pid}/task")]


def read_proc(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return file.read(8192)
    except OSError:  # It has ended, or has made itself unreadable.
        return b""


def process_clock(pid: int) -> int:
    return (~pid << 3) | 2


def ask_for_fork(parent: _socket.socket, descriptors: tuple[int, ...], in_a_hurry: bool) -> None:
    """The descriptors become the child's, and are closed here."""
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("4i", *descriptors))
    try:
        parent.sendmsg([FORK_IN_A_HURRY if in_a_hurry else FORK], [rights])
    finally:
        for fd in descriptors:
            os.close(fd)


class Child:
    """The supervisor's ends of one child's descriptors."""

    def __init__(self) -> None:
        self.pid = 0
        self.last_id = 0  # The latest process id when it was ready. Its threads have ids too.
        self.is_only_process = False  # No other id has been given out since the previous child's.
        self.status = -1  # Its file in /proc.
        # A file, not a pipe, so that writing never blocks and reading reaches EOF.
        self.stdin = kernel.memfd_create("stdin")
        self.stdout, their_stdout = os.pipe()
        self.stderr, their_stderr = os.pipe()
        ours, theirs = _socket.socketpair()
        self.channel = ours.detach()
        their_stdin = os.open(f"/proc/self/fd/{self.stdin}", os.O_RDONLY)
        self.theirs = (their_stdin, their_stdout, their_stderr, theirs.detach())

    def close(self) -> None:
        for fd in (self.stdin, self.stdout, self.stderr, self.channel, self.status):
            if fd >= 0:
                os.close(fd)
        self.stdin = self.stdout = self.stderr = self.channel = self.status = -1


class WarmParent:
    """In a PID namespace whose first process is the supervisor."""

    own_tasks = 1
    lanes = 0  # How many calls may be forked from its child at once.
    child: Child | None = None  # The latest.

    def __init__(
        self, link: Link, command: list[str], env: dict[str, str], seccomp: bytes, use_rlimit: bool
    ) -> None:
        """`use_rlimit` means that RLIMIT_NPROC enforces the process limit."""
        self._link, self._use_rlimit = link, use_rlimit
        self._latest_child = 0
        self._control, theirs = _socket.socketpair()
        self.fd = self._control.fileno()
        # A pipe, as a child's is: interpreters note at their start whether stdout can seek.
        self._output, output = os.pipe()
        os.set_blocking(self._output, False)
        self._printed = b""
        self.pid = os.fork()
        if self.pid == 0:
            self._become_parent(command, env, seccomp, output, theirs.fileno())
        theirs.close()
        if not self._await_ready():
            self._read_output()
            message = self._printed.decode(errors="replace").strip()
            raise CellError(message or "the harness ended at start")
        self._check_not_dumpable()
        self.sweep()
        self._shield()
        self._load = os.open("/proc/loadavg", os.O_RDONLY)

    def fork(self, in_a_hurry: bool = False) -> Child:
        child = self.child = Child()
        ask_for_fork(self._control, child.theirs, in_a_hurry)
        word, _, pid = self._read_line(child.channel).partition(b" ")
        if word != b"ready":
            os.set_blocking(child.stderr, False)
            message = kernel.read_available(child.stderr, 4000).decode(errors="replace")
            raise CellError(f"the harness's child ended before it was ready. {message}".strip())
        child.pid = int(pid)
        self._check_child(child.pid)
        if os.getsid(child.pid) != child.pid:
            raise CellError("the harness's child did not call setsid()")
        child.status = os.open(f"/proc/{child.pid}/status", os.O_RDONLY)
        child.last_id = self._last_id()
        child.is_only_process, self._latest_child = child.pid == self._latest_child + 1, child.pid
        return child

    def limit_processes(self, child: int, limit: int, idle_tasks: int) -> None:
        if self._use_rlimit:
            resource.prlimit(child, resource.RLIMIT_NPROC, (idle_tasks + limit,) * 2)

    def reap_orphans(self) -> float:
        """Returns their CPU seconds."""
        cpu = 0.0
        while True:
            pid, _, usage = os.wait4(-1, os.WNOHANG)
            if pid == 0 or pid == self.pid:
                return cpu
            cpu += usage.ru_utime + usage.ru_stime

    def await_stop(self, pids: list[int]) -> None:
        """Called before these stopped processes are resumed."""

    def read_exit(self) -> tuple[int, float, int]:
        """The child's wait status, CPU seconds and peak resident bytes."""
        fields = self._control.recv(128).split()
        if len(fields) != 3:
            raise CellError("the warm parent ended")
        return int(fields[0]), int(fields[1]) / 1e6, int(fields[2]) * 1024

    def tool_processes(self) -> list[int]:
        pids = [int(name) for name in os.listdir("/proc") if name.isdigit()]
        return [pid for pid in pids if pid != 1 and pid != self.pid]

    def guard_against_forks(self, on: bool) -> None:
        """Called before and after memory is sampled, which can block while a process forks."""

    def pause_tool(self) -> None:
        self._signal_all(_signal.SIGSTOP)
        self._resume_parent()

    def resume_tool(self) -> None:
        self._signal_all(_signal.SIGCONT)

    def kill_tool(self) -> None:
        # Stopped all at once, they cannot fork faster than they are killed.
        self._signal_all(_signal.SIGSTOP)
        self._kill_each()
        self._resume_parent()

    def kill_if_alone(self, child: Child, is_host_busy: bool) -> tuple[float, int] | None:
        """If its call started no process, kill it and return its CPU seconds and peak.

        Process ids are given out in order, and the child's cannot be reused while it lives. So if
        it is still the latest id, the child has started nothing. If the later ids are those of its
        threads, they may have been reused, so the cell is also searched for other processes.
        """
        last = self._last_id()
        try:
            if last != child.last_id and not _are_threads(child, last):
                return None
            peak = os.pread(child.status, 2048, 0).partition(b"VmHWM:")[2].split(None, 1)
            cpu = time.clock_gettime(process_clock(child.pid))
            if not is_host_busy:  # Or the kernel may free it on this core, ahead of the reply.
                kernel.keep_off_this_core(child.pid)
            os.kill(child.pid, _signal.SIGKILL)
        except OSError:  # It has ended.
            return None
        child.is_only_process &= last == child.pid
        alone = last == child.pid or self.tool_processes() == [child.pid]
        # Check again: a fork that already had its id may still succeed. Any later fork fails.
        return (cpu, int(peak[0]) * 1024) if peak and alone and self._last_id() == last else None

    def sweep(self, is_known_empty: bool = False) -> tuple[float, int]:
        """Kill and reap what a child left. Returns their CPU seconds and peak resident bytes."""
        cpu, peak = 0.0, 0
        for _ in range(_SWEEP_ROUNDS):
            # None can hide by forking and exiting: its zombie stays listed until it is reaped here.
            leftovers = [] if is_known_empty else self.tool_processes()
            if not leftovers:
                return cpu, peak
            self.kill_tool()
            for pid in leftovers:
                try:
                    usage = os.wait4(pid, 0)[2]
                except ChildProcessError:
                    continue
                cpu += usage.ru_utime + usage.ru_stime
                peak = max(peak, usage.ru_maxrss * 1024)
        raise CellError("a process could not be killed")

    def _resume_parent(self) -> None:
        os.kill(self.pid, _signal.SIGCONT)

    def _last_id(self) -> int:
        return int(os.pread(self._load, 128, 0).rpartition(b" ")[2])

    def _read_line(self, fd: int) -> bytes:
        while True:
            ready = select.select([fd, self._link.fd, self._output], [], [])[0]
            if fd in ready:
                return os.read(fd, 128)
            if self._output in ready:
                self._read_output()
            else:
                self._link.receive()  # This can only be a late command, or the end of the stream.

    def _read_output(self) -> None:
        self._printed = (self._printed + kernel.read_available(self._output, 1 << 16))[-4000:]

    def _kill_each(self) -> None:
        for pid in self.tool_processes():
            try:  # noqa: SIM105
                os.kill(pid, _signal.SIGKILL)
            except (ProcessLookupError, PermissionError):  # It has ended; its id may be another's.
                pass

    def _await_ready(self) -> bool:
        return self._read_line(self.fd) == b"ready\n"

    def _shield(self) -> None:
        if max(threads_of(self.pid)) >= SHIELDED_IDS:
            raise CellError(f"the harness started over {SHIELDED_IDS} threads and processes")
        _use_up_shielded_ids()

    def _check_child(self, pid: int) -> None:
        if pid < SHIELDED_IDS:
            raise CellError("the harness's child did not give its own process id")

    def _check_not_dumpable(self) -> None:
        try:
            os.readlink(f"/proc/{self.pid}/cwd")
        except PermissionError:
            return
        raise CellError("the harness did not call prctl(PR_SET_DUMPABLE, 0)")

    def _signal_all(self, number: int) -> None:
        if os.getpid() != 1:
            raise CellError("the supervisor is not PID 1 of its own namespace")
        os.kill(-1, number)

    def _become_parent(
        self, command: list[str], env: dict[str, str], seccomp: bytes, output: int, control: int
    ) -> None:
        try:
            for target, fd in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
                os.dup2(fd, target)
            os.dup2(control, 3)
            os.set_inheritable(3, True)
            # When memory runs out, the kernel should spare the supervisor, which holds the logs.
            kernel.set_dumpable(True)
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"1000")
            descriptors = min(_MAX_DESCRIPTORS, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
            resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
            for limit in (resource.RLIMIT_CORE, resource.RLIMIT_RTPRIO, resource.RLIMIT_NICE):
                _lower(limit)
            _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
            _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
            self._confine(seccomp)
            os.execvpe(command[0], command, env)
        except BaseException as error:
            os.write(2, f"cannot start {command[0]}: {error}".encode())
        finally:
            os._exit(127)

    def _confine(self, seccomp: bytes) -> None:
        os.closerange(4, 4096)
        kernel.install_seccomp(seccomp)


class GvisorWarmParent(WarmParent):
    """gVisor loses a SIGCONT that comes while a process acts on SIGSTOP, and leaves it stopped."""

    def await_stop(self, pids: list[int]) -> None:
        deadline = time.monotonic() + _STOP_SECONDS
        for pid in pids:
            while read_proc(pid, "stat").rpartition(b") ")[2].startswith((b"R", b"S")):
                if time.monotonic() > deadline:
                    return
                time.sleep(0.001)

    def resume_tool(self) -> None:
        self.await_stop(self.tool_processes())
        super().resume_tool()

    def _resume_parent(self) -> None:
        self.await_stop([self.pid])
        super()._resume_parent()


def _are_threads(child: Child, last_id: int) -> bool:
    """Whether every id given out since the child was ready belongs to a thread of its own."""
    new = [each for each in threads_of(child.pid) if child.last_id < each <= last_id]
    return len(new) == last_id - child.last_id


def _lower(limit: int) -> None:
    try:
        resource.setrlimit(limit, (0, 0))
    except ValueError:  # gVisor has no priorities to limit.
        if limit == resource.RLIMIT_CORE:
            raise


def _use_up_shielded_ids() -> None:
    """Advance the process id counter past the shielded ids. A thread is the cheapest way."""
    for _ in range(SHIELDED_IDS):
        kernel.run_empty_thread()
