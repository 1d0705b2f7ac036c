"""A step's time limit, which leaves out the time that the app's tools take."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from .._shared.errors import ToolcellError


class StepClock:
    """Calls `interrupt` once it has run for `seconds`. It starts when its first pause ends."""

    def __init__(self, seconds: float | None, interrupt: Callable[[], None]) -> None:
        self._left, self._interrupt = seconds, interrupt
        self._timer: threading.Timer | None = None
        self._resumed = 0.0
        self.has_expired = False

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            if self._left is not None and not self.has_expired:
                self._resumed = time.monotonic()
                self._timer = threading.Timer(self._left, self._expire)
                self._timer.start()

    def stop(self) -> None:
        if self._timer and self._left is not None:
            self._timer.cancel()
            self._timer.join()  # Or a late interrupt could stop the next step.
            self._left -= time.monotonic() - self._resumed
            self._timer = None

    def _expire(self) -> None:
        self.has_expired = True
        with contextlib.suppress(ToolcellError):  # The step's own request reports it.
            self._interrupt()
