"""One lane: a thread that supervises calls as a cell's supervisor does."""

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import os
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NoReturn, Protocol

from .. import wire
from ..forwarder import Listener
from ..link import BLOCKED_SECONDS, CellError, Link
from ..meter import GvisorMeter, Meter
from ..session_files import SessionFiles
from ..supervised_call import SupervisedCall
from ..tcp.entrance import Entrance, Inbox
from ..tcp.forwarder import TcpForwarder
from .folders import LaneFolder
from .ports import LanePort
from .processes import LaneParent


class _Template(Protocol):
    settings: dict[str, Any]
    entrance: Entrance | None

    def send(
        self,
        lane: int,
        kind: int,
        data: bytes | bytearray = b"",
        while_blocked: Callable[[], None] | None = None,
    ) -> None: ...
    def split(self, link: Link, lane: int) -> tuple[LaneParent, LaneFolder, bytes]: ...
    def wipe_shared_memory(self) -> None: ...
    def fail(self, error: Exception) -> NoReturn: ...


class _Closed(Exception):
    """The server has closed this lane."""


class LaneLink(Link):
    """The lane's stream, which travels inside the cell's."""

    def __init__(self, template: _Template, lane: int) -> None:
        super().__init__()
        self._template, self._lane = template, lane
        self.fd = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)
        self._incoming = deque[bytes]()
        self.is_paused = False

    def deliver(self, data: bytes) -> None:
        """Empty data ends the stream."""
        self._incoming.append(data)
        os.eventfd_write(self.fd, 1)

    def receive(self) -> list[tuple[int, bytes]]:
        os.eventfd_read(self.fd)
        if not (data := self._incoming.popleft()):
            raise _Closed
        return self._reader.feed(data)

    def flush(self) -> None:
        while self._outgoing and self.is_paused:
            time.sleep(BLOCKED_SECONDS)
            if self.while_blocked:
                self.while_blocked()
        for start in range(0, len(self._outgoing), wire.LANE_PIECE):
            piece = self._outgoing[start : start + wire.LANE_PIECE]
            self._template.send(self._lane, wire.LANE_DATA, piece, self.while_blocked)
        self._outgoing.clear()


class Lane:
    link: LaneLink

    def __init__(self, template: _Template, number: int) -> None:
        self._template, self.number = template, number
        self.parent: LaneParent | None = None
        self.port, self.inbox = LanePort(), Inbox()
        self._opened = _thread.allocate_lock()
        self._opened.acquire()
        _thread.start_new_thread(self._run, ())

    def open(self) -> None:
        self.link = LaneLink(self._template, self.number)
        self._opened.release()

    def close(self) -> None:
        self.link.is_paused = False
        self.link.deliver(b"")
        if parent := self.parent:  # The thread may be waiting for one of its processes.
            parent.kill_all()

    def _run(self) -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
        try:
            while self._opened.acquire():
                self._serve_until_closed()
                self._template.send(self.number, wire.LANE_CLOSE)
        except Exception as error:  # What is left of this lane could reach the others.
            self._template.fail(error)

    def _serve_until_closed(self) -> None:
        link = self.link
        parent, scratch, placement = self._template.split(link, self.number)
        self.parent, failure = parent, None
        entrance = self._template.entrance
        tcp = TcpForwarder(link, entrance, lane=self.inbox) if entrance else None
        try:
            parent.place(placement)
            self._serve_calls(parent, scratch, [self.port, tcp] if tcp else [self.port])
        except _Closed:
            pass
        except (CellError, OSError, RecursionError, ValueError) as error:
            failure = str(error).encode(errors="replace")
        parent.close()
        self.parent = None
        self.port.close()
        if tcp:
            tcp.close()
        scratch.close()
        if failure is not None:
            link.while_blocked = None
            link.send_control(wire.FAILED + failure)
            with contextlib.suppress(_Closed):
                while True:
                    link.receive()
        os.close(link.fd)

    def _serve_calls(self, parent: LaneParent, scratch: LaneFolder, ports: list[Listener]) -> None:
        kind = GvisorMeter if self._template.settings.get("gvisor") else Meter
        meter, files = kind(parent, scratch, None), SessionFiles(scratch)
        child = parent.fork(in_a_hurry=True)
        ready = wire.READY + wire.BASELINE.pack(*meter.baseline(child.pid))
        while True:
            meter.begin(child.pid)
            call = SupervisedCall(self.link, parent, child, scratch, files, meter, ports)
            call.on_start = self.port.open
            self.link.send_control(ready)
            call.run()
            self.port.close()
            child.close()
            scratch.wipe()
            self._template.wipe_shared_memory()
            child = parent.fork(in_a_hurry=True)
            ready = wire.READY
