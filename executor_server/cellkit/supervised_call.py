"""One call, as the supervisor sees it: relay its payloads, watch it, and report how it ended."""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import select
import time

from . import wire
from .activity import Activity
from .forwarder import Forwarder, Listener
from .kernel import read_available, write_all
from .link import CellError, Link
from .meter import Meter
from .processes import Child, WarmParent
from .scratch import Scratch
from .session_files import SessionFiles

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_READ_SIZE = 120_000
_MAX_LAST_READS = 1000
# How often a tool that does not run is checked, in the meter's intervals.
_ASLEEP_INTERVALS, _PAUSED_INTERVALS = 5, 25
# A sleeping tool's memory is reported only when it has changed by this much.
_MEMORY_STEP = 4 << 20
# A cell that was idle this long before its call leaves the cores to the reply before it cleans up.
_IDLE_SECONDS, _REPLY_SECONDS = 0.01, 0.002


class _Output:
    """An output stream of the tool. Its head is sent at once, and its tail when the call ends."""

    __slots__ = ("channel", "cut", "head", "tail", "tail_size")

    def __init__(self, channel: int, head: int, tail_size: int) -> None:
        self.channel, self.head, self.tail_size = channel, head, tail_size
        self.tail = bytearray()
        self.cut = 0

    def add(self, data: bytes, link: Link) -> None:
        if self.head:
            part = data[: self.head]
            self.head -= len(part)
            link.send(self.channel, part)
            data = data[len(part) :]
        if data:
            self.tail += data
            excess = max(0, len(self.tail) - self.tail_size)
            del self.tail[:excess]
            self.cut += excess


class _Reply:
    """Tells when `KIND LENGTH\\n` and that many bytes have passed, and when DONE follows them."""

    def __init__(self) -> None:
        self._start = b""
        self._size = 0
        self.is_complete = self.is_done = False

    def add(self, data: bytes) -> None:
        self._start = (self._start + data[:40])[:40]
        self._size += len(data)
        line, ended, _ = self._start.partition(b"\n")
        length = line.rpartition(b" ")[2]
        if ended and length.isdigit():
            beyond = self._size - len(line) - 1 - int(length)
            self.is_complete = beyond >= 0
            self.is_done = beyond == len(wire.DONE) and wire.DONE.endswith(data[-beyond:])
        else:  # No reply at all, or one that the server will find garbled.
            self.is_complete = bool(ended) or self._size >= 40
            self.is_done = self._start == wire.DONE


class SupervisedCall:
    on_start: "Callable[[], None] | None" = None

    def __init__(
        self,
        link: Link,
        parent: WarmParent,
        child: Child,
        scratch: Scratch,
        files: SessionFiles,
        meter: Meter,
        listeners: list[Listener],
    ) -> None:
        self._link, self._parent, self._child = link, parent, child
        self._scratch, self._files, self._meter = scratch, files, meter
        self._outputs: dict[int, _Output] = {}
        self._verdict = wire.EXITED
        self._poll = select.poll()
        self._open = {child.stdout, child.stderr, child.channel}
        for fd in (link.fd, parent.fd, *self._open):
            self._poll.register(fd, select.POLLIN)
        self._forwarder = Forwarder(listeners, link, self._poll) if listeners else None
        self._cpu_before = meter.cpu
        self._reply = _Reply()
        self._is_done = self.is_host_busy = self.in_session = False
        self._reported_runnable, self._reported_memory = True, 0
        # Its CPU seconds and peak bytes, if the child was all there was to kill.
        self._killed_when_done: tuple[float, int] | None = None

    def run(self) -> bool:
        """Returns true if the child is a session's, and waits for its next step."""
        ready_at = time.monotonic()
        self._await_start()
        was_idle = time.monotonic() - ready_at > _IDLE_SECONDS and not self.is_host_busy
        self._link.while_blocked = self._watch_while_blocked
        ended = self._relay()
        self._link.while_blocked = None
        if not self._reported_runnable:  # The time that collecting its files takes is not its own.
            self._report_usage(runnable=True)
        if self._killed_when_done:
            self._drain(self._open)
            status, verdict = 0, self._meter.finish(*self._killed_when_done)
        elif ended:
            status, cpu, resident = self._parent.read_exit()
            status = 0 if self._is_done else status
            leftover_cpu, leftover_resident = self._parent.sweep()
            self._drain(self._open)
            verdict = self._meter.finish(cpu + leftover_cpu, max(resident, leftover_resident))
        else:
            self._parent.pause_tool()
            self._drain(self._open - {self._child.channel})
            status, verdict = 0, self._meter.sample() or wire.PAUSED
        if self._forwarder:
            self._forwarder.close(session_goes_on=verdict == wire.PAUSED)
        verdict = verdict or self._verdict
        if verdict != wire.OVER_MEMORY and not self._collect():
            if self.in_session:
                self._link.send(wire.CONTROL, wire.LEFT)
            elif verdict == wire.EXITED:
                verdict = wire.OVER_FILES
        if verdict == wire.PAUSED and self._scratch.renew_work():
            self._link.send(wire.CONTROL, wire.WORK_REMOVED)
        self._scratch.collect_imports(self._link)
        self._report(verdict, status)
        if self._killed_when_done:
            if was_idle:
                time.sleep(_REPLY_SECONDS)
            self._parent.read_exit()
            self._parent.sweep(self._child.is_only_process)
        return verdict == wire.PAUSED

    def _collect(self) -> bool:
        return self._scratch.collect(self._link, self._files_limit, self.in_session)

    def _await_start(self) -> None:
        while not self._outputs:
            if self._parent.fd in select.select([self._link.fd, self._parent.fd], [], [])[0]:
                raise CellError("the process that waited for the next call was killed")
            self._receive()

    def _report(self, verdict: int, status: int) -> None:
        usage = (self._meter.cpu - self._cpu_before, self._meter.peak)
        cuts = (self._stdout.cut, self._stderr.cut)
        self._link.send_control(wire.ENDED + wire.END_REPORT.pack(verdict, status, *usage, *cuts))

    def _receive(self) -> None:
        for channel, payload in self._link.receive():
            self._on_frame(channel, payload)

    def _on_frame(self, channel: int, payload: bytes) -> None:
        if channel == wire.REQUEST and self._outputs:
            # Blocking is safe: a harness reads its whole request before any tool code runs.
            try:  # noqa: SIM105
                write_all(self._child.channel, payload)
            except ConnectionError:
                pass
        elif channel == wire.STDIN:
            write_all(self._child.stdin, payload)
        elif channel == wire.FILES:
            self._scratch.write_file(payload)
        elif channel == wire.TUNNELS and self._forwarder:
            self._forwarder.on_frame(payload)
        elif channel == wire.CONTROL:
            self._on_control(payload[:1], payload[1:])

    def _on_control(self, command: bytes, arguments: bytes) -> None:
        if command == wire.FILE:
            self._scratch.begin_file(*marshal.loads(arguments))
        elif command == wire.LIMITS:
            self.limits = wire.CALL_LIMITS.unpack(arguments)
            self._restrict(*self.limits[:3])
        elif command == wire.RUN:
            self._scratch.end_file()
            self._start(*self.limits[3:])
            self.is_host_busy = arguments == wire.BUSY
        elif command == wire.FILE_REQUEST:
            self._files.serve(self._link, arguments)
        elif not self._outputs:  # The command is for a call that has ended.
            pass
        elif command == wire.KILL:
            self._stop(wire.KILLED)
        elif command == wire.INTERRUPT:
            self._interrupt()
        elif command == wire.STOP:
            self._tick()
            self._activity.pause()
        elif command == wire.CONTINUE:
            self._activity.resume()
            self._reported_runnable = True
            self._next_tick = time.monotonic() + self._meter.interval

    def _interrupt(self) -> None:
        try:  # noqa: SIM105
            os.killpg(self._child.pid, _signal.SIGINT)
        except OSError:  # It has ended.
            pass

    def _restrict(self, memory: int, processes: int, scratch: int) -> None:
        self._meter.restrict(self._child.pid, memory, processes, scratch)

    def _start(
        self, cpu: float, logs: int, result: int, files: int, prints_result: bool, session: bool
    ) -> None:
        self._cpu_limit, self._files_limit = self._cpu_before + cpu, files
        self.in_session = session
        if self.on_start:
            self.on_start()
        self._activity = Activity(self._parent)
        self._result = _Output(wire.RESULT, result, 0)
        self._stdout = _Output(wire.STDOUT, logs // 2, logs - logs // 2)
        self._stderr = _Output(wire.STDERR, logs // 2, logs - logs // 2)
        self._outputs = {
            self._child.channel: self._result,
            self._child.stdout: self._result if prints_result else self._stdout,
            self._child.stderr: self._stderr,
        }

    def _relay(self) -> bool:
        """Returns true when the child has exited, and false when a session's has replied."""
        self._next_tick = time.monotonic() + self._meter.interval
        while True:
            ended = False
            if self._activity.is_asleep:
                self._doze()
            for fd, events in self._poll.poll(max(0, self._next_tick - time.monotonic()) * 1000):
                if fd == self._parent.fd:
                    ended = True
                elif fd == self._link.fd:
                    self._receive()
                elif self._forwarder and fd not in self._open:
                    self._forwarder.on_event(fd)
                elif not (events & select.POLLIN and self._read(fd)):
                    self._poll.unregister(fd)
                    self._open.remove(fd)
            if self.in_session:
                if self._reply.is_complete and not self._verdict:
                    return ended
            elif self._reply.is_done and not (ended or self._verdict or self._is_done):
                self._end_when_done()
            if ended or self._killed_when_done:
                return ended
            if (now := time.monotonic()) >= self._next_tick:
                cpu = time.thread_time()
                self._tick()
                # However slow a tick is, ticks take at most a quarter of a core.
                self._next_tick = now + max(self._meter.interval, 4 * (time.thread_time() - cpu))

    def _doze(self) -> None:
        """Wait, with no ticks, for an event or for the tool to run."""
        self._link.flush()
        intervals = _PAUSED_INTERVALS if self._activity.is_paused else _ASLEEP_INTERVALS
        milliseconds = 1000 * intervals * self._meter.interval
        while self._activity.confirm_asleep() and not self._poll.poll(milliseconds):
            pass

    def _end_when_done(self) -> None:
        """Kill a child that says it is done, so that the reply need not wait for it to exit."""
        self._is_done = True
        self._killed_when_done = self._parent.kill_if_alone(self._child, self.is_host_busy)
        if not self._killed_when_done:
            self._parent.kill_tool()

    def _read(self, fd: int) -> bool:
        data = read_available(fd, _READ_SIZE)
        self._outputs[fd].add(data, self._link)
        if data and fd == self._child.channel:
            self._reply.add(data)
        if self._result.cut and not self.in_session:
            self._stop(wire.OVER_RESULT)
        return bool(data)

    def _tick(self) -> None:
        self._link.flush()
        if self._activity.confirm_asleep():
            return
        self._activity.sample(self._meter.has_exact_clocks and not self._scratch.is_measuring)
        self._enforce_limits()
        runnable = self._activity.runnable
        has_grown = abs(self._meter.memory - self._reported_memory) > _MEMORY_STEP
        if self._activity.is_paused:
            if runnable:  # A timer of its own has resumed it.
                self._activity.pause()
        elif runnable or self._reported_runnable or has_grown:
            self._report_usage(runnable)

    def _enforce_limits(self) -> None:
        if verdict := self._meter.sample():
            self._stop(verdict)
        elif self._meter.cpu >= self._cpu_limit:
            self._stop(wire.OVER_CPU)

    def _watch_while_blocked(self) -> None:
        self._activity.skip()  # The server counts this wait itself.
        self._enforce_limits()

    def _report_usage(self, runnable: bool) -> None:
        self._reported_runnable, self._reported_memory = runnable, self._meter.memory
        cpu = self._meter.cpu - self._cpu_before
        numbers = (1e6 * cpu, 1e6 * (self._activity.runnable_seconds - cpu), self._meter.memory)
        report = wire.USAGE_REPORT.pack(*(max(0, int(each)) for each in numbers), runnable)
        self._link.send_control(wire.USAGE + report)

    def _stop(self, verdict: int) -> None:
        if not self._verdict:
            self._verdict = verdict
            self._parent.kill_tool()

    def _drain(self, descriptors: set[int]) -> None:
        for fd in select.select(descriptors, (), (), 0)[0]:
            os.set_blocking(fd, False)
            # Bounded, because a paused session may have found a way to keep writing.
            for _ in range(_MAX_LAST_READS):
                if not self._read(fd):
                    break
        for log in (self._stdout, self._stderr):
            if log.tail:
                self._link.send(log.channel, log.tail)
