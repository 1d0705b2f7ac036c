"""The harness's half of the cell protocol (docs/reference/runtimes.md), in Python."""

import _socket
import gc
import json
import os
import struct
import sys
from collections.abc import Callable
from time import sleep

from .kernel import enter_landlock, set_dumpable, write_all
from .wire import DONE, TOOLS_PORT

CHANNEL = 3
_DESCRIPTORS = struct.Struct("4i")

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import NoReturn


class Request:
    """One call, as the child receives it."""

    def __init__(self, header: bytes, read: Callable[[int], bytes]) -> None:
        self.header = header
        self.fields = json.loads(header)
        self.mode: str = self.fields["mode"]
        self.script = self.mode == "script"
        self.source: str = self.fields["source"]
        self.compiled: str | None = self.fields["compiled"]
        self.entries: list[list[str]] = self.fields["entries"]
        self.memory: int = self.fields["memory"]
        self.input = read(self.fields["input_size"])
        self._child = os.getpid()
        if env := self.fields.get("env"):
            os.environ.update(env)

    def mode_for(self, *signs_of_output: bytes) -> str:
        """A script that shows no sign of output runs as a session's step, for its last value."""
        if "last_value" not in self.fields:
            return self.mode
        with open(self.source, "rb") as file:
            source = file.read()
        return self.mode if any(sign in source for sign in signs_of_output) else "session"

    def reply(self, kind: str, body: bytes = b"") -> None:
        # A process that the tool forked also reaches this code, and must not reply.
        if os.getpid() == self._child:
            write_all(CHANNEL, b"%s %d\n%s" % (kind.encode(), len(body), body))

    def leave(self, code: int) -> "NoReturn":
        """Exit. With code 0, the call's reply need not wait for the kernel to free this process."""
        if code == 0 and self.mode != "session" and os.getpid() == self._child:
            try:
                os.write(CHANNEL, DONE)
                sleep(0.1)  # The supervisor kills us now, unless the reply was malformed.
            except OSError:
                pass
        os._exit(code)

    def fail(
        self,
        type_: str,
        message: str,
        line: int | None = None,
        traceback: str = "",
        kind: str = "error",
    ) -> None:
        error = {"type": type_, "message": message, "line": line, "traceback": traceback}
        self.reply(kind, json.dumps(error, ensure_ascii=False).encode(errors="replace"))


def preloads() -> list[str]:
    return [name for name in os.environ.pop("TOOLCELL_PRELOAD", "").split(",") if name]


def fork_children() -> None:
    """Be the warm parent. Returns only in a child, once for each call."""
    set_dumpable(False)
    ruleset = os.environ.pop("TOOLCELL_RULESET", "")
    control = _socket.socket(fileno=CHANNEL)
    space = _socket.CMSG_SPACE(_DESCRIPTORS.size)
    # The collector writes to every object that it visits, which would copy their pages.
    gc.collect()
    gc.freeze()
    sys.stdout.flush()
    os.write(CHANNEL, b"ready\n")
    while True:
        command, ancillary, _, _ = control.recvmsg(1, space)
        if not command:
            os._exit(0)
        descriptors = _DESCRIPTORS.unpack(ancillary[0][2])
        child = os.fork()
        if child == 0:
            control.detach()
            _become_child(descriptors)
            if ruleset:
                enter_landlock(int(ruleset))
            return
        for descriptor in descriptors:
            os.close(descriptor)
        _, status, usage = os.wait4(child, 0)
        cpu = (usage.ru_utime + usage.ru_stime) * 1e6
        os.write(CHANNEL, b"%d %d %d\n" % (status, cpu, usage.ru_maxrss))


def _become_child(descriptors: tuple[int, ...]) -> None:
    os.setsid()
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target, inheritable=target != CHANNEL)
        os.close(descriptor)
    set_dumpable(True)


def await_request(first: bool = True) -> Request:
    """Tell the supervisor that this child is ready, and wait for its call, or its next step."""
    with open(CHANNEL, "rb", closefd=False) as channel:
        if first:
            os.write(CHANNEL, b"ready %d\n" % os.getpid())
        header = channel.readline()
        if not header:
            os._exit(0)
        return Request(header, channel.read)


def call_tool(name: str, input: bytes) -> tuple[str, bytes]:
    """Returns "value" and JSON, or a status and a message."""
    if not name.isprintable() or len(name.split()) != 1 or len(name) > 128:
        return "not_found", b"that is not the name of a tool."
    connection = _socket.socket()
    try:
        connection.connect(("127.0.0.1", TOOLS_PORT))
        connection.sendall(b"%s %d\n%s" % (name.encode(), len(input), input))
        with open(connection.fileno(), "rb", closefd=False) as answer:
            kind, length = answer.readline().split()
            return kind.decode(), answer.read(int(length))
    except ConnectionRefusedError:
        return "permission_denied", b"this tool may call no tools. List them in `tools`."
    finally:
        connection.close()
