"""The supervisor's first thread, once a tool's setup has replied. It opens and closes lanes, passes
on their frames and connections, and ends the cell if the tool runs while no call is timed.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import contextlib
import json
import os
import resource
import select
import time

from .. import wire
from ..activity import read_clocks
from ..forwarder import Listener
from ..link import BLOCKED_SECONDS, CellError, Link
from ..meter import private_memory
from ..paths import SCRATCH
from ..processes import Child, WarmParent, ask_for_fork
from ..tcp.entrance import Address, Entrance, Inbox
from ..tcp.forwarder import TcpForwarder
from . import folders
from .lane import Lane
from .ports import find_peer
from .processes import NO_LANE, LaneParent, Membership, can_mark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

_WATCH_SECONDS = 0.25
# What a lane's processes may use between two calls, and more for forking a large template.
_UNWATCHED_CPU_NS, _FORKED_BYTES_PER_NS = 500_000_000, 4
_UNWATCHED_GVISOR_NS = 10_000_000_000  # Its clocks also count the wait for a core of the host.
_ANSWER_SECONDS = 60
_MAX_WAITING_CONNECTIONS = 200  # Each takes a descriptor, and `select` knows only 1,024.


class Template:
    def __init__(self, link: Link, settings: "dict[str, Any]") -> None:
        """Call this before the warm parent starts, so that seccomp shields the lanes' threads."""
        self._link, self.settings = link, settings
        can_share = not settings.get("gvisor") and folders.can_be_shared()
        count = settings["lanes"] if can_share and can_mark(settings["lanes"]) else 1
        self._is_shared = count > 1
        self._sending = _thread.allocate_lock()
        self.lanes = [Lane(self, number) for number in range(count)]
        self._clocks: dict[int, int] = {}
        self._unwatched: dict[int, int] = {}  # Nanoseconds of CPU, by lane.
        self._splits_seen = 0
        self.entrance: Entrance | None = None
        self.send(count, wire.LANE_COUNT)

    def send(
        self,
        lane: int,
        kind: int,
        data: bytes | bytearray = b"",
        while_blocked: "Callable[[], None] | None" = None,
    ) -> None:
        """`while_blocked` keeps the lane's call metered while the server does not read."""
        while not self._sending.acquire(timeout=BLOCKED_SECONDS):
            if while_blocked:
                while_blocked()
        try:
            self._link.while_blocked = while_blocked
            self._link.send(wire.LANES, wire.LANE.pack(lane, kind) + data)
            self._link.flush()
        finally:
            self._link.while_blocked = None
            self._sending.release()

    def fail(self, error: Exception) -> "NoReturn":
        with self._sending:
            self._link.send_control(wire.FAILED + str(error).encode(errors="replace"))
            os._exit(1)

    def serve(
        self, cell: WarmParent, setup: Child, listeners: list[Listener], limits: "tuple[Any, ...]"
    ) -> "NoReturn":
        self._cell, self._pid = cell, setup.pid
        self._memory_limit, _, self._scratch_limit = limits[:3]
        try:
            frames = self._link.receive()  # If the setup failed, the server ends the cell instead.
            self._take_over(setup)
            if listeners and isinstance(tcp := listeners[-1], TcpForwarder):
                self.entrance, tcp.entrance.find_inbox = tcp.entrance, self._find_inbox
                listeners = [*listeners[:-1], *tcp.entrance.addresses]
            self._relay(frames, {listener.fd: listener for listener in listeners})
        except (CellError, OSError) as error:
            self.fail(error)

    def _take_over(self, setup: Child) -> None:
        for pid in set(self._cell.tool_processes()) - {setup.pid}:
            with contextlib.suppress(OSError):
                os.kill(pid, _signal.SIGKILL)
                # Or gVisor takes its zombie for a stopped job, and sends its group a SIGHUP.
                os.kill(pid, _signal.SIGCONT)
        self._membership = Membership(self._cell, len(self.lanes))
        # gVisor shows no offsets, and its cells serve one call.
        self._open_files = [] if self.settings.get("gvisor") else folders.open_files(setup.pid)
        self._shared_memory = folders.SharedMemory(self.settings)
        self._size = private_memory(setup.pid)
        self._clocks = read_clocks([setup.pid])
        self._control = _socket.socket(fileno=setup.channel)
        self._is_parent = False

    def _relay(self, frames: list[tuple[int, bytes]], listeners: dict[int, Listener]) -> "NoReturn":
        next_check = 0.0
        while True:
            for channel, payload in frames:
                if channel == wire.LANES:
                    self._on_frame(payload)
            if time.monotonic() > next_check:
                self._check_between_calls()
                next_check = time.monotonic() + _WATCH_SECONDS
            is_full = sum(len(lane.port.waiting) for lane in self.lanes) > _MAX_WAITING_CONNECTIONS
            watched = [self._link.fd, self._cell.fd, *(() if is_full else listeners)]
            ready = select.select(watched, [], [], _WATCH_SECONDS / (25 if is_full else 1))[0]
            if self._cell.fd in ready:
                raise CellError("the process that ran the tool's setup has ended")
            for fd in listeners.keys() & ready:
                self._accept(listeners[fd])
            frames = self._link.receive() if self._link.fd in ready else []

    def _on_frame(self, payload: bytes) -> None:
        number, kind = wire.LANE.unpack_from(payload)
        lane = self.lanes[number]
        if kind == wire.LANE_DATA:
            lane.link.deliver(payload[wire.LANE.size :])
        elif kind == wire.LANE_OPEN:
            lane.open()
        elif kind == wire.LANE_CLOSE:
            lane.close()
        else:
            lane.link.is_paused = kind == wire.LANE_PAUSE

    def _accept(self, listener: Listener) -> None:
        if not (socket := listener.accept()):
            return
        running = [lane for lane in self.lanes if lane.port.is_open]
        # All lanes have the same hosts, so any can serve a peer that has sent its data and gone.
        # But a call to another tool is made in the name of one call.
        owner = running[0] if running and listener.number != wire.TOOLS_PORT else None
        if len(running) > 1 or not owner:
            lanes = self._membership.lanes()
            peer = find_peer(socket, lanes) if self._is_shared else None
            number = lanes[peer] if peer else NO_LANE if self._is_shared else 0
            owner = next((lane for lane in running if lane.number == number), owner)
        if owner and isinstance(listener, Address):
            owner.inbox.add(socket, listener.target)
        elif owner:
            owner.port.offer(listener.number, socket)
        else:
            socket.close()

    def _find_inbox(self, thread: int) -> Inbox | None:
        number = self._membership.read_mark(thread)
        return next((lane.inbox for lane in self.lanes if lane.number == number), None)

    def split(self, link: Link, lane: int) -> tuple[LaneParent, folders.LaneFolder, bytes]:
        """Fork a lane's parent. Also returns its folder, and the line that tells it so."""
        env: dict[str, str] = {}
        if self._is_shared:
            own = folders.OwnFolder(lane)
            scratch: folders.LaneFolder = own
            root, first = own.root, own.ruleset(self.settings)
            env["TMPDIR"] = f"{root}/tmp"
            for name, value in self.settings["env"].items():
                if value.startswith(f"{SCRATCH}/home"):
                    env[name] = root + value.removeprefix(SCRATCH)
        else:
            scratch = folders.LaneFolder(self.settings.get("scratch", [SCRATCH]))
            root, first = SCRATCH, os.open(os.devnull, os.O_RDONLY)
        parent = LaneParent(link, self._membership, lane)
        with self._membership.splitting:
            self._membership.splits += 1
            parent.pid = self._fork(first, parent)
            self._membership.mark(parent.pid, lane)
            self._membership.splits += 1
        resource.prlimit(parent.pid, resource.RLIMIT_FSIZE, (self._scratch_limit,) * 2)
        placement = {"cwd": f"{root}/work", "env": env, "confine": self._is_shared}
        return parent, scratch, json.dumps(placement | {"reopen": self._open_files}).encode()

    def _fork(self, first: int, parent: LaneParent) -> int:
        self._cell.await_stop([self._pid])
        os.kill(self._pid, _signal.SIGCONT)
        if not self._is_parent:
            self._control.sendall(b"\n")
            _answer(self._control.fileno())
            self._is_parent = True
        output = parent.their_output
        ask_for_fork(self._control, (first, output, os.dup(output), parent.their_control), True)
        pid = _answer(parent.fd).removeprefix(b"ready ")
        _answer(self._control.fileno())  # The process between the two has ended.
        os.kill(self._pid, _signal.SIGSTOP)
        return int(pid)

    def wipe_shared_memory(self) -> None:
        files = self._shared_memory.new_files() if self._is_shared else []
        if files and not any(lane.port.is_open for lane in self.lanes):
            for path in files:
                with contextlib.suppress(OSError):
                    os.unlink(path)

    def _check_between_calls(self) -> None:
        """A lane's thread meters a running call. This covers what is left."""
        lanes, before = self._membership.lanes(), self._clocks
        self._membership.from_setup &= lanes.keys()
        self._clocks = read_clocks(list(lanes))
        for pid, clock in self._clocks.items():
            used = max(0, clock - before.get(pid, 0))
            self._unwatched[lanes[pid]] = self._unwatched.get(lanes[pid], 0) + used
        metered = set()
        for lane in self.lanes:
            if (parent := lane.parent) and parent.was_watched:
                parent.was_watched, self._unwatched[lane.number] = False, 0
            if parent and lane.port.is_open:
                metered |= {pid for pid in lanes if lanes[pid] == lane.number} - {parent.pid}
        if self._membership.splits != self._splits_seen:
            self._splits_seen, self._unwatched[NO_LANE] = self._membership.splits, 0
        growth = sum(max(0, private_memory(pid) - self._size) for pid in lanes.keys() - metered)
        allowed = _UNWATCHED_CPU_NS + self._size // _FORKED_BYTES_PER_NS
        allowed += _UNWATCHED_GVISOR_NS if self.settings.get("gvisor") else 0
        if max(self._unwatched.values(), default=0) > allowed or growth > self._memory_limit:
            raise CellError("what the tool's setup left went on running between its calls")


def _answer(fd: int) -> bytes:
    if not (select.select([fd], [], [], _ANSWER_SECONDS)[0] and (line := os.read(fd, 128))):
        raise CellError("what the tool's setup left could not be forked. Does it ignore SIGCHLD?")
    return line
