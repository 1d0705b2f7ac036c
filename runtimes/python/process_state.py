"""What steps change outside their variables and would miss: folders, environment and settings."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Callable
from importlib import import_module
from typing import Any

import figures
import output_files

# These folders are at other paths in each cell of some back ends.
_ROOTS = {name: os.environ[name] for name in ("TOOLCELL_SCRATCH", "TOOLCELL_CELL")}
_first_environment: dict[bytes, bytes] = {}
_first_path: list[str] = []
_environ: Any = os.environ


def note_start() -> None:
    _first_environment.update(_environ._data)
    _first_path.extend(sys.path)


def _portable(text: str) -> str:
    """No path or variable can hold a null, so that marks the names."""
    for name, root in _ROOTS.items():
        text = text.replace(root, f"\0{name}")
    return text


def _local(text: str) -> str:
    for name, root in _ROOTS.items():
        text = text.replace(f"\0{name}", root)
    return text


def places() -> dict[str, Any]:
    """The current directory, and what was added before and after the first import path."""
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = output_files.WORK
    front: list[str] = []
    back: list[str] = []
    side = front
    for each in sys.path:
        if each in _first_path:
            side = back
        elif isinstance(each, str):  # Imports ignore the others.
            side.append(_portable(each))
    return {"folder": _portable(folder), "front": front, "back": back}


def set_places(saved: dict[str, Any]) -> None:
    sys.path[:] = [*map(_local, saved["front"]), *_first_path, *map(_local, saved["back"])]
    with contextlib.suppress(OSError):  # It may have been in /tmp.
        os.chdir(_local(saved["folder"]))


def environment(given: dict[str, str]) -> tuple[dict[str, str | None], dict[str, str]]:
    """The changed variables, where None is a removed one, and why any were left out."""
    changes: dict[str, str | None] = {}
    lost = {}
    for name in {
        os.fsdecode(name) for name, _ in _environ._data.items() ^ _first_environment.items()
    }:
        if name in given:
            continue
        value = _environ.get(name)
        if value and any(secret and secret in value for secret in given.values()):
            lost[f"os.environ[{name!r}]"] = "it holds a secret"
        else:
            changes[name] = value and _portable(value)
    return changes, lost


def set_environment(changes: dict[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = _local(value)


class Setting:
    """Some state of a module. `get` and `put` take the module first."""

    def __init__(self, module: str, get: Callable[..., Any], put: Callable[..., object]) -> None:
        self.module, self._get, self._put = module, get, put

    def read(self) -> object:
        return self._get(sys.modules[self.module])

    def write(self, value: object) -> None:
        if value is not None:
            self._put(import_module(self.module), value)


def _pandas_options(pandas: Any) -> object:
    config = sys.modules["pandas._config.config"]
    defaults = {name: it.defval for name, it in config._registered_options.items()}
    now = {it: pandas.get_option(it) for it in defaults if it not in config._deprecated_options}
    return {name: value for name, value in now.items() if value != defaults[name]} or None


def _style(matplotlib: Any) -> object:
    now, first = matplotlib.rcParams, matplotlib.rcParamsOrig
    return {it: now[it] for it in now if it != "backend" and str(now[it]) != str(first[it])} or None


def _loggers(logging: Any) -> object:
    """A library adds its own handlers again as it loads."""
    named = [it for it in logging.root.manager.loggerDict.values() if type(it) is logging.Logger]
    found = []
    for logger in [logging.root, *named]:
        handlers = [it for it in logger.handlers if _is_own_handler(type(it))]
        if handlers or logger.level or not logger.propagate:
            found.append((logger, logger.level, logger.propagate, handlers))
    return found


def _is_own_handler(kind: type) -> bool:
    is_standard = kind.__module__ in ("logging", "logging.handlers")
    return kind.__module__ == "__main__" or (is_standard and kind.__name__ != "NullHandler")


def _set_loggers(_: object, loggers: Any) -> None:
    for logger, level, propagate, handlers in loggers:
        logger.setLevel(level)
        logger.propagate = propagate
        logger.handlers[:] = [it for it in logger.handlers if not _is_own_handler(type(it))]
        logger.handlers += handlers


def _set_filters(_: object, filters: list[Any]) -> None:
    added = [it for it in warnings.filters if it not in filters]
    warnings.resetwarnings()
    warnings.filters += filters + added  # type: ignore[operator]


# By what a note calls it. No variable can have such a name.
SETTINGS = {
    "the recursion limit": Setting(
        "sys", lambda it: it.getrecursionlimit(), lambda it, new: it.setrecursionlimit(new)
    ),
    "decimal's context": Setting(
        "decimal", lambda it: it.getcontext(), lambda it, new: it.setcontext(new)
    ),
    "numpy's print options": Setting(
        "numpy", lambda it: it.get_printoptions(), lambda it, new: it.set_printoptions(**new)
    ),
    "pandas' options": Setting(
        "pandas", _pandas_options, lambda it, new: [it.set_option(*each) for each in new.items()]
    ),
    "matplotlib's style": Setting("matplotlib", _style, lambda it, new: it.rcParams.update(new)),
    "the latest figure": Setting(
        "matplotlib.pyplot",
        lambda _: figures.last_shown,
        lambda _, new: setattr(figures, "last_shown", new),
    ),
    "plotly's template": Setting(
        "plotly.io._templates",
        lambda it: it.templates.default,
        lambda it, new: setattr(it.templates, "default", new),
    ),
    "logging's set-up": Setting("logging", _loggers, _set_loggers),
    # These go last, since an import can change them.
    "the warning filters": Setting("warnings", lambda it: list(it.filters), _set_filters),
    "random's state": Setting("random", lambda it: it.getstate(), lambda it, new: it.setstate(new)),
    "numpy's random state": Setting(
        "numpy.random", lambda it: it.get_state(), lambda it, new: it.set_state(new)
    ),
}


def loaded_settings() -> list[str]:
    return [name for name, setting in SETTINGS.items() if setting.module in sys.modules]
