"""Pickles a session's variables one at a time, and keeps the objects that they share shared.

A variable is two pickles: its value, and a list of the objects in it. A later variable refers to
those by their place. So a failure loses only the variables that hold a part of the one that failed.
"""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import sys
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

try:
    from cloudpickle import Pickler
except ImportError:  # An image of the user's own may lack it. Then only data is kept.
    Pickler = pickle.Pickler

PYTHON = sys.implementation.cache_tag
_GLOBALS = "globals"
_VALUES = {str, int, float, bool, type(None), bytes, tuple, pickle.PickleBuffer}
_CACHED: Any = type(functools.cache(len))
_DEFINITIONS = (type, FunctionType, _CACHED, BuiltinFunctionType, ModuleType)


class Saver:
    def __init__(self, scope: dict[str, Any], variables: dict[str, Any]) -> None:
        self.scope = scope
        # Long texts too, or two names for one would come back as two copies.
        self.named = {id(it) for it in variables.values() if not _is_small_value(it)}
        self.places: dict[int, int] = {}
        self._kept: list[object] = []  # While they live, no other object gets their ids.

    def dump(self, value: object, file: Any) -> int:
        """Returns how many objects later variables can refer to."""
        pickler = _Pickler(file, self)
        pickler.dump(value)
        found = list(pickler.found.values())
        pickler.dump(found)
        self.places.update((id(it), place) for place, it in enumerate(found, len(self._kept)))
        self._kept += found
        return len(found)


class _Pickler(Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, saver: Saver) -> None:
        super().__init__(file, protocol=5)
        self._scope, self._named, self._places = saver.scope, saver.named, saver.places
        self.found: dict[int, object] = {}
        self.globals_ref = {id(saver.scope): saver.scope}  # cloudpickle would make a copy.

    def persistent_id(self, item: object) -> object:
        if type(item) in _VALUES and id(item) not in self._named:
            return None
        if item is self._scope:
            return _GLOBALS
        place = self._places.get(id(item))
        if place is None and _is_worth_sharing(item, id(item) in self._named):
            self.found[id(item)] = item
        return place

    def reducer_override(self, item: Any) -> Any:
        # cloudpickle would turn an open file into a copy of its text.
        if type(item) is io.TextIOWrapper and item not in (sys.stdout, sys.stderr):
            raise TypeError("a file object cannot be saved")
        if Pickler is pickle.Pickler:
            return NotImplemented
        if type(item) is CodeType:  # cloudpickle would drop the name of its step.
            return marshal.loads, (marshal.dumps(item),)
        if type(item) is _CACHED and item.__module__ == "__main__":  # It pickles only its name.
            return functools.lru_cache(**item.cache_parameters()), (item.__wrapped__,)
        reduced = super().reducer_override(item)
        is_the_sessions = type(item) is FunctionType and item.__globals__ is self._scope
        if is_the_sessions and reduced is not NotImplemented:
            _, slots = reduced[2]
            slots["__globals__"] = {}  # Those that it uses are variables in their own right.
        return reduced


def _is_small_value(item: Any) -> bool:
    if type(item) in (str, bytes):
        return len(item) < 100
    return type(item) in _VALUES and not (type(item) is tuple and item)


def _is_worth_sharing(item: object, is_named: bool) -> bool:
    """Whether a program could tell it from a copy."""
    kind = type(item)
    if issubclass(kind, _DEFINITIONS):  # The others are found by their names.
        return getattr(item, "__module__", None) == "__main__"
    if is_named:
        return True
    # Tables share their arrays only until one is written to, and a pickle does not record that.
    if str(kind.__module__).startswith(("numpy", "pandas")):
        return kind.__name__ in ("DataFrame", "Series")
    return kind.__hash__ in (None, object.__hash__) or bool(kind.__dictoffset__)


class Loader(pickle.Unpickler):
    """`shared` has the objects of the earlier variables. A lost variable's are `Lost`."""

    def __init__(self, file: Any, scope: dict[str, Any], shared: list[object], python: str) -> None:
        super().__init__(file)
        self._scope, self._shared, self._python = scope, shared, python

    def find_class(self, module: str, name: str) -> Any:
        if module == "marshal" and self._python != PYTHON:  # Its bytecode could crash this one.
            raise pickle.UnpicklingError(f"its code was compiled by {self._python}, not {PYTHON}")
        return super().find_class(module, name)

    def persistent_load(self, place: Any) -> object:
        item = self._scope if place == _GLOBALS else self._shared[place]
        if type(item) is Lost:
            raise pickle.UnpicklingError(f"it shares an object with `{item}`, which was lost")
        return item


class Lost(str):
    """Stands for an object of the variable with this name."""
