"""Pickles a session's variables one at a time, and keeps the objects that they share shared.

A variable is two pickles: its value, and a list of the objects in it. A later variable refers to
those by their place. So a failure loses only the variables that hold a part of the one that failed.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import marshal
import pickle
import re
import sys
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import reducers
import warm_imports

try:
    from cloudpickle import Pickler
except ImportError:  # An image of the user's own may lack it. Then only data is kept.
    Pickler = pickle.Pickler

PYTHON = sys.implementation.cache_tag
_GLOBALS = "globals"
_FROM_IMPORT = re.compile(r"\bfrom +([\w.]+) +import +(\([^)]*|[\w, ]+)")
# pickle cannot import these, since the harness keeps its modules out of `sys.modules`.
_REBUILDER_NAMES = {id(it): name for name, it in reducers.REBUILDERS.items()}
_VALUES = {str, int, float, bool, type(None), bytes, tuple, pickle.PickleBuffer}
_CACHED: Any = type(functools.cache(len))
_BY_NAME = (type, FunctionType, ModuleType)
_DEFINITIONS = (type, FunctionType, _CACHED, BuiltinFunctionType, ModuleType)


class Saver:
    def __init__(self, scope: dict[str, Any], variables: dict[str, Any], code: str) -> None:
        self.scope = scope
        # Long texts too, or two names for one would come back as two copies.
        self.named = {id(it) for it in variables.values() if not _is_small_value(it)}
        self.places: dict[int, int | tuple[str, str]] = _library_objects(code)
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
        if id(item) in _REBUILDER_NAMES:
            return _REBUILDER_NAMES[id(item)]
        place = self._places.get(id(item))
        if place is None and _is_worth_sharing(item, id(item) in self._named):
            self.found[id(item)] = item
        return place

    def reducer_override(self, item: Any) -> Any:
        reduced = reducers.reduce(item)
        if reduced is not NotImplemented or Pickler is pickle.Pickler:
            return reduced
        if type(item) is CodeType:  # cloudpickle would drop the name of its step.
            return marshal.loads, (marshal.dumps(item),)
        if type(item) is CellType:
            with contextlib.suppress(ValueError):  # It is empty.
                return CellType, (), (item.cell_contents,), None, None, reducers.fill_cell
            return CellType, ()
        if type(item) is _CACHED and item.__module__ == "__main__":  # It pickles only its name.
            return functools.lru_cache(**item.cache_parameters()), (item.__wrapped__,)
        # A package may hand out a class of a warm module that is still hidden. cloudpickle would
        # copy that class, since it looks only in `sys.modules`.
        hidden = warm_imports.hidden
        if hidden and isinstance(item, (type, FunctionType)) and item.__module__ in hidden.modules:
            __import__(item.__module__)
        reduced = super().reducer_override(item)
        if reduced is NotImplemented or len(reduced) < 6:  # It is not copied, but found by name.
            return reduced
        if type(item) is FunctionType:
            return self._mend_function(item, *reduced)
        return _mend_class(item, *reduced)

    def _mend_function(self, item: Any, make: Any, args: Any, state: Any, *rest: Any) -> Any:
        """cloudpickle would give each function its own copy of the variables that it uses."""
        _, slots = state
        if item.__globals__ is self._scope:
            slots["__globals__"] = {}
        slots["__closure__"] = None
        return make, (*args[:-1], item.__closure__), state, *rest


def _mend_class(item: Any, make: Any, args: Any, state: Any, *rest: Any) -> Any:
    """cloudpickle would drop the attributes of an enum's members, and a class's slots."""
    if issubclass(item, enum.Enum):
        members = {name: (it, vars(it)) for name, it in item.__members__.items()}
        return make, args, (rest[-1], state, members), None, None, reducers.fill_enum
    if vars(item).get("__slots__"):
        args[3]["__slots__"] = item.__slots__
    return make, args, state, *rest


def _library_objects(code: str) -> dict[int, Any]:
    """The module and name of what `code` imports from libraries. A copy would do nothing."""
    found = {}
    imports = [("os", "environ"), ("matplotlib", "rcParams"), *_FROM_IMPORT.findall(code)]
    for module, names in imports:
        if warm_imports.is_installed(loaded := sys.modules.get(module)):
            for name in re.findall(r"\w+", names):
                item = vars(loaded).get(name)
                if type(item) not in _VALUES and not issubclass(type(item), _BY_NAME):
                    found[id(item)] = module, name
    return found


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
    if str(kind.__module__).startswith(("numpy", "pandas")):  # The others are parts of these.
        return kind.__name__ in ("DataFrame", "Series", "ndarray")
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
        if isinstance(place, str):
            return self._scope if place == _GLOBALS else reducers.REBUILDERS[place]
        if isinstance(place, tuple):
            module, name = place
            return getattr(__import__(module, fromlist=[name]), name)
        item = self._shared[place]
        if type(item) is Lost:
            raise pickle.UnpicklingError(f"it shares an object with `{item}`, which was lost")
        return item


class Lost(str):
    """Stands for an object of the variable with this name."""
