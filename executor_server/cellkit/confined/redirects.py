"""Emulates three paths that the C library needs, and that Landlock cannot give each cell its own.

It keeps semaphores and shared memory in /dev/shm, so the few calls that it makes there are made in
the cell's own `shm` folder. It finds the main thread's stack in /proc/self/maps, and the names
of TCP grants in /etc/hosts. For any other path the kernel makes the call, and Landlock decides.
"""

import os

from .. import kernel
from ..folder import require_inside
from ..notification import Notification
from ..paths import SCRATCH

# The arguments that are paths.
PATHS: dict[str, tuple[int, ...]] = {"open": (0,), "openat": (1,), "unlink": (0,), "unlinkat": (1,)}
PATHS |= {"link": (0, 1), "linkat": (1, 3)}
_KEPT_FLAGS = os.O_CREAT | os.O_EXCL | os.O_TRUNC


def redirect(call: Notification, name: str, hosts: bytes) -> int | None:
    """The call's result, or None if it concerns none of them."""
    try:
        paths = [call.read_path(call.arguments[index]) for index in PATHS[name]]
    except OSError:
        return None
    if name == "openat" and paths == [b"/proc/self/maps"]:
        return _inject_descriptor(
            call, os.open(f"/proc/{call.thread}/maps", os.O_RDONLY), os.O_CLOEXEC
        )
    if name.startswith("open") and paths == [b"/etc/hosts"] and hosts:
        copy = kernel.memfd_create("hosts")
        os.pwrite(copy, hosts, 0)
        os.fchmod(copy, 0o444)
        try:  # Read-only, or it would be memory that the watchdog does not count.
            return _inject_descriptor(
                call, os.open(f"/proc/self/fd/{copy}", os.O_RDONLY), os.O_CLOEXEC
            )
        finally:
            os.close(copy)
    if any(os.path.dirname(path) != b"/dev/shm" for path in paths):
        return None
    files = [os.path.basename(path) for path in paths]
    folder = os.open(f"{SCRATCH}/shm", os.O_PATH | os.O_DIRECTORY)
    try:
        require_inside(folder)
        call.check_waiting()
        if name.startswith("open"):
            flags, mode = call.arguments[PATHS[name][0] + 1 :][:2]
            safe = flags & _KEPT_FLAGS | os.O_RDWR | os.O_NOFOLLOW
            return _inject_descriptor(
                call, os.open(files[0], safe, mode & 0o777, dir_fd=folder), flags
            )
        if name.startswith("link"):
            os.link(*files, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
        else:
            os.unlink(files[0], dir_fd=folder)
        return 0
    finally:
        os.close(folder)


def _inject_descriptor(call: Notification, fd: int, flags: int) -> int:
    try:
        return call.give_descriptor(fd, flags & os.O_CLOEXEC)
    finally:
        os.close(fd)
