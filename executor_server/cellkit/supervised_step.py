"""A later step of a session. Unlike a fresh child, this one has run tool code already."""

import os
import select

from . import wire
from .link import CellError
from .supervised_call import SupervisedCall

_WATCH_SECONDS = 0.25
# The CPU seconds allowed after a pause. Any more means that the tool has resumed itself.
_STOPPED_CPU = 0.25


class _Closed(Exception):
    """The session has no more steps."""


class SupervisedStep(SupervisedCall):
    _request = b""
    _problem = ""

    def run(self) -> bool:
        try:
            return super().run()
        except _Closed:
            self._parent.kill_tool()
            self._parent.read_exit()
            self._parent.sweep()
            if self._forwarder:
                self._forwarder.close()
            if self._meter.finish(0, 0):
                raise CellError("the session passed a limit between two steps") from None
            self.in_session = False
            return False

    def _await_start(self) -> None:
        self._scratch.remove_old_sources()
        while True:
            while not self._request.endswith(b"\n"):
                ready = select.select([self._link.fd, self._parent.fd], [], [], _WATCH_SECONDS)[0]
                if self._parent.fd in ready:
                    raise CellError("the session's process ended between two steps")
                if ready:
                    self._receive()
                elif self._meter.sample() or self._meter.cpu > self._cpu_before + _STOPPED_CPU:
                    raise CellError("the session went on running between two steps")
            if not self._problem:
                break
            self._link.send(wire.STDERR, self._problem.encode(errors="replace"))
            self._report(wire.NOT_STAGED, 0)
            self._request, self._problem, self._outputs = b"", "", {}
        os.set_blocking(self._child.channel, False)
        try:
            if os.write(self._child.channel, self._request) < len(self._request):
                raise BlockingIOError
        except OSError:
            raise CellError("the session no longer reads its requests on descriptor 3") from None
        self._meter.peak = 0
        self._parent.resume_tool()

    def _restrict(self, memory: int, processes: int, scratch: int) -> None:
        """The session keeps those of its first step."""

    def _on_frame(self, channel: int, payload: bytes) -> None:
        if channel == wire.REQUEST:
            self._request += payload
        elif (channel, payload) == (wire.CONTROL, wire.CLOSE):
            raise _Closed
        elif channel != wire.FILES or not self._problem:
            try:
                if channel == wire.FILES:
                    self._scratch.write_step_file(payload)
                else:
                    super()._on_frame(channel, payload)
            except OSError as error:  # Earlier steps may have left no room for a file.
                self._scratch.abandon_file()
                self._problem = self._problem or str(error)
