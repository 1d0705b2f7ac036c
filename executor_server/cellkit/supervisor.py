"""A cell's supervisor. It starts the warm parent, then loops: make a child, run a call, clean up.

It is the only process that outlives a call and also sees its payloads. So it is not dumpable, and
it never forks after the first call: no child inherits its memory.
"""

import _signal  # type: ignore[import-not-found]
import gc
import marshal
import os

from . import kernel, mounts, wire
from .forwarder import Listener
from .link import CellError, Link
from .meter import GvisorMeter, Meter, open_counters
from .processes import GvisorWarmParent, WarmParent
from .scratch import Scratch
from .session_files import SessionFiles
from .supervised_call import SupervisedCall
from .supervised_step import SupervisedStep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .lanes.template import Template
    from .tcp.forwarder import TcpForwarder


def main() -> None:
    run(_supervise)


def run(work: "Callable[[Link], None]") -> None:
    link = Link()
    try:
        work(link)
    except (CellError, OSError, RecursionError) as error:
        link.send_control(wire.FAILED + str(error).encode(errors="replace"))
    os._exit(1)


def read_settings(link: Link) -> "dict[str, Any]":
    kernel.set_dumpable(False)
    # From inside its namespace, PID 1 gets only the signals that it handles.
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    os.umask(0o022)
    while not (frames := link.receive()):
        pass
    settings: dict[str, Any] = marshal.loads(frames[0][1].removeprefix(wire.START))
    return settings


def _supervise(link: Link) -> None:
    if os.getpid() != 1 or os.getuid() == 0:
        raise CellError("the supervisor must be PID 1 of its own namespace, and not root")
    settings = read_settings(link)
    for fd in mounts.check(settings.get("mounts", []), mounted=True):
        os.close(fd)
    scratch = Scratch(settings["scratch"])
    seccomp = settings["seccomp"]
    if isinstance(seccomp, str):
        with open(seccomp, "rb") as file:
            seccomp = file.read()
    command, env = settings["command"], settings["env"]
    tcp = tcp_forwarder(link, settings, is_confined=False)
    template = open_lanes(link, settings)
    arguments = (link, command, env, seccomp, settings["limit_processes"])
    if tcp and tcp.entrance.intercepts:
        from .tcp.parent import InterceptedParent

        parent: WarmParent = InterceptedParent(tcp.entrance, *arguments)
    else:
        parent = (GvisorWarmParent if settings.get("gvisor") else WarmParent)(*arguments)
    listeners = [Listener(port, at) for port, at in settings["ports"].items()]
    listeners += [tcp] if tcp else []
    if settings.get("gvisor"):  # It serves one call, so nothing can be left for another.
        serve(link, settings, scratch, parent, listeners, template, lambda: None)
    if os.access(f"/proc/{parent.pid}/fd", os.R_OK):
        raise CellError(
            "this kernel shows a process's descriptors to others, so a cell cannot be reused. "
            'If it is gVisor, give its OCI runtime a name with "runsc" in it'
        )
    serve(link, settings, scratch, parent, listeners, template, _Sockets().check)


def open_lanes(link: Link, settings: "dict[str, Any]") -> "Template | None":
    """Only a cell that is to run a tool's setup has lanes."""
    if not settings["lanes"]:
        return None
    from .lanes.template import Template

    return Template(link, settings)


def tcp_forwarder(
    link: Link, settings: "dict[str, Any]", is_confined: bool
) -> "TcpForwarder | None":
    if not settings["tcp"]:
        return None
    from .tcp.entrance import Entrance
    from .tcp.forwarder import TcpForwarder

    return TcpForwarder(link, Entrance(settings, is_confined), lasts=settings["session"])


def serve(
    link: Link,
    settings: "dict[str, Any]",
    scratch: Scratch,
    parent: WarmParent,
    listeners: list[Listener],
    template: "Template | None",
    check_sockets: "Callable[[], None]",
) -> None:
    parent.lanes = len(template.lanes) if template else 0
    scratch.wipe()
    kind = GvisorMeter if settings.get("gvisor") else Meter
    meter = kind(parent, scratch, open_counters(settings["counters"]))
    child = parent.fork()
    ready = wire.READY + wire.BASELINE.pack(*meter.baseline(child.pid))
    files = SessionFiles(scratch)
    gc.freeze()
    while True:
        meter.begin(child.pid)
        call = SupervisedCall(link, parent, child, scratch, files, meter, listeners)
        link.send_control(ready)
        while call.run():
            if template:
                template.serve(parent, child, listeners, call.limits)
            call = SupervisedStep(link, parent, child, scratch, files, meter, listeners)
        if call.in_session:  # The process ended during a step.
            _serve_remains(link, parent, files)
        # The reply has been sent. Yield the core so that the server handles it before we clean up.
        os.sched_yield()
        child.close()
        scratch.wipe()
        check_sockets()
        child = parent.fork(call.is_host_busy)
        ready = wire.READY


def _serve_remains(link: Link, parent: WarmParent, files: SessionFiles) -> None:
    """Let the server save a session's files. It then destroys the cell, so this never returns."""
    parent.kill_tool()
    while True:
        for channel, payload in link.receive():
            if (channel, payload[:1]) == (wire.CONTROL, wire.FILE_REQUEST):
                files.serve(link, payload[1:])


class _Sockets:
    """Finds sockets that outlive their process: in TIME_WAIT, lingering, or held in a message."""

    def __init__(self) -> None:
        self._fd = os.open("/proc/net/sockstat", os.O_RDONLY)
        self._idle = self._count()

    def _count(self) -> int:
        words = os.pread(self._fd, 512, 0).split()
        return int(words[words.index(b"used") + 1]) + int(words[words.index(b"tw") + 1])

    def check(self) -> None:
        if self._count() <= self._idle:
            return
        from .tcp.sockets import end_time_waits

        end_time_waits()
        if self._count() > self._idle:
            raise CellError("the tool left sockets behind")
