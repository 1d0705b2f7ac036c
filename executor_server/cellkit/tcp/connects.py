"""Catching a tool's `connect` calls, and answering them once the server has connected."""

import _socket
import errno
import os
import struct

from .. import kernel
from ..notification import Notification, as_int
from .sockets import PendingPair, connected_pair

# The numbers of `connect` and `seccomp`.
_CALLS = {"x86_64": (42, 317), "aarch64": (203, 277), "riscv64": (203, 277)}
_FIRST_LINUX = (5, 9)  # It can replace a caller's descriptor.
_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 1 << 3, 1 << 5
_LOAD_NUMBER, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NOTIFY, _ALLOW = 0x7FC00000, 0x7FFF0000
_MAPPED_IPV4 = bytes(10) + b"\xff\xff"

Target = tuple[str, int]


def install_filter() -> int:
    """Have this process's `connect` calls wait for an answer on the descriptor that is returned."""
    connect, seccomp = _CALLS[os.uname().machine]
    steps = [(_LOAD_NUMBER, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 1, connect)]
    steps += [(_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)]
    program = kernel.filter_program(b"".join(struct.pack("HBBI", *step) for step in steps))
    flags = _NEW_LISTENER | _WAIT_KILLABLE * (_linux() >= (5, 19))
    return kernel.system_call(seccomp, _SET_MODE_FILTER, flags, program)


def can_intercept() -> bool:
    if os.uname().machine not in _CALLS or _linux() < _FIRST_LINUX:
        return False
    # The supervisor may already be under a filter that has a listener, and Yama may forbid it to
    # read a child's memory. So try both.
    supervisor, child = _socket.socketpair()
    if (pid := os.fork()) == 0:
        try:
            supervisor.close()
            kernel.set_dumpable(True)
            kernel.drop_capabilities()
            install_filter()
            child.send(b"y")
            child.recv(1)
        finally:
            os._exit(0)
    child.close()
    try:
        is_installed = bool(supervisor.recv(1))
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        return is_installed
    except OSError:
        return False
    finally:
        supervisor.close()
        os.waitpid(pid, 0)


def _linux() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.replace("-", ".").split(".")[:2])


def read_target(call: Notification) -> Target | None:
    """Where a TCP socket is to connect. None for any other socket."""
    fd, address, size = call.arguments[:3]
    raw = call.read(address, max(0, min(as_int(size), 24)))
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == _socket.AF_INET and len(raw) >= 16:
        host = _socket.inet_ntoa(raw[4:8])
    elif family == _socket.AF_INET6 and len(raw) == 24:
        is_mapped = raw[8:].startswith(_MAPPED_IPV4)
        host = _socket.inet_ntoa(raw[20:]) if is_mapped else _socket.inet_ntop(family, raw[8:])
    else:
        return None
    protocol = os.getxattr(f"/proc/{call.thread}/fd/{as_int(fd)}", "system.sockprotoname")
    return (host, port) if protocol.startswith(b"TCP") else None


class Dial:
    """One `connect` to a granted address, until the server says whether it has connected."""

    def __init__(self, call: Notification, outcomes: dict[int, int], may_continue: bool) -> None:
        """`outcomes` has, by inode, what another `connect` on a socket of ours should answer."""
        self._call, self._outcomes, self._may_continue = call, outcomes, may_continue
        self._fd = as_int(call.arguments[0])
        self._flags = int(call.proc_field(f"fdinfo/{self._fd}", b"flags"), 8)
        self.inode = os.stat(f"/proc/{call.thread}/fd/{self._fd}").st_ino
        self._pending: PendingPair | None = None
        call.check_waiting()

    def release_caller(self) -> None:
        """The server is slow. Let the kernel wait, so that timeouts and signals work."""
        blocks = not self._flags & os.O_NONBLOCK
        if not blocks or self._may_continue:
            self._pending = PendingPair()
            self._give(self._pending.theirs, errno.EALREADY)
            self._call.answer(*((None, 0) if blocks else (0, errno.EINPROGRESS)))

    def complete(self) -> _socket.socket:
        if self._pending:
            self._outcomes[self.inode] = errno.EISCONN
            return self._pending.complete()
        ours, theirs = connected_pair()
        try:
            self._give(theirs, errno.EISCONN)
            self._call.answer(0)
        except OSError:
            ours.close()
            raise
        finally:
            theirs.close()
        return ours

    def refuse(self, reserved: list[_socket.socket]) -> None:
        if self._pending:
            self._outcomes[self.inode] = errno.ECONNREFUSED
            self._pending.refuse(reserved)
        self._call.try_to_answer(0, errno.ECONNREFUSED)

    def _give(self, socket: _socket.socket, outcome: int) -> None:
        socket.setblocking(not self._flags & os.O_NONBLOCK)
        self._call.replace_descriptor(self._fd, socket.fileno(), self._flags & os.O_CLOEXEC)
        self.inode = os.fstat(socket.fileno()).st_ino
        self._outcomes[self.inode] = outcome
