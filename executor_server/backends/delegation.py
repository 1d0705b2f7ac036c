"""Prepares the server's cgroup v2 group to hold a child group for each cell.

Only the root group may have both processes and child groups with limits, so the processes move to a
leaf group while the server runs.
"""

import contextlib
import fcntl
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

CONTROLLERS = ("memory", "pids")
_LEAF = "toolcell.server"
_MOVE_ROUNDS = 20
_LOCK_TRIES = 300
_SYSTEMD_SECONDS = 10

_HOW_TO_DELEGATE = (
    "Start it with `systemd-run {}--scope -p Delegate=yes`, or put Delegate=yes in its unit. "
    "See docs/guides/hosts.md."
)


class NoCgroup(Exception):
    """This process cannot make cgroups."""

    def __init__(
        self, reason: str, fix: str = "To get a cgroup, see docs/guides/hosts.md."
    ) -> None:
        super().__init__(reason)
        self.fix = fix


@contextlib.contextmanager
def moved_to_leaf(own: Path) -> Iterator[Path]:
    """Yields the group that may now have children.

    Create one inside the `with` block, or another server that stops may restore the group.
    """
    group = own.parent if own.name == _LEAF else own
    available = (group / "cgroup.controllers").read_text().split()
    fix = _HOW_TO_DELEGATE.format("--user " if os.geteuid() else "")
    if missing := [name for name in CONTROLLERS if name not in available]:
        raise NoCgroup(f"{group} has no {' or '.join(missing)} controller")
    if os.statvfs(group).f_flag & os.ST_RDONLY:
        raise NoCgroup(f"{group} is mounted read-only")
    if not os.access(group, os.W_OK):
        raise NoCgroup(f"cannot write to {group}", fix)
    is_root = not (group / "cgroup.type").exists()
    if not is_root and own == group and not _is_delegated(group):
        raise NoCgroup(f"{group} is not delegated", fix)
    with _locked(group):
        try:
            if not is_root:
                (group / _LEAF).mkdir(exist_ok=True)
                _move_processes(group, group / _LEAF)
            switch_controllers(group, "+")
            yield group
        except OSError:
            _restore(group)
            raise


def restore(group: Path) -> None:
    """Move the processes back from the leaf. Until then, no process can join the group."""
    with contextlib.suppress(OSError), _locked(group):
        _restore(group)


def switch_controllers(folder: Path, sign: str) -> None:
    (folder / "cgroup.subtree_control").write_text(" ".join(sign + name for name in CONTROLLERS))


def _restore(group: Path) -> None:
    with contextlib.suppress(OSError):
        # Any other child group belongs to another server, or to something that needs the
        # controllers.
        if [path.name for path in group.iterdir() if path.is_dir()] == [_LEAF]:
            switch_controllers(group, "-")
            _move_processes(group / _LEAF, group)
            (group / _LEAF).rmdir()


def _is_delegated(group: Path) -> bool:
    """Whether the group was delegated to us. Being writable does not prove that."""
    given_to_user = group.stat().st_uid == os.geteuid() != group.parent.stat().st_uid
    given_to_container = group.is_mount()
    if given_to_user or given_to_container:
        return True
    # By default systemd stops any other unit as a whole once a tool in it runs out of memory.
    if group.suffix in (".service", ".scope"):
        return _systemd_delegates(group)
    return _processes(group) == [str(os.getpid())]


def _systemd_delegates(unit: Path) -> bool:
    # The system manager sets an attribute on a delegated group, which is visible even in a
    # container. A user's manager does not, so ask it.
    for mark in ("trusted.delegate", "user.delegate"):
        with contextlib.suppress(OSError):
            return os.getxattr(unit, mark) == b"1"
    is_users = any(above.match("user@*.service") for above in unit.parents)
    manager = "--user" if is_users else "--system"
    command = ["systemctl", manager, "show", "--property=Delegate", "--", unit.name]
    try:
        answer = subprocess.run(command, capture_output=True, timeout=_SYSTEMD_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return answer.stdout == b"Delegate=yes\n"


def _processes(group: Path) -> list[str]:
    return (group / "cgroup.procs").read_text().split()


def _move_processes(source: Path, target: Path) -> None:
    # Repeat, because processes may fork while they are being moved.
    for _ in range(_MOVE_ROUNDS):
        if not (pids := _processes(source)):
            return
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                (target / "cgroup.procs").write_text(pid)


@contextlib.contextmanager
def _locked(group: Path) -> Iterator[None]:
    """Serialize changes by servers that share a group, so that none sees a half-made change."""
    fd = os.open(group, os.O_RDONLY)
    try:
        # Any user could hold this lock for ever, so give up waiting after a while.
        for _ in range(_LOCK_TRIES):
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        yield
    finally:
        os.close(fd)
