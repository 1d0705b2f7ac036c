"""On PYTHONPATH, this hides from Python what macOS lacks."""

import ctypes
import fcntl
import os
import resource
import select
import signal
import socket
import sys
import time

_LIBC = {"prctl", "capset", "memfd_create", "unshare", "setns", "mallopt", "malloc_trim"}
_NAMES = {
    os: "memfd_create pidfd_open eventfd splice pipe2 getxattr listxattr removexattr getresuid "
    "sched_getaffinity sched_setaffinity posix_fallocate fdatasync O_PATH O_TMPFILE",
    select: "epoll",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo",
    socket: "SO_PEERCRED SOCK_CLOEXEC TCP_KEEPIDLE TCP_USER_TIMEOUT TCP_QUICKACK",
    fcntl: "F_SETPIPE_SZ F_ADD_SEALS",
    resource: "prlimit RLIMIT_RTPRIO RLIMIT_NICE",
    time: "CLOCK_BOOTTIME",
}


def _without_proc(function):
    def call(path=".", *args, **options):
        if str(path).startswith(("/proc", "/sys/")):
            raise FileNotFoundError(2, "No such file or directory", path)
        return function(path, *args, **options)

    return call


def _audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        _without_proc(str)(arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in _LIBC:
        raise AttributeError(f"symbol not found: {arguments[1]}")


for module, names in _NAMES.items():
    for name in names.split():
        vars(module).pop(name, None)
os.process_cpu_count = os.cpu_count  # As Python defines it where there is no affinity.
os.stat = _without_proc(os.stat)
sys.addaudithook(_audit)
sys.modules["pyseccomp"] = None
assert not hasattr(ctypes.CDLL(None), "prctl")
