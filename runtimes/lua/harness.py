"""The Lua harness: make a Lua state, fork, then hand the child's copy of it the call.

Only strings and numbers get past prelude.lua, so a tool never holds a Python object.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import ctypes
import os
import struct
import sys

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

import host
from cellkit.kernel import set_dumpable
from cellkit.parent import Request, await_request, fork_children, preloads
from lupa.lua54 import LuaRuntime

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

SAMPLE_REQUEST = (
    b'{"mode": "tool", "source": "", "compiled": null, "entries": [], "memory": 0, "input_size": 0}'
)
SAMPLE_SOURCE = b"local function main(x) return {x = x, y = 1.5} end"
SAMPLE_INPUT = b'{"a": [1, "b"], "c": null}'

libc = ctypes.CDLL(None)
flush_c_streams = libc.fflush


def refuse_attribute(*_: object) -> None:
    raise AttributeError("Lua may call a Python object, but not use its attributes")


def new_state() -> Any:
    return LuaRuntime(
        encoding=None,
        register_eval=False,
        register_builtins=False,
        unpack_returned_tuples=True,
        attribute_handlers=(refuse_attribute, refuse_attribute),
    )


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def preload() -> dict[bytes, bytes]:
    """The prelude as bytecode, which spares a child the parsing of modules that load late."""
    if names := preloads():
        sys.exit(f"cannot preload {names[0]!r}: Lua has no preloads. Remove `preload`.")
    # Python ignores these two, and a program that the tool starts would inherit that.
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)
    dump = new_state().eval("function(text) return string.dump(assert(load(text, '=prelude'))) end")
    if "http_proxy" in os.environ:  # A cell with the network will probably use it.
        __import__("http_client")
    return {
        file.removesuffix(".lua").encode(): dump(read(f"{folder}/{file}"))
        for folder, _, files in os.walk(os.path.dirname(__file__))
        for file in files
        if file.endswith(".lua")
    }


def prepare_state(prelude: dict[bytes, bytes]) -> tuple[Any, Any]:
    """Returns the function of call.lua, and one that seeds `math.random`, in a new state."""
    modules = new_state().execute(prelude[b"prelude"], prelude.get, host.serve)
    seed = modules[b"environment"]()
    return modules[b"call"], seed


def warm_up(call: Any) -> None:
    """Takes the page faults now, so that the real call does not wait for them."""
    Request(SAMPLE_REQUEST, bytes).mode_for()
    rules = b"inferred", False, b""
    call(b"tool", b"/tool.lua", SAMPLE_SOURCE, SAMPLE_INPUT, *rules, b"main", b"value")
    read(os.devnull)
    flush_c_streams(None)


def buffer_stdout() -> None:
    """Lua's own `setvbuf` would keep the one-byte buffer that an unbuffered stream has."""
    size, fully_buffered = ctypes.c_size_t(8192), 0
    libc.malloc.restype = ctypes.c_void_p
    buffer = ctypes.c_void_p(libc.malloc(size))
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), buffer, fully_buffered, size)


def utf8(text: bytes) -> bytes:
    """Lua strings are bytes, and `string.sub` can cut a character in two."""
    return text if text.isascii() else text.decode(errors="replace").encode()


def report(request: Request, kind: str, line: int | None, *parts: bytes) -> None:
    type_, message, traceback = (part.decode(errors="replace") for part in parts)
    if request.script:
        os.write(2, f"lua: {traceback}\n".encode())
    request.fail(type_, message, line, traceback, kind)


def serve(call: Any, request: Request, is_loaded: bool = False) -> str:
    """Returns the kind of the reply."""
    entries = [word.encode() for entry in request.entries for word in entry]
    path = request.source
    source = b"" if is_loaded else read(path)
    fields = request.fields
    rules = fields["by_name"].encode(), fields["mentions_json"], fields.get("setup", "").encode()
    mode = request.mode_for(b"print", b"io.", b"os.", b"require", b"arg", b"...")
    # A step has no input, and gets the limit on its value in that place.
    given = fields["result_limit"] if mode == "session" else request.input
    outcome, *details = call(mode.encode(), path.encode(), source, given, *rules, *entries)
    flush_c_streams(None)  # The tool may have left a file open.
    kind: str = outcome.decode()
    if kind in ("error", "invalid_input"):
        report(request, kind, *details)
    elif kind in ("value", "text") and request.mode != "session":
        request.reply_on_leaving(kind, utf8(details[0]))
    elif kind not in ("done", "ready"):
        request.reply(kind, utf8(details[0]))
    return kind


if __name__ == "__main__":
    call, seed = prepare_state(preload())
    for _ in range(10):  # Python rewrites its bytecode during the first few runs.
        warm_up(call)
    has_proc = "TOOLCELL_RULESET" not in os.environ
    has_time = fork_children()
    if has_proc:
        set_dumpable(False)  # Or the tool could rewrite this process through /proc/self/mem.
    seed(*struct.unpack("2q", os.urandom(16)))
    if has_time:
        warm_up(call)
    request = await_request()
    if "buffered" in request.fields:
        buffer_stdout()
    if request.mode in ("session", "setup"):
        __import__("interrupts").listen()
    kind = serve(call, request)
    if kind == "ready":
        __import__("template").become_template(request)
        seed(*struct.unpack("2q", os.urandom(16)))
        request = await_request()
        kind = serve(call, request, is_loaded=True)
    while request.mode == "session" and kind != "memory_limit":
        kind = serve(call, await_request(first=False))
    request.leave(int(kind not in ("value", "text", "done")))
