"""The server's end of one cell: start it, run one job at a time in it, and destroy it."""

import asyncio
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from toolcell import FailedPreconditionError, UnavailableError

from ..backends.base import CellSpec, ExitInfo, Sandbox
from ..cellkit import wire
from ..config.settings import MIB
from ..egress.tunnels import Tunnels
from .cell_frames import job_frames, start_frame
from .jobs import Job

_START_SECONDS = 120
_KILL_SECONDS = 2
# The kernel's memory for the idle cell, and the supervisor's buffers other than the logs' tails.
_MEMORY_MARGIN = 4 * MIB
# An error reply must get through even when the result's limit is tiny.
_REPLY_MARGIN = MIB


@dataclass(slots=True)
class RawResult:
    """Everything that a cell reported about a job. It is untrusted; only its size is checked."""

    reply: bytearray = field(default_factory=bytearray)
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    files: dict[bytes, bytearray] = field(default_factory=dict)
    verdict: int = wire.KILLED
    wait_status: int = 0
    cpu_time: float = 0.0
    peak_memory: int = 0
    stdout_cut: int = 0
    stderr_cut: int = 0
    wall_time: float = 0.0
    stopped_for: str = ""  # "timeout" or "cancelled", if the server ended it.
    failure: str = ""  # Why the cell died, if it did.


@dataclass(frozen=True)
class PoolCallbacks:
    """How a cell reports changes of state to its pool."""

    ended: Callable[["Cell"], None]  # Its job is over, and it is cleaning up.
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
        self._baseline: asyncio.Future[tuple[int, int] | None] = self._loop.create_future()
        self._raw: RawResult | None = None
        self._finished: asyncio.Future[None] | None = None
        self._streams: dict[int, bytearray] = {}
        self._tap: Callable[[int, bytes], bool] | None = None
        self._tunnels: Tunnels | None = None
        self._bytes_left = 0
        self._resetting = self._reusable = False
        self.in_session = False
        self._failure = ""
        self.destruction: asyncio.Task[ExitInfo] | None = None

    async def start(self) -> None:
        """Returns when a child is waiting."""
        spec = self.spec
        if self.destruction:
            raise UnavailableError("the server is stopping.")
        self._launch = self._loop.create_task(spec.backend.launch(spec, self))
        sandbox = self._sandbox = await self._launch
        self._reusable = spec.reuse and not sandbox.single_use
        self._write([start_frame(spec, sandbox)])
        await asyncio.wait([self._baseline], timeout=_START_SECONDS)
        if not self._baseline.done():
            self._failure = f"it was not ready after {_START_SECONDS} s"
        elif baseline := self._baseline.result():
            memory, tasks = baseline
            memory += _MEMORY_MARGIN + 2 * spec.logs
            await sandbox.restrict(memory + spec.memory, tasks + spec.processes)
            if not self.destruction:
                return
        exit_info = await self.destroy()
        if exit_info.backend_failure:
            raise UnavailableError(exit_info.backend_failure)
        reason = self._failure or exit_info.output or "its sandbox ended"
        raise FailedPreconditionError(f"{spec.runtime.name} did not start: {reason}")

    async def run(self, job: Job) -> RawResult:
        limits = job.limits
        raw = self._raw = RawResult()
        finished = self._finished = self._loop.create_future()
        reply_limit = limits.result + (0 if job.prints_result else _REPLY_MARGIN)
        self._bytes_left = reply_limit + 2 * limits.logs + limits.files_out + wire.MAX_FILES * 4096
        self._streams = {
            wire.RESULT: raw.reply,
            wire.STDOUT: raw.stdout,
            wire.STDERR: raw.stderr,
        }
        self._tap = job.tap
        self.in_session = job.session
        tunnels = self._tunnels = (
            Tunnels(job.ports, lambda data: self._write([data])) if job.ports else None
        )
        started = time.perf_counter()
        self._write(job_frames(job, reply_limit, self._sandbox.base if self._sandbox else ""))
        timer = self._loop.call_later(limits.timeout, self.stop, "timeout")
        try:
            if not self.destruction:
                await finished
        except asyncio.CancelledError:
            self.destroy()
            raise
        finally:
            timer.cancel()
            if tunnels:
                tunnels.close()
        raw.wall_time = time.perf_counter() - started
        if self._raw is raw:  # The cell died before it reported the job's end.
            exit_info = await asyncio.shield(self.destroy())
            if exit_info.backend_failure:
                raise UnavailableError(f"the call was cut off: {exit_info.backend_failure}")
            raw.failure = self._failure or exit_info.output or "its sandbox ended"
            if exit_info.out_of_memory:
                raw.verdict, raw.peak_memory = wire.OVER_MEMORY, limits.memory
        return raw

    def stop(self, reason: str) -> None:
        """Kill the running job. Asking the supervisor first saves the logs that it holds."""
        if self._raw and not self._raw.stopped_for:
            self._raw.stopped_for = reason
            self._write([wire.frame(wire.CONTROL, wire.KILL)])
            self._loop.call_later(_KILL_SECONDS, self.destroy)

    def destroy(self) -> "asyncio.Task[ExitInfo]":
        if not self.destruction:
            self.destruction = self._loop.create_task(self._tear_down())
            if not self._baseline.done():
                self._baseline.set_result(None)
            if self._finished and not self._finished.done():
                self._finished.set_result(None)
            self._callbacks.gone(self)
        return self.destruction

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
        try:
            for channel, payload in self._reader.feed(data):
                if not self.destruction:
                    self._receive(channel, payload)
        except (wire.ProtocolError, struct.error) as error:
            self._failure = f"it broke the cell protocol: {error}"
            self.destroy()

    def _receive(self, channel: int, payload: bytes) -> None:
        kind = payload[:1] if channel == wire.CONTROL else None
        if kind == wire.FAILED:
            self._failure = payload[1:].decode(errors="replace")
            self.destroy()
        elif kind == wire.READY and not self._baseline.done():
            self._baseline.set_result(wire.BASELINE.unpack(payload[1:]))
        elif kind == wire.READY and self._resetting:
            self._resetting = False
            self._callbacks.ready(self)
        elif channel == wire.TUNNELS and self._raw and self._tunnels:
            self._tunnels.receive(payload)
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
            if not (self._tap and self._tap(channel, payload)):
                self._streams[channel] += payload
        elif kind == wire.FILE:
            self._streams[wire.FILES] = raw.files[payload[1:]] = bytearray()
        elif kind == wire.ENDED:
            (
                raw.verdict,
                raw.wait_status,
                raw.cpu_time,
                raw.peak_memory,
                raw.stdout_cut,
                raw.stderr_cut,
            ) = wire.END_REPORT.unpack(payload[1:])
            self._raw, self._streams, self._tap = None, {}, None
            if self._tunnels:
                self._tunnels.close()
            if self._finished and not self._finished.done():
                self._finished.set_result(None)
            if self.in_session:
                if raw.verdict not in (wire.PAUSED, wire.NOT_STAGED) or raw.stopped_for:
                    self.destroy()
            elif raw.verdict != wire.EXITED or raw.stopped_for or not self._reusable:
                self.destroy()
            else:
                self._resetting = True
                self._callbacks.ended(self)
        else:
            raise wire.ProtocolError(f"an unknown frame on channel {channel}")
