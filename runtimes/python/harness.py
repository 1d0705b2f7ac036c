"""The Python harness: preload, warm up and fork. Python compiles a script at every start, so the
rest is in modules."""

from __future__ import annotations

import atexit
import os
import sys
from _frozen_importlib_external import SourceFileLoader, spec_from_file_location

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

import calls
import exits
import import_hooks
import json_values
import tool_calls
import typed_input
from cellkit.parent import await_request, fork_children, preloads
from parameters import Parameters

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

# Python rewrites a function's code in its first runs. In a child, that would copy its pages.
PASSES_TO_SPECIALISE = 10

DEPENDENCIES = os.environ["TOOLCELL_CELL"] + "/packages/.preload"


def preload() -> None:
    # A tool's own modules may have the same names as the harness's.
    del sys.path[:2]
    for file in os.listdir(os.path.dirname(__file__)):
        sys.modules.pop(file.removesuffix(".py"), None)
    for folder in filter(os.path.isdir, sys.path):
        try:  # noqa: SIM105
            calls.installed_modules.update(file.partition(".")[0] for file in os.listdir(folder))
        except PermissionError:  # An editable install's folder, which a confined cell cannot read.
            pass
    sys.meta_path.insert(0, import_hooks.PatchOnImport)
    tool_calls.install()
    for name in preloads():
        try:
            __import__(name)
        except ImportError as error:
            sys.exit(f"cannot preload {name!r}: {error}. List it in `dependencies`.")
    if os.path.exists(DEPENDENCIES):
        with open(DEPENDENCIES) as names:
            for name in names.read().split():
                try:  # noqa: SIM105
                    __import__(name)
                except BaseException:  # The tool's own import will say why.
                    pass
    if hasattr(sys.modules.get("pydantic"), "TypeAdapter"):
        typed_input.warm_up()
    if "pandas" in sys.modules:
        for _ in range(PASSES_TO_SPECIALISE):
            warm_up_pandas(sys.modules["pandas"])


def warm_up_pandas(pandas: Any) -> None:
    """Use pandas once, since its first use imports and caches what each call would redo."""
    try:
        frame = pandas.DataFrame({"k": ["a", "b"], "n": [1, 2], "x": [0.5, 1.5]})
        numbers = pandas.DataFrame(frame.to_dict("records")).select_dtypes("number")
        grouped = frame[frame["n"] > 0].groupby("k").sum().sort_values("x")
        json_values.encode([numbers.mean(), numbers.median(), numbers.std(), grouped])
    except Exception:  # A tool's packages may have any version of it.
        pass


def prepare_child() -> None:
    # The `random` module reseeds itself after a fork; numpy does not.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    warm_up()


def warm_up() -> None:
    """In the parent, this fills Python's lazy caches. In a child, it takes page faults early."""
    scope: dict[str, Any] = {}
    exec(compile(b"def main(x):\n    return {'x': [x, 1.5]}\n", "", "exec"), scope)
    typed_input.parameter_type(scope["main"])
    Parameters(scope["main"]).whole_input({"by_name": "inferred"}, as_text=False)
    json_values.encode(scope["main"](json_values.decode(b'{"a": [1, "b"]}')))
    spec_from_file_location("tool", "/tool.py", loader=SourceFileLoader("tool", "/tool.py"))
    open(os.devnull, "rb", buffering=0).close()
    exits.has_open_files()


if __name__ == "__main__":
    harness = sys.modules["__main__"]  # Kept alive: the tool takes its place.
    preload()
    warm_up()
    atexit._clear()
    fork_children()
    prepare_child()
    request = await_request()
    request.leave(calls.serve(request))
