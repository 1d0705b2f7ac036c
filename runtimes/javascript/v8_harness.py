"""The fast engine's harness: make an isolate, fork, and run the tool in the child's copy.

With the argument `typescript`, it also takes sources that have not been compiled.
"""

import json
import os
import sys
import time

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

from cellkit.kernel import set_dumpable, write_all
from cellkit.parent import Request, await_request, fork_children
from launch import FOLDER, V8_FLAGS, WARM_UP

IS_TYPESCRIPT = "typescript" in sys.argv
if IS_TYPESCRIPT:
    from eraser import erase

request: Request | None = None


def read(path: str | bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def reply(kind: bytes, body: bytes = b"") -> None:
    if request:  # It is None in the warm-up.
        request.reply(kind.decode(), body)
        request.leave(0 if kind in (b"value", b"text", b"hand_over", b"needs_compile") else 1)


def erased(path: str) -> bytes:
    """The JavaScript for a TypeScript file. If Deno must make it, the call ends here."""
    # Deno reads other kinds of file by other rules.
    code = erase(read(path)) if path.endswith(".ts") and ".d." not in path else None
    if code is None:
        reply(b"needs_compile")
    return code or b""


def write(descriptor: float, text: bytes) -> None:
    if request:
        write_all(2 if descriptor == 2 else 1, text)


def warm_up(isolate: "Isolate", name: str) -> None:
    fields = WARM_UP | {"source": f"{FOLDER}/{name}"}
    isolate.run(json.dumps(fields).encode(), str(WARM_UP["input"]).encode())
    if IS_TYPESCRIPT:
        erased(f"{FOLDER}/warmup.ts")


def serve() -> None:
    global request
    libv8.initialize([*V8_FLAGS, "--js-upsert", "--js-intl-locale-variants"])  # As in Deno.
    folders = (f"{FOLDER}/common", f"{FOLDER}/on_v8")
    parts = {name.encode(): read(f"{at}/{name}") for at in folders for name in os.listdir(at)}
    has_proc = "TOOLCELL_RULESET" not in os.environ
    started = time.monotonic()
    operations: Operations = {b"read": read, b"reply": reply, b"write": write}
    operations[b"now"] = lambda: (time.monotonic() - started) * 1000
    operations[b"sleep"] = lambda milliseconds: time.sleep(max(0, milliseconds) / 1000)
    isolate = Isolate(operations, parts)
    # V8 and Python both improve code that has run often, which no child need then do.
    for name in ("warmup_parent.js", "warmup.js") * 10:
        warm_up(isolate, name)
    fork_children()
    set_dumpable(not has_proc)
    isolate.reseed()
    started = time.monotonic()
    warm_up(isolate, "warmup.js")  # This takes the page faults that the call would wait for.
    request = await_request()
    signs = (b"console", b"process", b"require", b"import", b"export", b"setT")
    if request.mode_for(*signs) == "session":
        return
    code = [erased(request.source)] if IS_TYPESCRIPT and not request.compiled else []
    if isolate.run(request.header, request.input, *code):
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
