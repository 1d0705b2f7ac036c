"""The server's end of one cell: start it, run one job at a time in it, and destroy it."""

import asyncio
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass

from toolcell import FailedPreconditionError, UnavailableError

from ..access.byte_budget import Hold
from ..backends.base import CellSpec, ExitInfo, Sandbox
from ..cellkit import wire
from ..config.settings import MIB
from ..egress.tunnels import Tunnels
from ..model.limits import CallLimits
from ..packages.environments import Environment
from .cell_frames import GRACE_SECONDS, job_frames, start_frame
from .clock import CallClock
from .jobs import Job
from .raw_result import OUT_OF_MEMORY, OVER_CPU, STARVED, TIMEOUT, RawResult

_START_SECONDS = 120
_KILL_SECONDS = 2
# A step is left this long to begin before its first SIGINT, and gets another at each interval.
_FIRST_SIGNAL_SECONDS, _SIGNAL_INTERVAL = 0.1, 0.5
_FILE_SECONDS = 120
_MIN_TIMER_SECONDS = 0.01
# The kernel's memory for the idle cell, and the supervisor's buffers other than the logs' tails.
_MEMORY_MARGIN = 4 * MIB
# An error reply must get through even when the result's limit is tiny.
_REPLY_MARGIN = MIB
_SESSION_GOES_ON = (wire.PAUSED, wire.NOT_STAGED)


class CellLostError(Exception):
    """A session's cell has gone, and its files with it."""


@dataclass(frozen=True)
class PoolCallbacks:
    """How a cell reports changes of state to its pool."""

    reported: Callable[["Cell"], None]  # Its clock has news of the running job.
    job_ended: Callable[["Cell"], None]
    resetting: Callable[["Cell"], None]  # Its job is over, and it is cleaning up.
    ready: Callable[["Cell"], None]  # It is clean again, and a child is waiting.
    gone: Callable[["Cell"], None]


class Cell(asyncio.Protocol):
    def __init__(self, spec: CellSpec, callbacks: PoolCallbacks) -> None:
        self.spec = spec
        self._callbacks = callbacks
        self._loop = asyncio.get_running_loop()
        self._reader = wire.FrameReader()
        self._launch: asyncio.Task[Sandbox] | None = None
        self._sandbox: Sandbox | None = None
        self.on_lanes: Callable[[bytes], None] | None = None  # Set if it has lanes.
        self.on_destroy: Callable[[], object] | None = None
        self._baseline: asyncio.Future[tuple[int, ...] | None] = self._loop.create_future()
        self._raw: RawResult | None = None
        self._finished: asyncio.Future[None] | None = None
        self._streams: dict[int, bytearray] = {}
        self._job: Job | None = None
        self._idle_size = (0, 0)  # Memory and tasks.
        self._limits = (0, 0, 0)  # As `Sandbox.restrict` takes them.
        self.parent_size = 0  # In bytes, once it has started.
        self._timer: asyncio.TimerHandle | None = None
        self._output_wait: asyncio.Task[None] | None = None
        self.clock = CallClock()
        self.memory = self.memory_limit = 0
        self._is_out_of_memory = False
        self.is_paused = False
        self._tunnels: Tunnels | None = None
        self._bytes_left = 0
        self._resetting = self.is_reusable = False
        self.in_session = False
        self._has_ended = self._has_unused_files = False
        self._file_reply: asyncio.Future[bytes] | None = None
        self.failure = ""
        self.destruction: asyncio.Task[ExitInfo] | None = None

    @property
    def is_output_blocked(self) -> bool:
        return self._output_wait is not None

    @property
    def can_serve_again(self) -> bool:
        is_dirty = self._raw or self._is_out_of_memory or self._has_unused_files
        return self.is_reusable and not (self.has_ended or is_dirty)

    @property
    def has_ended(self) -> bool:
        """Whether its session's process is gone. The files remain until it is destroyed."""
        return self._has_ended or bool(self.destruction)

    async def start(self, limits: CallLimits) -> None:
        """Returns when a child is waiting."""
        spec = self.spec
        if self.destruction:
            raise UnavailableError("the server is stopping.")
        self._launch = self._loop.create_task((spec.templates or spec.backend).launch(spec, self))
        sandbox = self._sandbox = await self._launch
        self.is_reusable = spec.reuse and not sandbox.single_use
        self._write([start_frame(spec, sandbox)])
        await asyncio.wait([self._baseline], timeout=_START_SECONDS)
        if not self._baseline.done():
            self.failure = f"it was not ready after {_START_SECONDS} s"
        elif baseline := self._baseline.result():
            memory, tasks, parent_size = baseline
            self._idle_size, self.parent_size = (memory, tasks), max(MIB, parent_size)
            self._limits = self._sandbox_limits(limits)
            try:
                await sandbox.restrict(*self._limits)
            except FailedPreconditionError as error:  # As when its container has just been killed.
                self.failure = str(error)
            else:
                if not self.destruction:
                    return
        exit_info = await self.destroy()
        if exit_info.backend_failure:
            raise UnavailableError(exit_info.backend_failure)
        reason = self.failure or exit_info.output or "its sandbox ended"
        raise FailedPreconditionError(f"{spec.runtime.name} did not start: {reason}")

    def try_to_restrict(self, limits: CallLimits) -> bool:
        """Set the limits of the next job or session. If that fails, the cell is destroyed."""
        if self._sandbox and (wanted := self._sandbox_limits(limits)) != self._limits:
            try:
                self._sandbox.change_limits(*wanted)
                self._limits = wanted
            except OSError:
                self.destroy()
        return not self.destruction

    async def widen(self, limits: CallLimits) -> None:
        """Make room for the lanes that run beside the setup's process."""
        if self._sandbox and not self.destruction:
            await self._sandbox.restrict(*self._sandbox_limits(limits))

    def send_to_lane(self, lane: int, kind: int, data: bytes = b"") -> None:
        self._write([wire.frame(wire.LANES, wire.LANE.pack(lane, kind) + data)])

    @property
    def base(self) -> str:
        return self._sandbox.base if self._sandbox else ""

    def _sandbox_limits(self, limits: CallLimits) -> tuple[int, int, int]:
        memory, tasks = self._idle_size
        memory += _MEMORY_MARGIN + 2 * max(self.spec.logs, limits.logs, MIB)
        return memory + limits.memory, tasks + limits.processes, limits.memory

    async def run(self, job: Job, is_busy: bool = False) -> RawResult:
        limits = job.limits
        self._job, self.clock, self.memory_limit = job, job.clock, limits.memory
        self.memory = self.memory if self.in_session else 0
        raw = self._raw = RawResult(stopped_for=OUT_OF_MEMORY * self._is_out_of_memory)
        finished = self._finished = self._loop.create_future()
        reply_limit = limits.result + (0 if job.prints_result else _REPLY_MARGIN)
        self._bytes_left = reply_limit + 2 * limits.logs + limits.files_out + wire.MAX_FILES * 4096
        self._streams = {
            wire.RESULT: raw.reply,
            wire.STDOUT: raw.stdout,
            wire.STDERR: raw.stderr,
            # A parent that serves only one call would repeat every import for it.
            wire.IMPORTS: raw.imports if self.is_reusable else bytearray(),
        }
        self.in_session, self._has_unused_files = job.session, False
        if not self._tunnels or self._tunnels.is_closed:
            self._tunnels = Tunnels(lambda data: self._write([data])) if job.ports else None
        if self._tunnels:
            self._tunnels.begin(job.ports, raw.misses)
        started = time.perf_counter()
        self._write(job_frames(job, reply_limit, self.base, is_busy))
        self.clock.start()
        timeout = limits.timeout
        try:
            if not self.destruction:
                self._timer = self._loop.call_later(timeout, self._check_time, timeout)
                await finished
        except asyncio.CancelledError:
            self.destroy()
            raise
        finally:
            job.clock.stop(raw.cpu_time)
        raw.wall_time = time.perf_counter() - started
        # A spinning tool reaches equal limits on CPU time and wall time together.
        if limits.cpu >= limits.timeout and raw.wall_time >= 0.9 * limits.timeout:
            if raw.interrupted_for == OVER_CPU:
                raw.interrupted_for = TIMEOUT
            elif raw.verdict == wire.OVER_CPU:
                raw.verdict, raw.stopped_for = wire.KILLED, TIMEOUT
        if self._raw is raw:  # The cell died before it reported the job's end.
            exit_info = await asyncio.shield(self.destroy())
            if exit_info.backend_failure:
                raise UnavailableError(f"the call was cut off: {exit_info.backend_failure}")
            raw.failure = self.failure or exit_info.output or "its sandbox ended"
            if exit_info.out_of_memory:
                raw.verdict, raw.peak_memory = wire.OVER_MEMORY, limits.memory
        return raw

    def _check_time(self, timeout: float) -> None:
        if (left := timeout - self.clock.elapsed) <= 0:
            (self.interrupt if self.in_session else self.stop)(TIMEOUT)
        elif self.clock.is_starved(timeout):
            self.stop(STARVED)
        else:
            delay = max(left, _MIN_TIMER_SECONDS)
            self._timer = self._loop.call_later(delay, self._check_time, timeout)

    def interrupt(self, reason: str) -> None:
        """Have the running step stop, and keep its session. One that will not stop is killed."""
        raw = self._raw
        if self._job and raw and self._timer and not (raw.interrupted_for or raw.stopped_for):
            raw.interrupted_for = reason
            self._timer.cancel()
            delay = max(0, _FIRST_SIGNAL_SECONDS - self.clock.elapsed)
            kill_at = self.clock.elapsed + GRACE_SECONDS
            self._timer = self._loop.call_later(delay, self._signal, reason, kill_at)

    def _signal(self, reason: str, kill_at: float) -> None:
        if self.clock.elapsed >= kill_at or self.clock.is_starved(kill_at):
            return self.stop(reason)
        self._write([wire.frame(wire.CONTROL, wire.INTERRUPT)])
        self._timer = self._loop.call_later(_SIGNAL_INTERVAL, self._signal, reason, kill_at)
        return None

    async def ask_about_files(self, request: bytes) -> bytes:
        """One exchange with the supervisor's SessionFiles, while no job runs."""
        self._has_unused_files = not self.in_session  # Only the end of a step leads to a wipe.
        reply = self._file_reply = asyncio.Future[bytes]()
        self._write([wire.frame(wire.CONTROL, wire.FILE_REQUEST + request)])
        timer = self._loop.call_later(_FILE_SECONDS, self.destroy)
        try:
            if self.destruction or not (data := await reply):
                raise CellLostError(self.failure or "its sandbox ended")
        except asyncio.CancelledError:
            self.destroy()
            raise
        finally:
            timer.cancel()
        return data

    async def add_packages(self, environment: Environment) -> None:
        self.is_reusable = False
        self._streams[wire.IMPORTS] = bytearray()  # No other cell has these libraries to warm.
        if self._sandbox and not self.destruction:
            await self._sandbox.add_packages(environment)

    def set_paused(self, paused: bool) -> None:
        if self._job and paused != self.is_paused:
            self.is_paused = paused
            self._write([wire.frame(wire.CONTROL, wire.STOP if paused else wire.CONTINUE)])
            if paused:
                self.clock.pause()
            else:
                self.clock.resume()

    def close_session(self) -> None:
        """Have a session's cell clean up. It reports to its pool as it does after a call."""
        if not self.in_session:  # No step has run.
            self._callbacks.ready(self)
            return
        self.in_session, self._resetting = False, True
        self._close_tunnels()
        self._write([wire.frame(wire.CONTROL, wire.CLOSE)])
        self._callbacks.resetting(self)

    def give_up_memory(self) -> None:
        """End the running job, or the session between two steps, for the host's sake."""
        self._is_out_of_memory = True
        if self._job:
            self.stop(OUT_OF_MEMORY)
        else:
            self.destroy()

    def is_running(self, clock: CallClock) -> bool:
        return self._job is not None and self._job.clock is clock

    def stop(self, reason: str) -> None:
        """Kill the running job. Asking the supervisor first saves the logs that it holds."""
        if self._raw and not self._raw.stopped_for:
            self._raw.stopped_for = reason
            self._write([wire.frame(wire.CONTROL, wire.KILL)])
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_later(_KILL_SECONDS, self.destroy)

    def destroy(self) -> "asyncio.Task[ExitInfo]":
        if not self.destruction:
            self.destruction = self._loop.create_task(self._tear_down())
            if not self._baseline.done():
                self._baseline.set_result(None)
            if self._file_reply and not self._file_reply.done():
                self._file_reply.set_result(b"")
            self._close_tunnels()
            self._end_job()
            self._callbacks.gone(self)
            if self.on_destroy:
                self.on_destroy()
        return self.destruction

    def _close_tunnels(self) -> None:
        if self._tunnels:
            self._tunnels.close()

    def _end_job(self) -> None:
        self._job, self._streams, self.is_paused = None, {}, False
        if self._timer:  # By the time that `run` wakes, the timer may be the next job's.
            self._timer.cancel()
        if self._output_wait:
            self._output_wait.cancel()
            self._resume_reading()
        if self._finished and not self._finished.done():
            self._finished.set_result(None)
        self._callbacks.job_ended(self)

    async def _tear_down(self) -> ExitInfo:
        try:
            sandbox = await self._launch if self._launch else None
        except Exception:  # `start` reports it.
            sandbox = None
        if not sandbox:
            return ExitInfo(out_of_memory=False, output="")
        sandbox.transport.abort()
        return await sandbox.destroy()

    def _write(self, pieces: list[bytes | memoryview]) -> None:
        if self._sandbox and not self.destruction and not self._sandbox.transport.is_closing():
            self._sandbox.transport.writelines(pieces)

    def connection_lost(self, exc: Exception | None) -> None:
        self.destroy()

    def data_received(self, data: bytes) -> None:
        job, bytes_left = self._job, self._bytes_left
        try:
            for channel, payload in self._reader.feed(data):
                if not self.destruction:
                    self._receive(channel, payload)
        except (wire.ProtocolError, struct.error) as error:
            self.failure = f"it broke the cell protocol: {error}"
            self.destroy()
        hold, size = job and job.output_hold, bytes_left - self._bytes_left
        if hold and size and not hold.try_grow(size):
            hold.add(size)
            if self._job and self._sandbox and not self._output_wait:
                self._sandbox.transport.pause_reading()
                self.clock.pause()
                self._output_wait = self._loop.create_task(self._await_room(hold))

    async def _await_room(self, hold: Hold) -> None:
        await hold.grow(0)
        self.clock.resume()
        self._resume_reading()

    def _resume_reading(self) -> None:
        self._output_wait = None
        if self._sandbox:
            self._sandbox.transport.resume_reading()

    def _receive(self, channel: int, payload: bytes) -> None:
        kind = payload[:1] if channel == wire.CONTROL else None
        if kind == wire.FAILED:
            self.failure = payload[1:].decode(errors="replace")
            self.destroy()
        elif kind == wire.READY and not self._baseline.done():
            self._baseline.set_result(wire.BASELINE.unpack(payload[1:]))
        elif kind == wire.READY and self._resetting:
            self._resetting = False
            self._callbacks.ready(self)
        elif kind == wire.FILE_REPLY and self._file_reply and not self._file_reply.done():
            self._file_reply.set_result(payload[1:])
        elif channel == wire.TUNNELS and self._tunnels and (self._raw or self.spec.session):
            self._tunnels.receive(payload)
        elif channel == wire.LANES and self.on_lanes:
            self.on_lanes(payload)
        elif kind == wire.USAGE and self._job:
            cpu, core_wait, self.memory, runnable = wire.USAGE_REPORT.unpack(payload[1:])
            if self._job.on_delivered and not self.clock.has_reported:
                self._job.on_delivered(self._job)
            self.clock.report(cpu / 1e6, core_wait / 1e6, runnable)
            if self.in_session and self.clock.cpu >= self._job.limits.cpu:
                self.interrupt(OVER_CPU)
            self._callbacks.reported(self)
        elif self._raw:
            self._bytes_left -= wire.HEADER.size + len(payload) if kind else len(payload)
            if self._bytes_left < 0:
                raise wire.ProtocolError("more data than the limits allow")
            self._receive_job_data(self._raw, channel, kind, payload)
        else:
            raise wire.ProtocolError("data outside a call")

    def _receive_job_data(
        self, raw: RawResult, channel: int, kind: bytes | None, payload: bytes
    ) -> None:
        if channel in self._streams:
            if not (self._job and self._job.tap and self._job.tap(channel, payload)):
                self._streams[channel] += payload
        elif kind == wire.FILE:
            self._streams[wire.FILES] = raw.files[payload[1:]] = bytearray()
        elif kind == wire.LEFT:
            raw.files_left.append(payload[1:])
        elif kind == wire.WORK_REMOVED:
            raw.is_work_removed = True
        elif kind == wire.ENDED:
            (
                raw.verdict,
                raw.wait_status,
                raw.cpu_time,
                raw.peak_memory,
                raw.stdout_cut,
                raw.stderr_cut,
            ) = wire.END_REPORT.unpack(payload[1:])
            self._raw = None
            if self._tunnels and self.spec.session and raw.verdict in _SESSION_GOES_ON:
                self._tunnels.end_step()
            else:
                self._close_tunnels()
            self._end_job()
            if self.in_session:
                goes_on = raw.verdict in _SESSION_GOES_ON and not raw.stopped_for
                self._has_ended = not goes_on
            elif raw.verdict != wire.EXITED or raw.stopped_for or not self.is_reusable:
                self.destroy()
            else:
                self._resetting = True
                self._callbacks.resetting(self)
        else:
            raise wire.ProtocolError(f"an unknown frame on channel {channel}")
