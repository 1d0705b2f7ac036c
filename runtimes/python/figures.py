"""Saves matplotlib's figures as files out, where a notebook would show them."""

from __future__ import annotations

import os
import sys

import output_files
from output_files import WORK

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

# The figures of this call or step that were saved. The value is our file, or None if the tool saved
# it.
_sent: dict[Any, str | None] = {}
last_shown: Any = None  # What `plt.savefig` saves when no figure is open.


def patch(pyplot: Any) -> None:
    from functools import wraps

    save_figure, save_current = pyplot.Figure.savefig, pyplot.savefig

    @wraps(save_figure)
    def savefig(figure: Any, fname: Any, *args: Any, **options: Any) -> None:
        save_figure(figure, fname, *args, **options)
        if not isinstance(fname, (str, os.PathLike)) or _is_in_work(fname):
            if (ours := _sent.get(figure)) and os.path.exists(ours) and not _is_file(fname, ours):
                os.remove(ours)
            _sent[figure] = None
            figure.stale = False  # Any change sets it again.

    @wraps(save_current)
    def savefig_even_after_show(*args: Any, **options: Any) -> None:
        if last_shown and not pyplot.get_fignums():
            last_shown.savefig(*args, **options)
        else:
            save_current(*args, **options)

    @wraps(pyplot.show)
    def show_all(*_: object, block: bool | None = None, **__: object) -> None:
        if block is not False:
            _send_open(pyplot)

    pyplot.Figure.savefig, pyplot.savefig = savefig, savefig_even_after_show
    pyplot.Figure.show, pyplot.show = show, show_all


def _is_in_work(target: Any) -> bool:
    """It may be named through a link, such as /mnt/data."""
    return os.fsdecode(os.path.realpath(target)).startswith(os.path.realpath(WORK) + "/")


def _is_file(target: Any, path: str) -> bool:
    is_path = isinstance(target, (str, os.PathLike))
    return is_path and os.path.realpath(target) == os.path.realpath(path)


def _needs_sending(figure: Any) -> bool:
    if figure in _sent:
        return bool(figure.stale and any(axes.has_data() for axes in figure.axes))
    return len(figure.get_children()) > 1  # An empty one has only its background.


def _send(figure: Any) -> None:
    from io import BytesIO

    image = BytesIO()
    _sent.pop(figure, None)  # Or `savefig` would take this for a replacement of the earlier file.
    figure.savefig(image, format="png", bbox_inches="tight")
    _sent[figure] = output_files.write("image/png", image.getbuffer())


def is_figure(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def show(figure: Any, warn: bool = True) -> None:
    """Sends it now. It is sent again at the end only if it has changed."""
    _send(figure)
    figure.stale = False


def _send_open(pyplot: Any) -> None:
    """Closes them too, so that the next plot starts on a new figure."""
    global last_shown
    figures = [pyplot.figure(number) for number in pyplot.get_fignums()]
    pyplot.close("all")
    for figure in figures:
        last_shown = figure
        if _needs_sending(figure):
            _send(figure)


def send(value: object = None) -> None:
    """Ends a call or a step. A step whose value is a figure asks to see that again."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot is None:
        return
    try:
        _send_open(pyplot)
        if isinstance(value, pyplot.Figure) and _needs_sending(value):
            _send(value)
    finally:
        _sent.clear()
