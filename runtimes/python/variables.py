"""Saves a session's variables through the server, and restores them in a fresh child.

After its version, the stream has records: the session's own state, then three for each variable
or setting (its name, its pickles and how saving it went), and an empty one.
"""

from __future__ import annotations

import contextlib
import io
import json
import socket
import sys
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

import interrupts
import output_files
import process_state
from cellkit.wire import SESSION_PORT
from notebook import Notebook
from pickling import PYTHON, Loader, Lost, Saver
from process_state import SETTINGS
from records import RecordReader, RecordWriter

_VERSION = b"toolcell python variables 1\n"
_BUFFER = 1 << 16


class SavedStateError(Exception):
    """The variables as a whole could not be saved or restored."""


def save(notebook: Notebook, given: dict[str, str]) -> dict[str, str]:
    """Returns why each name was left out. `given` is what the server sets in the environment."""
    variables = notebook.variables()
    saver = Saver(vars(notebook.module), variables, _code(notebook))
    environment, lost = process_state.environment(given)
    state = _state(notebook, variables) | {"environment": environment}
    with _connect(b"save") as connection:
        with connection.makefile("wb", _BUFFER) as stream:
            stream.write(_VERSION)
            records = RecordWriter(stream)
            records.end(json.dumps(state).encode())
            names = sorted(variables, key=lambda name: _rank(variables[name]))
            for name in [*names, *process_state.loaded_settings()]:
                records.end(json.dumps(name).encode())
                count = 0
                try:
                    value = variables[name] if name in variables else SETTINGS[name].read()
                    count = saver.dump(value, records)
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
                if name in SETTINGS:
                    SETTINGS[name].write(value)
                else:
                    scope[name] = value
            except (Exception, SystemExit) as error:
                interrupts.raise_if_swallowed()
                problem = _reason(error)
            record.skip()
            count, not_saved = json.loads(RecordReader(stream).readall())
            if reason := not_saved or problem:
                lost[name] = reason
                shared += [Lost(name)] * count
            else:
                shared += found
    process_state.set_environment(state["environment"])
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


def _code(notebook: Notebook) -> str:
    return "".join(line for lines in notebook.sources.values() for line in lines)


def _reason(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"[:200]


def _state(notebook: Notebook, variables: dict[str, Any]) -> dict[str, Any]:
    packages = tuple(f"{it.__name__}." for it in variables.values() if type(it) is ModuleType)
    return {
        "python": PYTHON,
        "steps": notebook.count,
        "sources": notebook.sources,
        "figures": output_files.count,
        "places": process_state.places(),
        # After `import a.b`, the only variable is `a`.
        "submodules": [
            it for it in list(sys.modules) if it.startswith(packages) and "._" not in it
        ],
    }


def _set_state(notebook: Notebook, state: dict[str, Any]) -> None:
    notebook.count, output_files.count = state["steps"], state["figures"]
    for file, lines in state["sources"].items():
        notebook.remember(file, lines)
    process_state.set_places(state["places"])
    # What a step set may be meant for an import. What a library set as it loaded comes afterwards,
    # since a changed variable would stop that library from being served warm.
    code = _code(notebook)
    early = {name: value for name, value in state["environment"].items() if name in code}
    process_state.set_environment(early)
    # A package goes first, as it did in the steps, since that is the name that a parent has warm.
    for name in sorted(state["submodules"]):
        with contextlib.suppress(Exception):  # The variable that needs it will say why.
            import_module(name.partition(".")[0])
            if name not in sys.modules:
                import_module(name)
