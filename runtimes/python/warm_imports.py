"""The child's side of warm imports: serve those that the parent holds, and report the rest.

The parent's modules are kept out of `sys.modules`. An import reveals exactly the ones that it would
have loaded, unless the program has changed something that they looked at while they loaded.
"""

from __future__ import annotations

import _frozen_importlib
import os
import sys

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

    from hidden_modules import HiddenModules

_REPORT = os.environ["TOOLCELL_SCRATCH"] + "/imports"
_bootstrap: Any = _frozen_importlib
# Every import of a module that is not in `sys.modules` comes through this function.
find_and_load = _bootstrap._find_and_load

hidden: HiddenModules | None = None
_named: frozenset[str] = frozenset()
_folders: tuple[str, ...] = ()
# The installed modules that the program asked for, and how many modules each loaded.
_asked: list[tuple[str, int]] = []
_has_news = False


def hide_frames(function: Any) -> None:
    """Tracebacks and warnings skip the frames of importlib's file."""
    function.__code__ = function.__code__.replace(co_filename=find_and_load.__code__.co_filename)


def note_folders() -> None:
    global _folders
    _folders = ("built-in", "frozen", *(f"{folder}/" for folder in sys.path))


def install(names: list[str], modules: HiddenModules | None) -> None:
    global hidden, _named
    hidden, _named = modules, frozenset(names)
    note_folders()
    hide_frames(_import)
    _bootstrap._find_and_load = _import


def _import(name: str, import_: Any) -> Any:
    global _has_news
    if name in sys.modules:
        return find_and_load(name, import_)
    if hidden and (count := hidden.reveal(name)):
        _asked.append((name, count))
        return sys.modules[name]
    asked, loaded = len(_asked), len(sys.modules)
    module = find_and_load(name, import_)
    if is_installed(module):
        _asked[asked:] = [(name, len(sys.modules) - loaded)]
        _has_news |= name not in _named
    return module


def is_installed(module: Any) -> bool:
    try:
        spec = object.__getattribute__(module, "__spec__")  # A lazy module must stay so.
        return bool((spec.origin or spec.submodule_search_locations[0]).startswith(_folders))
    except Exception:  # Anything can stand in `sys.modules`.
        return False


def report() -> None:
    global _has_news
    if _has_news:
        _has_news, standard = False, sys.stdlib_module_names
        lines = (
            f"{it} {0 if it.partition('.')[0] in standard else max(0, n)}\n" for it, n in _asked
        )
        try:
            file = os.open(_REPORT, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
            os.write(file, "".join(lines).encode(errors="replace"))
            os.close(file)
        except Exception:  # The program may have used up its space, or mocked `os`.
            pass
