"""A session's child: it runs step after step, and saves or restores their variables."""

from __future__ import annotations

import builtins
import importlib
import os
import sys
import traceback  # noqa: F401  # Or each session's first error would import it.
from types import ModuleType

import calls
import displays
import exits
import interrupts
import json_values
import previews
import process_state
import session_packages
import tracebacks
import variables
import warm_imports
from cellkit.parent import Request, await_request
from notebook import Notebook

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

try:
    from shell import ShellNotebook
except Exception:  # An image of the user's own may have no IPython, or a very old one.
    ShellNotebook = Notebook  # type: ignore[assignment, misc]

_NO_LIMIT = 1 << 62


def prepare() -> Notebook:
    """Runs in the parent, so that a session opens with its shell ready and used."""
    main = sys.modules["__main__"]
    notebook = ShellNotebook(ModuleType("__main__"))
    sys.modules["__main__"] = main
    notebook.file = "<step 0>"
    for _ in range(10):
        previews.reply(notebook.evaluate("pass\n[1, 'a']"), _NO_LIMIT)
    vars(notebook.module).pop("_", None)
    return notebook


def serve(notebook: Notebook, request: Request) -> NoReturn:
    child = os.getpid()
    _enter(notebook)
    while True:
        code = _answer(notebook, request)
        if os.getpid() != child:  # The step forked, and the next one is not for this copy.
            os._exit(code)
        request = await_request(first=False)


def _enter(notebook: Notebook) -> None:
    interrupts.install()
    sys.modules["__main__"] = notebook.module
    sys.argv = [""]
    process_state.note_start()
    # Last, so that a file of an earlier step cannot hide what the harness imports.
    sys.path += [os.getcwd(), ""]
    sys.dont_write_bytecode = True  # It would come back among the files out.
    vars(builtins).update(exit=sys.exit, quit=sys.exit)  # The usual ones close stdin.


def _answer(notebook: Notebook, request: Request) -> int:
    """Replies, and returns the code that a script would have exited with."""
    try:
        try:
            kind, body = interrupts.allowed(_perform, notebook, request)
        finally:
            if "action" not in request.fields:  # Nobody would see what it prints.
                session_packages.refresh()
            exits.flush()
            warm_imports.report()
    except SystemExit as stop:
        _, line, text = tracebacks.describe(stop, notebook.file)
        code = exits.exit_code(stop)
        reason = "" if isinstance(stop.code, int) else f": {stop.code}"
        request.fail("ExitError", f"exited with code {code}{reason}", line, text)
        return code
    except BaseException as error:
        calls.report(error, request, notebook.file)
        return 1
    request.reply(kind, body)
    return 0


def _perform(notebook: Notebook, request: Request) -> tuple[str, bytes]:
    importlib.invalidate_caches()
    if action := request.fields.get("action"):
        given = request.fields.get("env") or {}
        lost = variables.save(notebook, given) if action == "save" else variables.restore(notebook)
        return "value", json_values.encode(lost)
    try:
        value = notebook.run(request.source)
    except SystemExit as stop:
        displays.finish(None)
        if stop.code not in (None, 0):
            raise
        return "value", b"null"
    shown_as = displays.finish(value)
    return previews.reply(value, request.fields.get("result_limit", _NO_LIMIT), shown_as)
