"""Loads an extension module anew, when the parent's hidden one will not do.

Most cannot be initialised twice in a process. A copy of the file has state of its own.
"""

from __future__ import annotations

import ctypes
import os
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import ExtensionFileLoader

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.environ["TMPDIR"]
_retired: list[object] = []


def install(files: set[str]) -> None:
    """From now on, each of these files is loaded from a copy."""
    create_module = ExtensionFileLoader.create_module

    def create_from_copy(loader: Any, spec: Any) -> Any:
        if spec.origin not in files:
            return create_module(loader, spec)
        files.remove(spec.origin)
        copy = f"{_FOLDER}/.{spec.name}.so"
        try:
            with open(spec.origin, "rb") as source, open(copy, "wb") as target:
                target.write(source.read())
            return create_module(loader, ModuleSpec(spec.name, loader, origin=copy))
        finally:
            os.unlink(copy)

    ExtensionFileLoader.create_module = create_from_copy  # type: ignore[assignment, method-assign]
    _forget_pybind11()


def _forget_pybind11() -> None:
    """Its modules share a list of their types, in which a copy's would be duplicates."""
    current = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    address = signature(("PyInterpreterState_GetDict", ctypes.pythonapi))(current())
    state = ctypes.cast(address, ctypes.py_object).value
    _retired.extend(state.pop(key) for key in list(state) if str(key).startswith("__pybind11"))
