"""Cells that have run a tool's setup, and the lanes in which they run its calls side by side."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Iterable

from toolcell import FailedPreconditionError, UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ..backends.base import CellSpec, ExitInfo
from ..cellkit import wire
from ..config.settings import MIB
from ..model.limits import CallLimits
from ..packages.environments import Environment
from .cell import Cell

_CLOSE_SECONDS = 10
# A lane that hit a limit is replaced within this time, which spares its tool another setup.
_LINGER_SECONDS = 2
_LANE_MEMORY = 16 * MIB  # Its parent, its buffers and page tables.


class SetupError(FailedPreconditionError):
    """The tool's setup failed. Its one argument is the result that a call gets."""

    @property
    def result(self) -> pb.Result:
        return self.args[0]  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return self.result.error.message


class Lane(asyncio.Transport):
    """It stands for a sandbox, so that the pool can treat it as any other cell."""

    def __init__(self, template: "_Template", number: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._template, self._number, self.protocol = template, number, protocol
        self.transport: asyncio.Transport = self
        self.base, self.single_use = template.cell.base, not template.cell.is_reusable
        self.settings: dict[str, object] = {}
        self.environment: dict[str, str] = {}
        self._is_closing = False
        self.closed = asyncio.Event()

    def writelines(self, pieces: Iterable[bytes | bytearray | memoryview]) -> None:
        data = b"".join(pieces)
        for start in range(0, len(data), wire.LANE_PIECE):
            self._send(wire.LANE_DATA, data[start : start + wire.LANE_PIECE])

    def pause_reading(self) -> None:
        self._send(wire.LANE_PAUSE)

    def resume_reading(self) -> None:
        self._send(wire.LANE_RESUME)

    def is_closing(self) -> bool:
        return self._is_closing

    def abort(self) -> None:
        self._send(wire.LANE_CLOSE)
        self._is_closing = True

    async def restrict(self, memory: int, tasks: int, tool_memory: int) -> None:
        """The lane's supervisor enforces its limits."""

    def change_limits(self, memory: int, tasks: int, tool_memory: int) -> None:
        """Calls with other limits have other templates."""

    async def add_packages(self, environment: Environment) -> None:
        raise AssertionError("a session never runs in a lane")

    async def destroy(self) -> ExitInfo:
        cell = self._template.cell
        if self._template.size == 1:  # The lane had the cell's own folders.
            cell.destroy()
        timer = asyncio.get_running_loop().call_later(_CLOSE_SECONDS, cell.destroy)
        await self.closed.wait()
        timer.cancel()
        if not cell.destruction:
            return ExitInfo(out_of_memory=False, output="")
        info = await asyncio.shield(cell.destruction)
        return dataclasses.replace(info, output=cell.failure or info.output)

    def _send(self, kind: int, data: bytes = b"") -> None:
        if not self._is_closing:
            self._template.cell.send_to_lane(self._number, kind, data)


class _Template:
    def __init__(self, cell: Cell, limits: CallLimits) -> None:
        self.cell, self._limits = cell, limits
        self.size = 1
        self._lanes: dict[int, Lane] = {}
        self._room = 0  # The lanes that the sandbox's own limits allow for.
        self._linger: asyncio.TimerHandle | None = None
        cell.on_lanes, cell.on_destroy = self._receive, self._end

    @property
    def has_free_lane(self) -> bool:
        return len(self._lanes) < self.size and not self.cell.destruction

    @property
    def closing_lane(self) -> Lane | None:
        return next((lane for lane in self._lanes.values() if lane.is_closing()), None)

    async def open_lane(self, protocol: asyncio.Protocol, setup_memory: int) -> Lane:
        if self._linger:
            self._linger.cancel()
        number = min(set(range(self.size)) - self._lanes.keys())
        lane = self._lanes[number] = Lane(self, number, protocol)
        if len(self._lanes) > self._room:
            self._room = len(self._lanes)
            await self._widen(setup_memory)
        if self.cell.destruction:
            raise UnavailableError(f"the cell of the tool's setup has ended: {self.cell.failure}")
        self.cell.send_to_lane(number, wire.LANE_OPEN)
        return lane

    async def _widen(self, setup_memory: int) -> None:
        """The kernel holds the lanes to their sum. A call may also copy all that setup loaded."""
        limits, lanes = self._limits, self._room
        each = limits.memory + setup_memory + 2 * limits.logs + _LANE_MEMORY
        memory = limits.memory + lanes * each
        # Twice, so that a call that passes its own number is ended before it starves the others.
        processes = limits.processes + lanes * (2 * limits.processes + 2)
        try:
            await self.cell.widen(dataclasses.replace(limits, memory=memory, processes=processes))
        except BaseException:
            self.cell.destroy()
            raise

    def _receive(self, payload: bytes) -> None:
        number, kind = wire.LANE.unpack_from(payload)
        if kind == wire.LANE_COUNT:
            self.size = max(1, min(number, self.cell.spec.lanes))
        elif not (lane := self._lanes.get(number)):
            raise wire.ProtocolError("a frame from a lane that is not open")
        elif kind == wire.LANE_DATA:
            lane.protocol.data_received(payload[wire.LANE.size :])
        elif lane.is_closing():
            self._lanes.pop(number).closed.set()
            if not self._lanes:
                self.linger()

    def linger(self) -> None:
        """End the cell, unless a lane is opened soon."""
        self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self.cell.destroy)

    def _end(self) -> None:
        for lane in self._lanes.values():
            lane.closed.set()
            lane.protocol.connection_lost(None)


class Templates:
    """Those of one version of a tool, for one tenant."""

    def __init__(
        self,
        new_cell: Callable[[], Cell],
        run_setup: Callable[[Cell], Awaitable[pb.Result]],
        limits: CallLimits,
    ) -> None:
        self._new_cell, self._run_setup, self._limits = new_cell, run_setup, limits
        self._ready: list[_Template] = []
        self._loading: tuple[Cell, asyncio.Task[None]] | None = None
        self._waiting: set[Cell] = set()  # The pool's cells that are to be lanes of that one.
        self.setup_seconds, self._setup_memory = 0.0, 0

    @property
    def capacity(self) -> int:
        return sum(each.size for each in self._ready if not each.cell.destruction)

    async def launch(self, spec: CellSpec, protocol: asyncio.Protocol) -> Lane:
        assert isinstance(protocol, Cell)
        while True:
            if protocol.destruction:
                raise UnavailableError("the lane is no longer needed.")
            self._ready = [each for each in self._ready if not each.cell.destruction]
            if template := next((each for each in self._ready if each.has_free_lane), None):
                return await template.open_lane(protocol, self._setup_memory)
            # A lane that is being closed will soon be free.
            if closing := next(filter(None, (each.closing_lane for each in self._ready)), None):
                await closing.closed.wait()
                continue
            await self._await_setup(protocol)

    async def _await_setup(self, waiter: Cell) -> None:
        if not self._loading or self._loading[1].done():
            cell = self._new_cell()
            self._loading = cell, asyncio.create_task(self._load(cell))
        loop = asyncio.get_running_loop()
        waiter.on_destroy = lambda: loop.call_later(_LINGER_SECONDS, self._end_unwanted_setup)
        self._waiting.add(waiter)
        try:
            await self._loading[1]
        finally:
            self._waiting.remove(waiter)
            waiter.on_destroy = None

    def _end_unwanted_setup(self) -> None:
        """The pool no longer counts it, so it would run beyond the pool's bound."""
        if self._loading and self._waiting and all(each.destruction for each in self._waiting):
            self._loading[0].destroy()
            self._loading = None

    async def _load(self, cell: Cell) -> None:
        started, template = time.monotonic(), _Template(cell, self._limits)
        try:
            await template.cell.start(self._limits)
            result = await self._run_setup(template.cell)
            if result.status != pb.STATUS_OK:
                raise SetupError(result)
            if template.cell.has_ended:
                raise UnavailableError("the cell of the tool's setup has ended.")
        except BaseException:
            template.cell.destroy()
            raise
        self.setup_seconds = time.monotonic() - started
        self._setup_memory = result.usage.peak_memory + template.cell.parent_size
        self._ready.append(template)
        template.linger()
