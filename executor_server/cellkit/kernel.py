"""System calls that Python's `os` module lacks."""

import ctypes
import os

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_SECCOMP = 22
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_MODE_FILTER = 2
_BPF_INSTRUCTION_SIZE = 8
_CAPABILITY_VERSION = 0x20080522
_PIDFD_OPEN = 434
_LANDLOCK_RESTRICT_SELF = 446
_MFD_CLOEXEC = 1

_libc = ctypes.CDLL(None, use_errno=True)
# On other systems, the server imports this module and calls only what they have too.
IS_LINUX = hasattr(_libc, "prctl")
if IS_LINUX:
    _libc.prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
    _plain_prctl, _ONE = ctypes.PyDLL(None).prctl, ctypes.c_ulong(1)


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _prctl(option: int, first: int, second: int = 0) -> None:
    if _libc.prctl(option, first, second, 0, 0) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"prctl({option}): {os.strerror(code)}")


def set_dumpable(dumpable: bool) -> None:
    """Allow or refuse other processes of the same user access to this one through /proc."""
    # Every child calls this, and converting arguments would copy a dozen of its pages.
    if _plain_prctl(_PR_SET_DUMPABLE, _ONE if dumpable else None):
        _prctl(_PR_SET_DUMPABLE, dumpable)


def libc_call(name: str, *arguments: object) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, name)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def system_call(number: int, *arguments: object) -> int:
    return libc_call("syscall", number, *arguments)


def memfd_create(name: str) -> int:
    """Pythons that are built for old systems, as conda's are, lack this and `os.pidfd_open`."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name, _MFD_CLOEXEC)
    return libc_call("memfd_create", name.encode(), _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return system_call(_PIDFD_OPEN, pid, 0)


def run_empty_thread() -> None:
    """Unlike one of Python's, it allocates nothing."""
    thread = ctypes.c_ulong()
    if code := _libc.pthread_create(ctypes.byref(thread), None, _libc.getpid, None):
        raise OSError(code, os.strerror(code))
    _libc.pthread_join(thread, None)


def keep_off_this_core(pid: int) -> None:
    try:  # noqa: SIM105
        os.sched_setaffinity(pid, os.sched_getaffinity(0) - {_libc.sched_getcpu()})
    except OSError:  # There is no other core, or the process has ended.
        pass


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent(signal: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal)


def drop_from_bounding_set(capability: int) -> None:
    _prctl(_PR_CAPBSET_DROP, capability)


def drop_capabilities() -> None:
    """Give up all that this process holds, and those that any program could bring."""
    libc_call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), bytes(24))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def enter_landlock(ruleset: int) -> None:
    system_call(_LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def filter_program(bpf: bytes) -> object:
    return ctypes.pointer(_Program(len(bpf) // _BPF_INSTRUCTION_SIZE, bpf))


def install_seccomp(bpf: bytes) -> None:
    program = _Program(len(bpf) // _BPF_INSTRUCTION_SIZE, bpf)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def write_all(fd: int, data: bytes | bytearray | memoryview) -> None:
    written = os.write(fd, data)
    while written < len(data):
        written += os.write(fd, memoryview(data)[written:])


def read_available(fd: int, size: int) -> bytes:
    """Read from a descriptor that may be empty, or reset by its peer."""
    try:
        return os.read(fd, size)
    except (BlockingIOError, ConnectionError):
        return b""
