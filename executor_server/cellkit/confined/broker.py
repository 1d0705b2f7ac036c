"""The supervisor's second thread, which answers the system calls that seccomp passes to it."""

import _signal  # type: ignore[import-not-found]
import _thread
import errno
import os
import select

from ..notification import Notification, as_int
from ..tcp.entrance import Entrance
from . import metadata, ports, redirects
from .tree import signal_group

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_GROUPS_BEFORE_PRUNING = 256


class Broker:
    def __init__(self, settings: "dict[str, Any]", entrance: Entrance | None) -> None:
        self._calls: dict[int, str] = settings["notified_calls"]
        self._entrance, self._hosts = entrance, settings["hosts"]
        # Holding this lock pauses the broker, so a tool cannot change files or make a process
        # group.
        self.busy = entrance.busy if entrance else _thread.allocate_lock()
        self.ports = {at: ports.Port(port, self.busy) for port, at in settings["ports"].items()}
        # Every process group that a tool may have made. Signalling a whole group also catches
        # processes that are being forked.
        self.groups: set[int] = set()
        self.last_scoped = 0

    def start(self, listener: int) -> None:
        _thread.start_new_thread(self._serve, (listener,))

    def _serve(self, listener: int) -> None:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, [_signal.SIGTERM])
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        try:
            while waiting.poll()[0][1] != select.POLLHUP:
                with self.busy:
                    try:  # noqa: SIM105
                        self._answer(Notification(listener))
                    except FileNotFoundError:  # The caller was interrupted or killed.
                        pass
        finally:
            os.close(listener)  # Pending calls then fail, and do not wait for ever.

    def _answer(self, call: Notification) -> None:
        name = self._calls[call.number]
        if name == "connect" and self._entrance and self._entrance.claim(call):
            return
        try:
            result = self._perform(call, name)
        except OSError as failure:
            call.answer(0, failure.errno or errno.ETIMEDOUT)
        except IndexError:  # Its files in /proc are empty: it is ending.
            call.answer(0, errno.ESRCH)
        else:
            call.answer(result)

    def _perform(self, call: Notification, name: str) -> int | None:
        """The call's result, or None to let the kernel perform the call as usual."""
        if name in redirects.PATHS:
            return redirects.redirect(call, name, self._hosts)
        if name == "landlock_restrict_self":
            self.last_scoped = call.thread
            return None
        if name in ("setsid", "setpgid"):
            other = as_int(call.arguments[0]) if name == "setpgid" else 0
            self._note_group(other or int(call.proc_field("status", b"Tgid")))
            return None
        if name == "connect":
            ports.connect(call, self.ports)
        elif name == "utimensat":
            metadata.change_times(call)
        else:
            metadata.change_mode(call, name)
        return 0

    def _note_group(self, leader: int) -> None:
        if not _is_ours(leader):
            raise OSError(errno.ESRCH, "no such process")
        if len(self.groups) % _GROUPS_BEFORE_PRUNING == _GROUPS_BEFORE_PRUNING - 1:
            self.groups = {each for each in self.groups if _is_ours(each) or signal_group(each, 0)}
        self.groups.add(leader)


def _is_ours(pid: int) -> bool:
    if pid <= 1:
        return False
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True
