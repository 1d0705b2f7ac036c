"""SIGINT stops a step's code, and does nothing to the harness around it."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

_was_interrupted = False


def install() -> None:
    _signal.signal(_signal.SIGINT, _on_signal)


def allowed(work: Callable[..., Any], *args: object) -> Any:
    """Calls `work`, in which SIGINT raises KeyboardInterrupt."""
    global _was_interrupted
    _was_interrupted = False
    try:
        return work(*args)
    finally:
        install()  # The step may have set a handler of its own.


def raise_if_swallowed() -> None:
    if _was_interrupted:
        raise KeyboardInterrupt


def _on_signal(_: int, frame: FrameType | None) -> None:
    """It looks at the stack, since a signal could come just before a flag was cleared."""
    global _was_interrupted
    while frame:
        if frame.f_code is allowed.__code__:
            _was_interrupted = True
            raise KeyboardInterrupt
        frame = frame.f_back
