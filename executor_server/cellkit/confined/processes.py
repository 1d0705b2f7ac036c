"""The warm parent and the tool's processes, among the host's own."""

import _signal  # type: ignore[import-not-found]
import _thread
import os
import resource
import time

from .. import kernel, landlock
from ..link import CellError, Link
from ..notification import receive_listener, send_listener
from ..processes import Child, WarmParent, threads_of
from . import tree
from .broker import Broker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_RULESET_FD = 63
_SET_MODE_FILTER = 1
# Once the broker has a call, only a fatal signal interrupts it.
_NEW_LISTENER_AND_WAIT_KILLABLE = 1 << 3 | 1 << 5
_SPARE_TASKS = 512
_LOWEST_PRIORITY = 19
_COUNT_SECONDS = 0.01


class ScopedParent(WarmParent):
    own_tasks = 3  # The reaper, the supervisor and the broker.

    def __init__(self, link: Link, settings: "dict[str, Any]", broker: Broker) -> None:
        self._settings, self._broker = settings, broker
        self._checked_memory = False
        self._guard: object = None
        self._process_limit = 0
        env = settings["env"] | {"TOOLCELL_RULESET": str(_RULESET_FD)}
        command, seccomp = settings["command"], settings["seccomp"]
        super().__init__(link, command, env, seccomp, settings["limit_processes"])

    @property
    def _max_listed(self) -> int:
        """Just enough processes for the watchdog to see that the limit is passed."""
        return 2 * self._process_limit + 64

    def fork(self, in_a_hurry: bool = False) -> Child:
        with self._broker.busy:
            self._broker.groups.clear()
        child = super().fork(in_a_hurry)
        if not self._checked_memory:
            self._check_memory(child.pid)
        return child

    def limit_processes(self, child: int, limit: int, idle_tasks: int) -> None:
        super().limit_processes(child, limit, idle_tasks)
        self._process_limit = limit
        if not self._use_rlimit:
            self._cap_forks(child)

    def tool_processes(self) -> list[int]:
        return [pid for pid in tree.descendants(self._max_listed) if pid != self.pid]

    def guard_against_forks(self, on: bool) -> None:
        self._guard = object() if on and not self._use_rlimit else None
        if self._guard:
            try:  # noqa: SIM105
                _thread.start_new_thread(self._stop_runaway, (self._guard,))
            except RuntimeError:  # No more tasks can start here, the tool's included.
                pass

    def _stop_runaway(self, guard: object) -> None:
        """Stop a fork bomb, so that the blocked watchdog can go on and report the limit."""
        while self._guard is guard:
            if len(self.tool_processes()) > 2 * self._process_limit:
                return self._signal_all(_signal.SIGSTOP)
            time.sleep(_COUNT_SECONDS)
        return None

    def sweep(self, is_known_empty: bool = False) -> tuple[float, int]:
        used = super().sweep(is_known_empty)
        with self._broker.busy:  # Wait for the broker, which may be acting for a dead process.
            return used

    def _signal_all(self, number: int) -> None:
        with self._broker.busy:
            # Twice, in case a process moved to another group just after the broker allowed it.
            for group in 2 * [*self._broker.groups - {self.pid}]:
                tree.signal_group(group, number)

    def kill_tool(self) -> None:
        self._signal_all(_signal.SIGKILL)
        # What the parent's libraries started is in the parent's own group.
        self._kill_each()

    def _confine(self, seccomp: bytes) -> None:
        os.setsid()
        kernel.end_with_parent(_signal.SIGKILL)
        os.dup2(landlock.scope_only(), _RULESET_FD)
        kernel.enter_landlock(landlock.ruleset(self._settings["access"], tcp=False))
        os.closerange(4, _RULESET_FD)
        os.closerange(_RULESET_FD + 1, 4096)
        os.set_inheritable(_RULESET_FD, True)
        kernel.install_seccomp(seccomp)
        listener = kernel.system_call(
            self._settings["seccomp_call"],
            _SET_MODE_FILTER,
            _NEW_LISTENER_AND_WAIT_KILLABLE,
            kernel.filter_program(self._settings["notify_filter"]),
        )
        send_listener(listener)

    def _await_ready(self) -> bool:
        if (listener := receive_listener(self._control)) is None:
            return False
        self._broker.start(listener)
        return super()._await_ready()

    def _shield(self) -> None:
        """Nothing to do: each child enters a Landlock domain that leaves the parent out."""

    def _check_child(self, pid: int) -> None:
        if self._broker.last_scoped != pid:
            raise CellError(
                "the harness's child did not enter the rule set in TOOLCELL_RULESET, which the "
                "confined back end needs. See docs/reference/runtimes.md."
            )

    def _check_memory(self, pid: int) -> None:
        try:
            os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        except PermissionError:
            raise CellError(
                "the supervisor cannot read its child's memory. Either the sysctl "
                "kernel.yama.ptrace_scope is above 1, or the harness's child did not call "
                "prctl(PR_SET_DUMPABLE, 1)."
            ) from None
        self._checked_memory = True

    def _cap_forks(self, pid: int) -> None:
        """RLIMIT_NPROC counts all the tasks of a shared user, so it can only stop a fork bomb.

        The watchdog enforces the real limit. The tool's priority is lowered so that it cannot
        starve the watchdog.
        """
        for thread in threads_of(pid):
            os.setpriority(os.PRIO_PROCESS, thread, _LOWEST_PRIORITY)
        with open("/proc/loadavg", "rb", buffering=0) as file:
            on_host = int(file.read().split()[3].partition(b"/")[2])
        maximum = on_host + 2 * self._max_listed + _SPARE_TASKS
        now = resource.getrlimit(resource.RLIMIT_NPROC)[0]
        if now == resource.RLIM_INFINITY or maximum < now:
            resource.prlimit(pid, resource.RLIMIT_NPROC, (maximum, maximum))
