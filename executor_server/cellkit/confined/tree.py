"""Finding and ending a subreaper's descendants, which no PID namespace holds together."""

import _signal  # type: ignore[import-not-found]
import os


def children(pid: int) -> list[int]:
    found: list[int] = []
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return found
    for thread in threads:
        try:
            with open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file:
                found += map(int, file.read().split())
        except OSError:  # It has ended.
            pass
    return found


def descendants(maximum: int) -> list[int]:
    """Stops at `maximum`, because a fork bomb grows faster than it can be listed."""
    found = children(os.getpid())
    for pid in found:
        if len(found) >= maximum:
            break
        found += children(pid)
    return list(dict.fromkeys(found))


def signal_group(group: int, number: int) -> bool:
    """Returns whether the cell has such a group. Landlock refuses one that is not the cell's."""
    if group <= 1 or group == os.getpgrp():  # To the kernel, group 1 means every process.
        return False
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def end_descendants() -> None:
    """Kill and reap them all. Each one's orphans become children, for the next round."""
    while True:
        groups = set()
        for pid in children(os.getpid()):
            # A signal to a group also reaches a process that is being forked.
            if (group := os.getpgid(pid)) not in groups:
                groups.add(group)
                signal_group(group, _signal.SIGKILL)
            os.kill(pid, _signal.SIGKILL)
        try:
            os.waitpid(-1, 0)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            return
