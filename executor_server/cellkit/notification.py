"""A seccomp user notification: a system call that is blocked until the supervisor answers."""

import _socket
import errno
import fcntl
import os
import struct

_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1
_REPLACE_FD = 1
_MAX_PATH = 4096


def as_int(argument: int) -> int:
    """An argument as the kernel reads a C `int`."""
    return (argument + (1 << 31)) % (1 << 32) - (1 << 31)


def send_listener(listener: int) -> None:
    """Hand a new filter's listener to the supervisor, from what is to be the warm parent."""
    control = _socket.socket(fileno=3)
    control.sendmsg([b"l"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    control.detach()
    os.close(listener)


def receive_listener(control: _socket.socket) -> int | None:
    rights = control.recvmsg(1, _socket.CMSG_SPACE(4))[1]
    return int(struct.unpack("i", rights[0][2])[0]) if rights else None


class Notification:
    def __init__(self, listener: int) -> None:
        self._listener = listener
        fields = _NOTIFICATION.unpack(fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size)))
        self._id: int = fields[0]
        self.thread: int = fields[1]
        self.number: int = fields[3]
        self.arguments: tuple[int, ...] = fields[6:]

    def check_waiting(self) -> None:
        """Raises if the caller has gone, since its id may then be another's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))

    def read(self, address: int, size: int) -> bytes:
        data = self._read_up_to(address, size)
        if len(data) < size:
            raise OSError(errno.EFAULT, "a bad address")
        return data

    def read_path(self, address: int) -> bytes:
        path, ended, _ = self._read_up_to(address, _MAX_PATH).partition(b"\0")
        if not ended:
            raise OSError(errno.ENAMETOOLONG, "a path with no end")
        return path

    def proc_field(self, file: str, name: bytes) -> bytes:
        """A field of one of the caller's files in /proc."""
        with open(f"/proc/{self.thread}/{file}", "rb", buffering=0) as facts:
            return facts.read(4096).partition(b"\n%s:" % name)[2].split(None, 1)[0]

    def replace_descriptor(self, theirs: int, ours: int, flags: int) -> None:
        request = struct.pack("Q4I", self._id, _REPLACE_FD, ours, theirs, flags)
        fcntl.ioctl(self._listener, _ADD_FD, request)

    def give_descriptor(self, ours: int, flags: int) -> int:
        request = bytearray(struct.pack("Q4I", self._id, 0, ours, 0, flags))
        return int(fcntl.ioctl(self._listener, _ADD_FD, request))

    def answer(self, result: int | None, error: int = 0) -> None:
        """With None, the kernel performs the call.

        The tool can change the arguments in memory before then, so use it only when the call is
        safe with any arguments.
        """
        flags = _CONTINUE if result is None else 0
        response = struct.pack("QqiI", self._id, result or 0, -error, flags)
        fcntl.ioctl(self._listener, _SEND, response)

    def try_to_answer(self, result: int | None, error: int = 0) -> None:
        try:  # noqa: SIM105
            self.answer(result, error)
        except OSError:  # The caller has gone, or has had its answer.
            pass

    def _read_up_to(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "a bad address") from None
        finally:
            os.close(memory)
