"""The JavaScript harness: start V8, fork, then load the tool in a new isolate and call it."""

from __future__ import annotations

import json
import os
import sys

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

import host
import libv8
from cellkit.kernel import set_dumpable
from cellkit.parent import Request, await_request, fork_children, preloads
from engine import PRELOAD, SERVE, Engine

V8_FLAGS = [
    # No helper threads, which a fork would lose.
    "--single-threaded",
    # The isolate is older than the request, so it cannot be sized to the memory limit. The cell
    # enforces that; these make V8 collect its garbage early enough to stay under a small one.
    "--max-old-space-size=4096",
    "--initial-old-space-size=24",
    "--heap-growing-percent=50",
    "--max-semi-space-size=8",
]

REHEARSAL = {
    "mode": "tool",
    "source": os.path.dirname(__file__) + "/rehearsal.js",
    "compiled": None,
    "entries": [["main", "value"], ["rehearsal", "text"]],
    "by_name": "inferred",
    "mentions_json": False,
    "input_size": 0,
    "memory": 0,
}

REHEARSAL_INPUT = b'{"rows": [1, "b"], "calls": %d}' % ("TOOLCELL_CALLS_TOOLS" in os.environ)

# The dependencies that `trial.py` found safe to load before a call.
PACKAGES = (host.read_if_present(f"{host.PACKAGES}/preload") or b"").split()


def preload() -> None:
    if names := preloads():
        sys.exit(f"cannot preload {names[0]!r}: list npm packages in `dependencies` instead.")
    if "http_proxy" in os.environ:
        import network  # noqa: F401
    libv8.initialize(V8_FLAGS)


class Child:
    """An isolate with the prelude and the tool's packages loaded, for one call or one session."""

    def __init__(self) -> None:
        self._request: Request | None = None
        operations = dict(host.OPERATIONS)
        operations.update({b"reply": self._reply, b"fail": self._fail})
        self._engine = Engine(operations, out_of_memory=self._out_of_memory)
        self._engine.start(host.PARTS[b"main.js"], b"toolcell:main.js")
        # A rehearsal takes the compiling and the page faults that the call would wait for.
        self._call(Request(json.dumps(REHEARSAL).encode(), lambda _: REHEARSAL_INPUT))
        for name in PACKAGES:
            self._engine.call(PRELOAD, name)

    def serve(self, request: Request) -> None:
        """Returns only after a session's step."""
        self._request = request
        self._call(request)
        # The prelude has replied by now, unless the tool broke a built-in that it needs.
        if self._request:
            self._fail(b"Error", b"the tool failed, and its error could not be described", 0, b"")

    def _call(self, request: Request) -> None:
        paths = request.source, request.compiled or ""
        rules = [request.fields["by_name"], request.fields["mentions_json"]]
        mode = request.mode_for(b"console", b"process", b"require", b"import", b"export", b"setT")
        self._engine.call(SERVE, mode, *paths, request.entries, rules, request.input)

    def _reply(self, kind: bytes, body: bytes = b"") -> None:
        if self._request:
            self._request.reply(kind.decode(), body)
            if kind == b"memory_limit":
                os._exit(1)
            self._end(0 if kind in (b"value", b"text") else 1)

    def _fail(
        self, type_: bytes, message: bytes, line: float, traceback: bytes, kind: bytes = b"error"
    ) -> None:
        if self._request:
            error = type_.decode(), message.decode(), int(line) or None, traceback.decode()
            self._request.fail(*error, kind.decode())
        self._end(1)

    def _end(self, code: int) -> None:
        if not self._request:
            os._exit(code)
        if self._request.mode != "session":
            self._request.leave(code)
        self._request = None

    def _out_of_memory(self) -> None:
        self._reply(b"memory_limit")


if __name__ == "__main__":
    preload()
    has_proc = "TOOLCELL_RULESET" not in os.environ
    fork_children()
    if has_proc:
        set_dumpable(False)  # Or the tool could rewrite this process through /proc/self/mem.
    child = Child()
    child.serve(await_request())
    while True:
        child.serve(await_request(first=False))
