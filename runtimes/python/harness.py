"""The Python harness: preload, warm up and fork. Python compiles a script at every start, so the
rest is in modules."""

from __future__ import annotations

import atexit
import os
import resource  # noqa: F401  # Or the parent's first `wait4` would import it.
import sys
from collections.abc import Callable

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

import calls
import displays
import exits
import heap
import import_hooks
import json_values
import session_packages
import setup_once
import tool_calls
import warm_imports
import warm_ups
from cellkit.parent import Request, await_request, fork_children, preloads
from notebook import Notebook

if SERVES_SESSIONS := bool(os.environ.get("TOOLCELL_SESSIONS")):
    import steps

DEPENDENCIES = os.environ["TOOLCELL_CELL"] + "/packages/.preload"

WARMUP_INPUT = b'{"items":[1,"b"]}'


def warmup_header(entry: str) -> bytes:
    source = os.path.dirname(__file__) + "/warmup_tool.py"
    fields = {"mode": "tool", "source": source, "compiled": None, "entries": [[entry, "value"]]}
    return json_values.encode(fields | {"by_name": "inferred", "input_size": 0, "memory": 0})


WHOLE_INPUT, BY_NAME = warmup_header("whole"), warmup_header("by_name")


def preload() -> Notebook | None:
    """Returns a session's notebook, if this is a parent of sessions."""
    imports = os.environ.pop("TOOLCELL_IMPORTS", None)
    if imports:
        from import_recorder import ImportRecorder
    del sys.path[:2]
    import_hooks.install()
    session_packages.install()
    for folder in filter(os.path.isdir, sys.path):
        try:  # noqa: SIM105
            calls.installed_modules.update(file.partition(".")[0] for file in os.listdir(folder))
        except PermissionError:  # An editable install's folder, which a confined cell cannot read.
            pass
    tool_calls.install()
    displays.install()
    notebook = steps.prepare() if SERVES_SESSIONS else None
    for name in preloads():
        try:
            __import__(name)
        except ImportError as error:
            sys.exit(f"cannot preload {name!r}: {error}. List it in `dependencies`.")
    if os.path.exists(DEPENDENCIES):
        with open(DEPENDENCIES) as listing:
            for name in listing.read().split():
                try:  # noqa: SIM105
                    __import__(name)
                except BaseException:  # The tool's own import will say why.
                    pass
    for name in warm_ups.due():
        warm_ups.use(name)
    if imports is not None:
        names = imports.split(",")
        warm_imports.install(names, ImportRecorder().load(names) if imports else None)
    return notebook


def reseeds() -> list[Callable[[], object]]:
    """The `random` module reseeds itself after a fork; numpy does not."""
    numpy_random, hidden = sys.modules.get("numpy.random"), warm_imports.hidden
    return [*([numpy_random.seed] if numpy_random else ()), *(hidden.reseeds if hidden else ())]


def warm_up(header: bytes) -> None:
    """In the parent, this fills Python's caches. In a child, it takes page faults early."""
    main, argv = sys.modules["__main__"], sys.argv
    calls.call(Request(header, lambda _: WARMUP_INPUT))
    exits.has_open_files()
    sys.modules.popitem()
    sys.path.pop()
    sys.modules["__main__"], sys.argv = main, argv
    sys.set_int_max_str_digits(calls.MAX_INT_DIGITS)


if __name__ == "__main__":
    harness = sys.modules["__main__"]  # Kept alive: the tool takes its place.
    notebook = preload()
    for _ in range(0 if notebook else warm_ups.PASSES_TO_SPECIALISE):
        warm_up(BY_NAME)
        warm_up(WHOLE_INPUT)
    atexit._clear()
    after_fork, hidden = reseeds(), warm_imports.hidden
    heap.fill_gaps()
    has_time = fork_children()
    for reseed in after_fork:
        reseed()
    if has_time and not notebook:
        warm_up(WHOLE_INPUT)
    request = await_request()
    if hidden:
        hidden.begin(request)
    if notebook:
        steps.serve(notebook, request)
    if request.mode == "setup":
        setup_once.serve(request)
    request.leave(calls.serve(request))
