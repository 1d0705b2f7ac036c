"""Which lane a process belongs to, and a lane's parent."""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import contextlib
import os
import resource

from ..link import CellError, Link
from ..processes import WarmParent

# A lane marks its processes with two limits that have no effect here, since every fork inherits
# them. A process can only lower a limit, and no lane has both lower than another's.
_RLIMIT_LOCKS, _RLIMIT_RTTIME = 10, 15
# A desktop's session has a finite hard limit, which the marks must stay under.
_HARD_LIMITS = [resource.getrlimit(each)[1] for each in (_RLIMIT_LOCKS, _RLIMIT_RTTIME)]
_MARK = min(1 << 40 if each < 0 else each // 2 for each in _HARD_LIMITS)
_SIGNAL_ROUNDS = 50

NO_LANE = -1


def can_mark(lanes: int) -> bool:
    return lanes < _MARK


class Membership:
    def __init__(self, cell: WarmParent, lanes: int) -> None:
        self.cell, self._count, self._is_shared = cell, lanes, lanes > 1
        self.from_setup = set(cell.tool_processes())
        # Counts the starts and ends of forks of a lane's parent, which has no mark until the end.
        self.splits = 0
        self.splitting = _thread.allocate_lock()

    def mark(self, pid: int, lane: int) -> None:
        if pid in self.from_setup or pid == self.cell.pid or not _is_our_child(pid):
            raise CellError("a lane's parent did not give its own process id")
        if self._is_shared:
            resource.prlimit(pid, _RLIMIT_LOCKS, (_MARK + lane,) * 2)
            resource.prlimit(pid, _RLIMIT_RTTIME, (_MARK - lane,) * 2)

    def lanes(self) -> dict[int, int]:
        """The lane of each of the tool's processes."""
        found = {}
        for pid in self.cell.tool_processes():
            with contextlib.suppress(OSError):  # It has ended.
                found[pid] = NO_LANE if pid in self.from_setup else self.read_mark(pid)
        return found

    def members(self, lane: int) -> list[int]:
        """A process that has shed its mark belongs to every lane, so any call's end kills it."""
        splits, lanes = self.splits, self.lanes()
        wanted = (lane, NO_LANE) if splits == self.splits and splits % 2 == 0 else (lane,)
        return [pid for pid, its in lanes.items() if its in wanted and pid not in self.from_setup]

    def read_mark(self, pid: int) -> int:
        if not self._is_shared:
            return 0
        lane = resource.prlimit(pid, _RLIMIT_LOCKS)[1] - _MARK
        is_whole = resource.prlimit(pid, _RLIMIT_RTTIME)[1] == _MARK - lane
        return lane if is_whole and 0 <= lane < self._count else NO_LANE


def _is_our_child(pid: int) -> bool:
    """Then the tool cannot reap it, and so cannot let its id pass to a process of the host."""
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except OSError:
        return False
    return True


class LaneParent(WarmParent):
    """Other lanes' processes come and go beside its own, so it names each one that it signals."""

    own_tasks = 0

    def __init__(self, link: Link, membership: Membership, lane: int) -> None:
        self._link, self._membership, self._lane = link, membership, lane
        self._use_rlimit, self._latest_child, self._printed = False, 0, b""
        self._control, theirs = _socket.socketpair()
        self.fd, self.their_control = self._control.fileno(), theirs.detach()
        self._output, self.their_output = os.pipe()
        os.set_blocking(self._output, False)
        self.pid = 0
        self.was_watched = False  # Whether its processes were listed since this was last cleared.

    def place(self, placement: bytes) -> None:
        self._control.sendall(placement + b"\n")
        if not self._await_ready():
            self._read_output()
            message = self._printed.decode(errors="replace").strip()
            raise CellError(f"a fork of the tool's setup ended at its start. {message}".strip())

    def tool_processes(self) -> list[int]:
        self.was_watched = True
        return [pid for pid in self._membership.members(self._lane) if pid != self.pid]

    def reap_orphans(self) -> float:
        cpu = 0.0
        for pid in self.tool_processes():
            with contextlib.suppress(ChildProcessError):
                usage = os.wait4(pid, os.WNOHANG)[2]
                cpu += usage.ru_utime + usage.ru_stime
        return cpu

    def sweep(self, is_known_empty: bool = False) -> tuple[float, int]:
        with self._membership.splitting:  # Or a process with no mark would be spared.
            return super().sweep()

    def resume_tool(self) -> None:
        self._membership.cell.await_stop(self.tool_processes())
        super().resume_tool()

    def kill_all(self) -> None:
        """The parent too. Another thread may call this."""
        self.pid = 0
        self.kill_tool()

    def close(self) -> None:
        self.kill_all()
        self.sweep()
        self._control.close()
        os.close(self._output)
        if self.child:
            self.child.close()

    def _check_child(self, pid: int) -> None:
        if pid not in self.tool_processes():
            raise CellError("the harness's child did not give its own process id")

    def _last_id(self) -> int:
        return 0  # It tells nothing here. With this, `kill_if_alone` lists the lane's processes.

    def _resume_parent(self) -> None:
        """It is never stopped."""

    def _signal_all(self, number: int) -> None:
        signalled: set[int] = set()
        for _ in range(_SIGNAL_ROUNDS):  # Until none was forked meanwhile.
            new = set(self.tool_processes()) - signalled
            for pid in new:
                with contextlib.suppress(OSError):  # It has ended.
                    os.kill(pid, number)
            if not new or number == _signal.SIGCONT:
                return
            signalled |= new
