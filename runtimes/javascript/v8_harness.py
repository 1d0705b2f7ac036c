"""The fast engine's harness: start V8, fork, then run the tool in a new isolate."""

import json
import os
import sys
import time

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

from cellkit.kernel import set_dumpable, write_all
from cellkit.parent import Request, await_request, fork_children
from launch import FOLDER, V8_FLAGS, WARM_UP

request: Request | None = None


def read(path: str | bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def reply(kind: bytes, body: bytes = b"") -> None:
    if request:  # It is None in the warm-up.
        request.reply(kind.decode(), body)
        request.leave(0 if kind in (b"value", b"text", b"hand_over") else 1)


def serve() -> None:
    global request
    libv8.initialize([*V8_FLAGS, "--js-upsert", "--js-intl-locale-variants"])  # As in Deno.
    folders = (f"{FOLDER}/common", f"{FOLDER}/on_v8")
    parts = {name.encode(): read(f"{at}/{name}") for at in folders for name in os.listdir(at)}
    has_proc = "TOOLCELL_RULESET" not in os.environ
    fork_children()
    set_dumpable(not has_proc)
    started = time.monotonic()
    operations: Operations = {b"read": read, b"reply": reply}
    operations[b"write"] = lambda descriptor, text: write_all(2 if descriptor == 2 else 1, text)
    operations[b"now"] = lambda: (time.monotonic() - started) * 1000
    operations[b"sleep"] = lambda milliseconds: time.sleep(max(0, milliseconds) / 1000)
    isolate = Isolate(operations, parts)
    # A warm-up takes the compiling and the page faults that the call would wait for.
    isolate.run(json.dumps(WARM_UP).encode(), str(WARM_UP["input"]).encode())
    request = await_request()
    signs = (b"console", b"process", b"require", b"import", b"export", b"setT")
    if request.mode_for(*signs) != "session" and isolate.run(request.header, request.input):
        request.leave(0)  # A script has run to its end.


try:
    import libv8
    from isolate import Isolate, Operations
except OSError as error:
    if "diagnose" in sys.argv:
        print(f"every call runs on Deno, since the faster engine cannot start: {error}")
    else:
        fork_children()
        request = await_request()
else:
    if "diagnose" not in sys.argv:
        serve()
# V8 is absent, the caller wants a last expression, or the tool broke a built-in that we need.
reply(b"hand_over")
