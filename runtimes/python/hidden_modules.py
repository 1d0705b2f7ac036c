"""The modules that a parent has loaded ahead, and what it takes to reveal each one faithfully."""

from __future__ import annotations

import os
import sys
from _frozen_importlib_external import EXTENSION_SUFFIXES
from os import F_OK, access, listdir  # The program may mock those in `os`.

import extension_copies
import heap

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

    from cellkit.parent import Request

ANY_VARIABLE = b"="  # For a module that listed the whole environment.
# Extension modules read variables where Python cannot see it. These are the ones known to.
_NATIVE_VARIABLES = (b"NPY_", b"NUMEXPR_")
_MODULE_SUFFIXES = ("", "py", "pyc", "so")
_PACKAGES = os.environ["TOOLCELL_CELL"] + "/packages"
_environ: Any = os.environ


class Record:
    """What importing one name did, apart from what its own imports did."""

    def __init__(self) -> None:
        self.needs: set[str] = set()
        self.variables: set[bytes] = set()
        self.absent_files: set[str] = set()
        self.kept_streams: set[str] = set()
        # Its changes outside itself. They are undone, and made again when it is revealed.
        self.effects: list[Callable[[], object]] = []


class _Closure:
    """Some records, merged."""

    def __init__(self, records: dict[str, Record], modules: dict[str, Any]) -> None:
        self.modules = {name: modules[name] for name in records if name in modules}
        self.variables = {each for record in records.values() for each in record.variables}
        self.absent_files = {each for record in records.values() for each in record.absent_files}
        self.kept_streams = {each for record in records.values() for each in record.kept_streams}
        self.effects = [record.effects for record in records.values() if record.effects]
        self.packages = {name.partition(".")[0] for name in records}
        self.absent_packages = (self.packages & records.keys()) - modules.keys()
        self.is_native = any(
            name.partition(".")[0] not in sys.stdlib_module_names and _extension_file(module)
            for name, module in self.modules.items()
        )


def _extension_file(module: Any) -> str | None:
    file = str(getattr(module, "__dict__", {}).get("__file__"))
    return file if file.endswith(tuple(EXTENSION_SUFFIXES)) else None


class HiddenModules:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.modules: dict[str, Any] = {}
        self.reseeds: list[Callable[[], object]] = []
        self._closures: dict[str, _Closure] = {}
        self._served: set[str] = set()
        self._copies_extensions = False
        # The call's request, if it can start again in a plain cell, and the variables that it set.
        self._repeatable: Request | None = None
        self._given: Container[str] = ()

    def seal(self, names: list[str]) -> None:
        """Ends the parent's part. `names` are the imports that children are likely to make."""
        # Revealing a module writes to its name, for the count of references. Copies lie together.
        heap.fill_gaps()
        copies = {name: name.encode().decode() for name in self.modules}
        self._closures = {name: self.closure(name) for name in names if name in self.modules}
        for closure in self._closures.values():
            closure.modules = {copies[name]: module for name, module in closure.modules.items()}
        self._environ, self._path = dict(_environ._data), list(sys.path)
        self._environ.pop(b"TOOLCELL_RULESET", None)  # The parent removes it before it forks.
        self._hooks = self._current_hooks()
        # A session can install packages, which come before the ones that are loaded here.
        can_install = "TOOLCELL_SESSIONS" in os.environ and _PACKAGES in sys.path
        self._packages = set(listdir(_PACKAGES)) if can_install else None
        for closure in [*self._closures.values()][:1] * 10:  # Python specialises what has run.
            self._might_differ(closure)

    def begin(self, request: Request) -> None:
        self._repeatable = request if "may_repeat" in request.fields else None
        self._given, self._child = request.fields["env"], os.getpid()

    def closure(self, name: str, without_visible: bool = False) -> _Closure:
        found: dict[str, Record] = {}
        pending = [name]
        while pending:
            name = pending.pop()
            is_visible = without_visible and sys.modules.get(name, self) is self.modules.get(name)
            if name not in found and name in self.records and not is_visible:
                found[name] = self.records[name]
                pending += found[name].needs
        return _Closure(dict(reversed(found.items())), self.modules)

    def reveal(self, name: str) -> int:
        """Returns how many modules that takes, or 0 if `name` must be loaded the usual way."""
        if name not in self.modules or name in self._served:  # Then the program has removed it.
            return 0
        closure = self._closures.get(name)
        if not closure or self._might_differ(closure):
            closure = self.closure(name, without_visible=True)
            if self._might_differ(closure):
                self._fall_back()
                return 0
        self._served.add(name)
        sys.modules.update(closure.modules)
        for effects in closure.effects:
            while effects:
                effects.pop(0)()
        return len(closure.modules)

    def note_variables(self, changes: dict[bytes, bytes]) -> None:
        """An effect: a library sets these as it loads."""
        for name, value in changes.items():
            if os.environb.setdefault(name, value) == value:
                self._environ[name] = value

    def _current_hooks(self) -> list[object]:
        return [__import__, os.environ, *sys.meta_path]

    def _might_differ(self, closure: _Closure) -> bool:
        visible, modules = sys.modules, closure.modules
        return (
            any(visible[name] is not modules[name] for name in modules.keys() & visible.keys())
            or not visible.keys().isdisjoint(closure.absent_packages)
            or self._current_hooks()[: len(self._hooks)] != self._hooks
            or any(getattr(sys, it) is not getattr(sys, f"__{it}__") for it in closure.kept_streams)
            or (_environ._data != self._environ and self._read_changed_variable(closure))
            or self._is_shadowed(closure)
            or any(access(path, F_OK) for path in closure.absent_files)
        )

    def _read_changed_variable(self, closure: _Closure) -> bool:
        changed = {name for name, _ in _environ._data.items() ^ self._environ.items()}
        if not closure.variables.isdisjoint({ANY_VARIABLE, *changed}):
            return True
        own = [name for name in changed if os.fsdecode(name) not in self._given]
        is_suspect = bool(self._repeatable and own) or any(
            name.startswith(_NATIVE_VARIABLES) for name in changed
        )
        return closure.is_native and is_suspect

    def _is_shadowed(self, closure: _Closure) -> bool:
        """Whether a folder that the program has added to the path holds one of these names."""
        if [folder for folder in sys.path if folder in self._path] != self._path:
            return True
        is_after = False
        has_installed = self._packages is not None and self._packages != set(listdir(_PACKAGES))
        for folder in sys.path:
            if folder in self._path and not (has_installed and folder == _PACKAGES):
                is_after = folder == self._path[-1]
                continue
            try:
                files = [file.partition(".") for file in listdir(folder or ".")]
            except FileNotFoundError:
                continue
            except (OSError, TypeError, ValueError):  # Such as a zip file.
                return True
            stems = {stem for stem, _, rest in files if rest.rpartition(".")[2] in _MODULE_SUFFIXES}
            if not stems.isdisjoint(closure.absent_packages if is_after else closure.packages):
                return True
        return False

    def _fall_back(self) -> None:
        if self._repeatable and os.getpid() == self._child:
            self._repeatable.reply("hand_over")
            self._repeatable.leave(0)
        if not self._copies_extensions:
            self._copies_extensions = True
            extension_copies.install(set(filter(None, map(_extension_file, self.modules.values()))))
