"""Changes to modes and times, which Landlock does not cover. They are made on a tool's behalf."""

import ctypes
import errno
import os

from ..folder import require_inside
from ..kernel import libc_call
from ..notification import Notification, as_int

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_TWO_TIMESPECS = 32
_NO_SET_ID = 0o1777


def change_mode(call: Notification, name: str) -> None:
    first, second, third, fourth = call.arguments[:4]
    if name == "fchmod":
        fd, mode = _open(call, first, None, 0), second
    elif name == "chmod":
        fd, mode = _open(call, _AT_FDCWD, first, 0), second
    else:
        fd, mode = _open(call, first, second, fourth if name == "fchmodat2" else 0), third
    try:
        call.check_waiting()
        os.chmod(require_inside(fd), mode & _NO_SET_ID)
    finally:
        os.close(fd)


def change_times(call: Notification) -> None:
    folder, path, address, flags = call.arguments[:4]
    times = call.read(address, _TWO_TIMESPECS) if address else None
    fd = _open(call, folder, path or None, flags)
    try:
        call.check_waiting()
        libc_call("utimensat", _AT_FDCWD, require_inside(fd).encode(), ctypes.c_char_p(times), 0)
    finally:
        os.close(fd)


def _open(call: Notification, folder: int, address: int | None, flags: int) -> int:
    """The file that the caller means. It is checked once it is open, however it was reached."""
    own = b"/proc/%d/" % call.thread
    start = own + (b"cwd" if as_int(folder) == _AT_FDCWD else b"fd/%d" % as_int(folder))
    path = b"" if address is None else call.read_path(address)
    if not path:
        if address is not None and not flags & _AT_EMPTY_PATH:
            raise OSError(errno.ENOENT, "an empty path")
        return os.open(start, os.O_PATH)
    if path.startswith(b"/proc/self/"):  # The C library's way to name a descriptor.
        path = own + path.removeprefix(b"/proc/self/")
    no_follow = os.O_NOFOLLOW if flags & _AT_SYMLINK_NOFOLLOW else 0
    return os.open(os.path.join(start, path), os.O_PATH | no_follow)
