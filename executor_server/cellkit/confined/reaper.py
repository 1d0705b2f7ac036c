"""A confined cell's first process. It drops root and starts the supervisor.

Then it does what the kernel does for a PID namespace: when the supervisor or the server ends,
however that comes about, it ends every process of the cell.
"""

import _signal  # type: ignore[import-not-found]
import os

from .. import kernel, landlock, mounts, supervisor
from ..folder import Folder, remove_tree
from ..forwarder import Listener
from ..link import CellError, Link
from ..paths import SCRATCH
from . import tree
from .broker import Broker
from .processes import ScopedParent

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_EXIT_SIGNALS = (_signal.SIGTERM, _signal.SIGCHLD)
_MAX_CAPABILITIES = 64


def main() -> None:
    supervisor.run(_run_reaper)


def _run_reaper(link: Link) -> None:
    settings = supervisor.read_settings(link)
    _drop_privileges(settings["user"])
    _check_readable(settings["needed"])
    for path in settings["access"]:
        # A Landlock rule is tied to an inode, and /proc makes a new inode for a file that is not
        # open. So keep these open.
        if path.startswith("/proc/") and os.path.exists(path):
            os.open(path, os.O_PATH)
    # By descriptor, so that each rule is for the very folder that was checked.
    for fd in mounts.check(settings["mounts"], mounted=False):
        settings["access"][f"/proc/self/fd/{fd}"] = landlock.READ
    own = settings["access"] | {"/proc": landlock.READ_AND_WRITE}
    kernel.enter_landlock(landlock.ruleset(own, tcp=True))
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _EXIT_SIGNALS)
    _adopt_orphans()
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):
        raise CellError("this kernel does not list children in /proc (CONFIG_PROC_CHILDREN)")
    if (pid := os.fork()) == 0:
        _supervise(link, settings)
    while _signal.sigwait(_EXIT_SIGNALS) == _signal.SIGCHLD and not os.waitpid(pid, os.WNOHANG)[0]:
        pass
    tree.end_descendants()
    try:
        remove_tree(SCRATCH)
    finally:  # Landlock forbids removing the folder itself, so the server does that.
        os._exit(0)


def _supervise(link: Link, settings: "dict[str, Any]") -> None:
    _adopt_orphans()
    _signal.signal(_signal.SIGTERM, _on_reaper_exit)
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _EXIT_SIGNALS)
    scratch = Folder([SCRATCH])
    tcp = supervisor.tcp_forwarder(link, settings, is_confined=True)
    broker = Broker(settings, tcp.entrance if tcp else None)
    listeners: list[Listener] = [*broker.ports.values(), *filter(None, [tcp])]
    template = supervisor.open_lanes(link, settings)
    parent = ScopedParent(link, settings, broker)
    # A socket that outlives its process has no name or port by which a later call could find it.
    supervisor.serve(link, settings, scratch, parent, listeners, template, lambda: None)


def _on_reaper_exit(*_: object) -> None:
    tree.end_descendants()
    os._exit(1)


def _adopt_orphans() -> None:
    kernel.become_subreaper()
    kernel.end_with_parent(_signal.SIGTERM)


def _drop_privileges(user: int | None) -> None:
    for capability in range(_MAX_CAPABILITIES):
        try:
            kernel.drop_from_bounding_set(capability)
        except OSError:  # No more exist, or dropping is not allowed. no_new_privs still applies.
            break
    if user is not None:
        os.setgroups([])
        os.setresgid(user, user, user)
        os.setresuid(user, user, user)
    if 0 in os.getresuid():
        raise CellError("the supervisor must not be root")
    kernel.drop_capabilities()
    kernel.set_dumpable(False)


def _check_readable(paths: list[str]) -> None:
    for path in paths:
        if not os.access(path, os.R_OK):
            raise CellError(
                f"user {os.getuid()}, as which tools run, cannot read {path}. Let others read it "
                "and enter the folders above it, install it elsewhere, or run the server as an "
                "ordinary user."
            )
