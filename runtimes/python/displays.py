"""Rich output: pictures, charts and HTML become files, and everything else is printed.

IPython's formatters say what an object looks like. A tool or a script loads them only if it must.
"""

from __future__ import annotations

import atexit
import builtins
import sys
from types import ModuleType

import figures
import json_values
import output_files
import previews
from json_values import is_instance

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

_RICH_METHODS = ("mimebundle", "png", "jpeg", "svg", "pdf", "html", "markdown")
_shell: Any = None


def install() -> None:
    display.__module__ = "builtins"
    vars(builtins)["display"] = display


def display(*objects: object, **options: Any) -> Any:
    """Shows objects as a notebook would."""
    if (options or any(map(_needs_ipython, objects))) and _load_shell():
        return sys.modules["IPython.core.display_functions"].display(*objects, **options)
    for each in objects:
        bundle = _own_bundle(each)
        _publish({"text/plain": repr(each)} if bundle is None else bundle)
    return None


def finish(value: object) -> str:
    """Ends a script or a step. Returns the name of the file that shows its last value, if any."""
    figures.send(value)
    before = output_files.count
    if _is_picture(value):
        display(value)
    elif _needs_ipython(value) and _load_shell():
        _write_file(_shell.display_formatter.format(value)[0])
    return output_files.latest if output_files.count > before else ""


def start_shell(kind: Any, module: ModuleType, **options: Any) -> Any:
    """Makes the process's one IPython shell, which then shows things through this module."""
    global _shell
    from traitlets.config import Config

    config = Config(HistoryManager={"enabled": False, "hist_file": ":memory:"})
    _shell = kind.instance(config=config, user_module=module, colors="nocolor", **options)
    atexit.unregister(_shell.atexit_operations)
    format_any = _shell.display_formatter.format

    def format(value: object, *args: Any, **options: Any) -> Any:
        bundle = _own_bundle(value)
        return format_any(value, *args, **options) if bundle is None else (bundle, {})

    _shell.display_formatter.format = format
    _shell.display_pub.publish = _publish
    _shell.display_pub.clear_output = _shell.enable_gui = lambda *_, **__: None
    return _shell


def patch_ipython(functions: Any) -> None:
    """With no shell, IPython's `display` would only print."""
    from functools import wraps

    original = functions.display

    @wraps(original)
    def display_in_shell(*objects: object, **options: Any) -> Any:
        _load_shell()
        return original(*objects, **options)

    functions.display = display_in_shell


def patch_plotly(renderers: Any) -> None:
    def show(fig: Any, renderer: object = None, validate: bool = True, **options: Any) -> None:
        """Saves the chart as an HTML file."""
        display_options = {"validate": validate, "config": options.get("config")}
        _publish(_plotly_bundle(fig, **display_options))

    renderers.show = show


def patch_pillow(module: Any) -> None:
    module.Image.show = lambda image, title=None: display(image)


def _load_shell() -> bool:
    if not _shell:
        try:
            from IPython.core.interactiveshell import InteractiveShell
        except ImportError:
            return False
        start_shell(InteractiveShell, ModuleType("_toolcell_display"))
    return True


def _is_picture(value: object) -> bool:
    is_chart = is_instance(value, "plotly.basedatatypes", "BaseFigure")
    return is_chart or is_instance(value, "PIL.Image", "Image")


def _needs_ipython(value: object) -> bool:
    if _is_picture(value) or previews.is_table(value) or figures.is_figure(value):
        return False
    methods = ("_ipython_display_", *(f"_repr_{each}_" for each in _RICH_METHODS))
    return any(hasattr(type(value), method) for method in methods)


def _own_bundle(value: Any) -> dict[str, Any] | None:
    """The forms of the commonest objects, by media type. A notebook's would not suit a file."""
    if previews.is_table(value):
        return {"text/plain": previews.table_text(value)}
    if figures.is_figure(value):
        figures.show(value)
        return {}
    if is_instance(value, "PIL.Image", "Image"):
        from io import BytesIO

        fits_png = value.mode in ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")
        (value if fits_png else value.convert("RGB")).save(image := BytesIO(), "png")
        return {"image/png": image.getvalue()}
    return _plotly_bundle(value) if _is_picture(value) else None


def _plotly_bundle(figure: Any, **options: Any) -> dict[str, Any]:
    """The page holds plotly.js, so that it opens with no network."""
    from importlib import import_module

    return {"text/html": import_module("plotly.io").to_html(figure, **options)}


def _publish(data: dict[str, Any], *_: object, **__: object) -> None:
    if not _write_file(data) and (text := data.get("text/plain")) is not None:
        better = data.get("text/latex") or data.get("application/json")
        print(better if better and _says_nothing(text) else text)


def _write_file(bundle: dict[str, Any]) -> bool:
    media_type = next((each for each in output_files.SUFFIXES if bundle.get(each)), None)
    if not media_type:
        return False
    content = bundle[media_type]
    if media_type == "text/html":
        if "<table" in content and not _says_nothing(bundle.get("text/plain", "<>")):
            return False  # A model can read the table's text.
        if not content.isascii() and "charset" not in content[:1000]:
            content = "\ufeff" + content  # Or a browser would guess the encoding.
    if isinstance(content, str):
        from binascii import a2b_base64

        is_text = media_type.startswith(("text/", "image/svg"))
        content = json_values.utf8(content) if is_text else a2b_base64(content)
    output_files.write(media_type, content)
    return True


def _says_nothing(text: str) -> bool:
    """Such as `<IPython.core.display.HTML object>`."""
    return text.startswith("<") and text.endswith(">") and "\n" not in text
