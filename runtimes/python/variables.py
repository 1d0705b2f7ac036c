"""Saves a session's variables through the server, and restores them in a fresh child.

After its version, the stream has records: the session's own state, then three for each variable
(its name, its pickles and how saving it went), and an empty one.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import socket
import sys
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import interrupts
import output_files
from cellkit.wire import SESSION_PORT
from notebook import Notebook
from pickling import PYTHON, Loader, Lost, Saver
from records import RecordReader, RecordWriter

_VERSION = b"toolcell python variables 1\n"
_BUFFER = 1 << 16
# These folders are at other paths in each cell of some back ends.
_SCRATCH = os.environ["TOOLCELL_SCRATCH"]


class SavedStateError(Exception):
    """The variables as a whole could not be saved or restored."""


def save(notebook: Notebook) -> dict[str, str]:
    """Returns why each name that was left out could not be saved."""
    variables, lost = notebook.variables(), {}
    saver = Saver(vars(notebook.module), variables)
    with _connect(b"save") as connection:
        with connection.makefile("wb", _BUFFER) as stream:
            stream.write(_VERSION)
            records = RecordWriter(stream)
            records.end(json.dumps(_state(notebook, variables)).encode())
            for name in sorted(variables, key=lambda name: _rank(variables[name])):
                records.end(json.dumps(name).encode())
                count = 0
                try:
                    count = saver.dump(variables[name], records)
                except (Exception, SystemExit) as error:
                    interrupts.raise_if_swallowed()
                    lost[name] = _reason(error)
                records.end()
                records.end(json.dumps([count, lost.get(name)]).encode())
            records.end()
        connection.shutdown(socket.SHUT_WR)
        with connection.makefile("rb") as answer:
            if not answer.readline().startswith(b"value "):
                reason = answer.read().decode(errors="replace")
                raise SavedStateError(reason or "the server did not take the variables")
    return lost


def restore(notebook: Notebook) -> dict[str, str]:
    """Returns why each name that is missing could not be saved or restored."""
    scope, lost = vars(notebook.module), {}
    shared: list[object] = []
    with _connect(b"restore") as connection, connection.makefile("rb", _BUFFER) as stream:
        if stream.readline(len(_VERSION)) != _VERSION:
            raise SavedStateError("the saved variables are in a format that this server lacks")
        _set_state(notebook, state := json.loads(RecordReader(stream).readall()))
        while heading := RecordReader(stream).readall():
            name, record, problem = json.loads(heading), RecordReader(stream), None
            loader = Loader(io.BufferedReader(record, _BUFFER), scope, shared, state["python"])
            try:
                value, found = loader.load(), loader.load()
            except (Exception, SystemExit) as error:
                interrupts.raise_if_swallowed()
                problem = _reason(error)
            record.skip()
            count, not_saved = json.loads(RecordReader(stream).readall())
            if reason := not_saved or problem:
                lost[name] = reason
                shared += [Lost(name)] * count
            else:
                scope[name] = value
                shared += found
    return lost


def _connect(verb: bytes) -> socket.socket:
    connection = socket.socket()
    connection.settimeout(None)  # A step may have set a default.
    connection.connect(("127.0.0.1", SESSION_PORT))
    connection.sendall(verb + b" 0\n")
    return connection


def _rank(value: object) -> int:
    """Definitions go first, so that none is lost as a part of a variable that uses it."""
    kinds = (ModuleType, type, FunctionType, object)
    return next(rank for rank, kind in enumerate(kinds) if issubclass(type(value), kind))


def _reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def _state(notebook: Notebook, variables: dict[str, Any]) -> dict[str, Any]:
    packages = tuple(f"{it.__name__}." for it in variables.values() if type(it) is ModuleType)
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = output_files.WORK
    own_path = [str(it) for it in sys.path if not os.path.isabs(it) or str(it).startswith(_SCRATCH)]
    return {
        "python": PYTHON,
        "steps": notebook.count,
        "sources": notebook.sources,
        "figures": output_files.count,
        "scratch": _SCRATCH,
        "folder": folder,
        "path": own_path,
        # After `import a.b`, the only variable is `a`.
        "submodules": [
            it for it in list(sys.modules) if it.startswith(packages) and "._" not in it
        ],
    }


def _set_state(notebook: Notebook, state: dict[str, Any]) -> None:
    def moved(path: str) -> str:
        rest = path.removeprefix(state["scratch"])
        return path if rest == path else _SCRATCH + rest

    notebook.count, output_files.count = state["steps"], state["figures"]
    for file, lines in state["sources"].items():
        notebook.remember(file, lines)
    sys.path += [it for it in map(moved, state["path"]) if it not in sys.path]
    with contextlib.suppress(OSError):  # An empty folder may not have been kept.
        os.chdir(moved(state["folder"]))
    # A package goes first, as it did in the steps, since that is the name that a parent has warm.
    for name in sorted(state["submodules"]):
        with contextlib.suppress(Exception):  # The variable that needs it will say why.
            import_module(name.partition(".")[0])
            if name not in sys.modules:
                import_module(name)
