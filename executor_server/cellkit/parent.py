"""The harness's half of the cell protocol (docs/reference/runtimes.md), in Python."""

import _socket
import gc
import json
import os
import struct
import sys
from collections.abc import Callable
from os import _exit, close, dup2, getpid, setsid, write
from time import sleep

from .kernel import enter_landlock, set_dumpable, write_all
from .wire import DONE, FORK_IN_A_HURRY, TOOLS_PORT

CHANNEL = 3
_DESCRIPTORS = struct.Struct("4i")

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import BinaryIO, NoReturn

# A child copies each page that holds an object it uses, so its path goes around `json.loads`, and
# uses a reader that the parent made.
_scan_json = json.JSONDecoder().scan_once  # type: ignore[attr-defined]
_requests: "BinaryIO"


class Request:
    """One call, as the child receives it."""

    def __init__(self, header: bytes, read: Callable[[int], bytes]) -> None:
        self.header = header
        self.fields = fields = _scan_json(header.decode(), 0)[0]
        self.mode: str = fields["mode"]
        self.script = self.mode == "script"
        self.source: str = fields["source"]
        self.compiled: str | None = fields["compiled"]
        self.entries: list[list[str]] = fields["entries"]
        self.memory: int = fields["memory"]
        self.input = read(fields["input_size"])
        self._child, self._last_message = getpid(), DONE
        if env := fields.get("env"):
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
        if getpid() == self._child:
            write_all(CHANNEL, b"%s %d\n%s" % (kind.encode(), len(body), body))

    def reply_on_leaving(self, kind: str, body: bytes) -> None:
        """Have `leave(0)` send this reply, so that the supervisor is woken only once."""
        self._last_message = b"%s %d\n%s%s" % (kind.encode(), len(body), body, DONE)

    def leave(self, code: int) -> "NoReturn":
        """Exit. With code 0, the call's reply need not wait for the kernel to free this process."""
        if code == 0 and self.mode != "session" and getpid() == self._child:
            try:
                write_all(CHANNEL, self._last_message)
                sleep(0.1)  # The supervisor kills us now, unless the reply was malformed.
            except OSError:
                pass
        _exit(code)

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


def fork_children() -> bool:
    """Be the warm parent. Returns only in a child, with whether it has time to warm up."""
    global _requests
    _requests = open(CHANNEL, "rb", closefd=False)  # noqa: SIM115
    # The collector writes to every object that it visits, which would copy their pages.
    gc.collect()
    gc.freeze()
    return _fork_on_request(int(os.environ.pop("TOOLCELL_RULESET", 0)))


def fork_from_setup() -> None:
    """Be the template, having replied to a request for setup. Returns only in a call's child."""
    _requests.readline()
    _fork_on_request(0)
    if os.fork():  # The template would wait for its own child, and fork no other lane's parent.
        _exit(0)
    write(CHANNEL, b"ready %d\n" % getpid())
    lane = json.loads(_requests.readline())
    os.chdir(lane["cwd"])
    os.environ.update(lane["env"])
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None  # type: ignore[attr-defined]
    _fork_on_request(os.dup(0) if lane["confine"] else 0)
    for descriptor, path, offset in lane["reopen"]:
        own = os.open(path, os.O_RDONLY)
        os.lseek(own, offset, os.SEEK_SET)
        dup2(own, descriptor, False)
        close(own)


def _fork_on_request(ruleset: int) -> bool:
    set_dumpable(False)
    control = _socket.socket(fileno=CHANNEL)
    detach = control.detach
    space = _socket.CMSG_SPACE(_DESCRIPTORS.size)
    sys.stdout.flush()
    os.write(CHANNEL, b"ready\n")
    while True:
        command, ancillary, _, _ = control.recvmsg(1, space)
        if not command:
            os._exit(0)
        descriptors = _DESCRIPTORS.unpack(ancillary[0][2])
        child = os.fork()
        if child == 0:
            detach()
            _become_child(descriptors)
            if ruleset:
                enter_landlock(ruleset)
            return command != FORK_IN_A_HURRY
        for descriptor in descriptors:
            close(descriptor)
        _, status, usage = os.wait4(child, 0)
        cpu = (usage.ru_utime + usage.ru_stime) * 1e6
        os.write(CHANNEL, b"%d %d %d\n" % (status, cpu, usage.ru_maxrss))
        del usage, cpu  # Or each child would copy their pages to free them.


def _become_child(descriptors: tuple[int, ...]) -> None:
    setsid()
    for target in (0, 1, 2, CHANNEL):
        dup2(descriptors[target], target, target != CHANNEL)
        close(descriptors[target])
    set_dumpable(True)


def await_request(first: bool = True) -> Request:
    """Tell the supervisor that this child is ready, and wait for its call, or its next step."""
    if first:
        write(CHANNEL, b"ready %d\n" % getpid())
    header = _requests.readline()
    if not header:
        os._exit(0)
    return Request(header, _requests.read)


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
