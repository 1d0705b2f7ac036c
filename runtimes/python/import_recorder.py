"""Imports libraries in the parent, notes what each module read and changed, and hides them."""

from __future__ import annotations

import _frozen_importlib
import _warnings
import atexit
import builtins
import os
import sys
from _frozen_importlib import _calc___package__, _resolve_name  # type: ignore[attr-defined]
from functools import cache, partial
from types import ModuleType

import heap
import warm_imports
import warm_ups
from hidden_modules import ANY_VARIABLE, HiddenModules, Record

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_MAX_ADJACENT_MODULES = 2000
_SCRATCH = os.environ["TOOLCELL_SCRATCH"]
_FONT_CACHE = os.environ.get("MPLCONFIGDIR")
_environ: Any = os.environ
_filters: list[Any] = _warnings.filters


class ImportRecorder:
    def __init__(self) -> None:
        self.hidden = HiddenModules()
        self.loading: list[str] = []
        self._baseline = set(sys.modules)
        self._known = set(sys.modules)
        # The submodules that their packages do not import, as (namespace, name, module).
        self._late_attributes: dict[str, tuple[dict[str, Any], str, Any]] = {}
        self._unseeded: dict[int, Any] = {}
        self._random_state: object = None
        self._patches: list[tuple[Any, str, Any]] = []

    def load(self, names: list[str]) -> HiddenModules:
        variables, filters = dict(os.environb), list(_filters)
        self._watch()
        warm_imports.hide_frames(ImportRecorder.execute)
        for name in names:
            try:
                self.import_name(name)
            except Exception:  # The program's own import will say why.
                self.loading.clear()
            self._hide()  # The next name then finds nothing loaded, so all its imports are seen.
        for owner, attribute, original in reversed(self._patches):
            setattr(owner, attribute, original)
        closure = cache(self.hidden.closure)
        for name, late in self._late_attributes.items():
            if name in closure(name.rpartition(".")[0]).modules:  # Its package's package needs it.
                dict.setdefault(*late)
            else:
                self._record(name).effects.insert(0, partial(dict.setdefault, *late))
        for variable in os.environb.keys() - variables.keys():
            del os.environb[variable]
        _filters[:] = filters
        self.hidden.reseeds += [generator.seed for generator in self._unseeded.values()]
        self.hidden.seal(names)
        return self.hidden

    def _hide(self) -> None:
        for name in [name for name in sys.modules if name not in self._baseline]:
            self.hidden.modules[name] = sys.modules.pop(name)
        for namespace, attribute, module in self._late_attributes.values():
            if namespace.get(attribute) is module:
                del namespace[attribute]

    def import_name(self, name: str) -> None:
        __import__(name)
        for loaded in warm_ups.due():
            self.loading.append(loaded)  # What its first use imports is revealed with it.
            warm_ups.use(loaded)
            self.loading.pop()

    def execute(self, name: str, import_: Any) -> Any:
        record = self._record(name)
        variables, filters = dict(_environ._data), list(_filters)
        references = _references_to_streams()
        if self.loading:
            self._note_aliases(self.loading[-1])
        self.loading.append(name)
        try:
            module = warm_imports.find_and_load(name, import_)
        finally:
            self._note_aliases(name)
            self.loading.pop()
        record.kept_streams = {name for name, _ in _references_to_streams() - references}
        if added := {key: value for key, value in _environ._data.items() if key not in variables}:
            record.effects.append(partial(self.hidden.note_variables, added))
        if _filters != filters:
            first_old = _filters.index(filters[0]) if filters and filters[0] in _filters else 0
            for at, each in reversed(list(enumerate(_filters))):
                if each not in filters:
                    record.effects.append(partial(_add_filter, each, append=at > first_old))
        package, _, attribute = name.rpartition(".")
        if package and package not in self.loading and package in sys.modules:
            self._late_attributes[name] = vars(sys.modules[package]), attribute, module
        self._adapt(name, module)
        return module

    def _adapt(self, name: str, module: Any) -> None:
        """Libraries that remember, as they load, something that belongs to one process."""
        effects = self._record(name).effects
        if name == "random":
            self._spy(module.Random, "seed", self._note_seed)
            self._random_state = module.getstate()
        elif name == "numpy.random":
            self.hidden.reseeds.append(module.seed)
        elif name == "multiprocessing.process":
            process = module.current_process()
            effects.append(lambda: setattr(process, "authkey", os.urandom(32)))
        elif name == "multiprocessing":
            del sys.modules["__mp_main__"]
            effects.append(lambda: sys.modules.update(__mp_main__=sys.modules["__main__"]))
        elif name == "threading":
            effects.append(lambda: setattr(module.main_thread(), "_native_id", os.getpid()))
        elif name == "sympy.core.symbol" and hasattr(dummy := module.Dummy, "_prng"):
            draw = partial(dummy._prng.randint, 10**6, 9 * 10**6)
            effects.append(lambda: setattr(dummy, "_base_dummy_index", draw()))
        elif name == "rich.style" and hasattr(module, "_id_generator"):
            if self._random_state:  # Its draw is made in the child.
                sys.modules["random"].setstate(self._random_state)
            renew = partial(setattr, module, "_id_generator")
            effects.append(lambda: renew(module.count(module.getrandbits(24))))
        elif name == "logging":
            now = module.time.time_ns if isinstance(module._startTime, int) else module.time.time
            effects.append(lambda: setattr(module, "_startTime", now()))

    def _record(self, name: str) -> Record:
        if name not in self.hidden.records:
            self.hidden.records[name] = record = Record()
            record.needs.add(name.rpartition(".")[0])
        return self.hidden.records[name]

    @property
    def _current(self) -> Record:
        return self._record(self.loading[-1]) if self.loading else Record()

    def _note_aliases(self, owner: str) -> None:
        """A module may put others in `sys.modules` by hand."""
        for name in sys.modules.keys() - self._known:
            if name not in self.hidden.records:
                self._record(name).needs.add(owner)
                self._record(owner).needs.add(name)
            self._known.add(name)

    def need(self, name: str) -> None:
        self._current.needs.add(name)
        if name in self.hidden.modules and name not in sys.modules:
            sys.modules.update(modules := self.hidden.closure(name, without_visible=True).modules)
            for each in modules.keys() & self._late_attributes.keys():
                dict.setdefault(*self._late_attributes[each])

    def _watch(self) -> None:
        real_register = atexit.register

        def find_and_load(name: str, import_: Any) -> Any:
            self.need(name)
            if name in sys.modules:
                return warm_imports.find_and_load(name, import_)
            return self.execute(name, import_)

        def register(function: Any, /, *args: Any, **options: Any) -> Any:
            if not self.loading:  # A library has kept this stand-in.
                return real_register(function, *args, **options)
            # `weakref.finalize` registers only once, for all its users.
            is_shared = getattr(function, "__module__", None) == "weakref"
            record = self._record("weakref") if is_shared else self._current
            record.effects.append(partial(real_register, function, *args, **options))
            return function

        def new_module(name: str) -> Any:
            module = blanks.pop() if blanks else ModuleType("")
            module.__name__ = name
            return module

        # Revealing a module writes to its count of references, so they are made side by side.
        heap.fill_gaps()
        blanks = [ModuleType("") for _ in range(_MAX_ADJACENT_MODULES)]
        self._patch(_frozen_importlib, "_new_module", new_module)
        warm_imports.hide_frames(find_and_load)
        self._patch(_frozen_importlib, "_find_and_load", find_and_load)
        self._spy(builtins, "__import__", self._note_import)
        self._spy(type(os.environ), "__getitem__", lambda _, name: self._note_variable(name))
        self._spy(type(os.environ), "__iter__", lambda _: self._note_variable(ANY_VARIABLE))
        self._spy(os, "stat", self._note_file)
        for name in ("supports_dir_fd", "supports_fd", "supports_follow_symlinks"):
            self._patch(os, name, getattr(os, name) | {os.stat})  # `shutil` looks for it there.
        self._patch(atexit, "register", register)

    def _patch(self, owner: Any, attribute: str, replacement: object) -> None:
        self._patches.append((owner, attribute, getattr(owner, attribute)))
        setattr(owner, attribute, replacement)

    def _spy(self, owner: Any, attribute: str, note: Callable[..., object]) -> None:
        original = getattr(owner, attribute)

        def spy(*args: Any, **options: Any) -> Any:
            if self.loading:
                note(*args, **options)
            return original(*args, **options)

        warm_imports.hide_frames(spy)
        self._patch(owner, attribute, spy)

    def _note_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> None:
        """For a module that is loaded already, Python calls nothing else."""
        if level > 0:
            name = _resolve_name(name, _calc___package__(globals), level)
        self.need(name)
        for each in fromlist or ():
            if f"{name}.{each}" in self._known:
                self.need(f"{name}.{each}")

    def _note_variable(self, name: str | bytes) -> None:
        self._current.variables.add(os.fsencode(name))

    def _note_file(self, path: Any, *_: object, **__: object) -> None:
        """Such as a `matplotlibrc`, which a call may bring."""
        if isinstance(path, (str, os.PathLike)) and isinstance(path := os.fspath(path), str):
            is_the_calls = not path.startswith("/") or path.startswith(_SCRATCH)
            is_cache = "/fontlist" in path or path == _FONT_CACHE
            if is_the_calls and not is_cache and not os.access(path, os.F_OK):
                self._current.absent_files.add(path)

    def _note_seed(self, generator: Any, a: object = None, version: int = 2) -> None:
        self._unseeded.pop(id(generator), None)
        if a is None:
            self._unseeded[id(generator)] = generator


def _references_to_streams() -> set[tuple[str, int]]:
    return {(name, sys.getrefcount(getattr(sys, name))) for name in ("stdin", "stdout", "stderr")}


def _add_filter(entry: Any, append: bool) -> None:
    import warnings

    action, text, kind, module, line = entry
    text, module = (getattr(each, "pattern", each or "") for each in (text, module))
    warnings.filterwarnings(action, text, kind, module, line, append)
