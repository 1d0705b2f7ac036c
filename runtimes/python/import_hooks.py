"""Adjusts a library when it is imported, so that only a tool that uses it pays."""

from __future__ import annotations

import os
import sys

import displays
import figures
import fonts

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


def _fork_by_default(context: Any) -> None:
    """Python 3.14's fork server needs a socket, and cannot find a session's functions.

    `set_start_method` can be called only once, so that is left to the tool.
    """
    context._default_context._default_context = context.ForkContext()


_AFTER_IMPORT = {
    "matplotlib.font_manager": fonts.add_fallbacks,
    "matplotlib.pyplot": figures.patch,
    "plotly.io._renderers": displays.patch_plotly,
    "PIL.Image": displays.patch_pillow,
    "IPython.core.display_functions": displays.patch_ipython,
}
if sys.version_info >= (3, 14):
    _AFTER_IMPORT["multiprocessing.context"] = _fork_by_default


class PatchOnImport:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _AFTER_IMPORT:
            return None
        from importlib.machinery import PathFinder

        if name == "matplotlib.font_manager":
            fonts.copy_cache()
        spec = PathFinder.find_spec(name, path)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_patch(module: Any) -> None:
                execute(module)
                _AFTER_IMPORT[name](module)

            loader.exec_module = execute_and_patch
        return spec


def install() -> None:
    """Also forgets the harness's modules, since a tool's own may have the same names."""
    for file in os.listdir(os.path.dirname(__file__)):
        sys.modules.pop(file.removesuffix(".py"), None)
    sys.meta_path.insert(0, PatchOnImport)
