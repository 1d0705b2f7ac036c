"""A call's clock. It leaves out the time that the call would not have spent on an idle server."""

import contextlib
from collections.abc import Iterator
from time import monotonic

# A supervisor's reports are untrusted, so this bounds the wait for a core that they can claim.
_MAX_STRETCH = 10
_MAX_STRETCH_MARGIN = 5


class CallClock:
    def __init__(self) -> None:
        self._nested: set[CallClock] = set()
        self._earlier_delay = 0.0
        self._reset()

    def _reset(self) -> None:
        self._started = self._updated = monotonic()
        self.cpu, self.runnable, self.has_reported = 0.0, False, False
        self._pauses = 0
        self._paused = self._core_wait = self._nested_delay = 0.0
        # Until the next report says otherwise, a runnable tool is taken to be waiting.
        self._assumed_wait = 0.0

    def start(self) -> None:
        self._earlier_delay += self._excused()
        self._reset()
        self.runnable = True

    def stop(self, cpu: float) -> None:
        self._update()
        self._assumed_wait = max(0, self._assumed_wait - max(0, cpu - self.cpu))
        self._pauses, self.runnable, self.has_reported = 0, False, False

    def report(self, cpu: float, core_wait: float, runnable: bool) -> None:
        self._update()
        self.cpu, self.runnable, self.has_reported = cpu, runnable, True
        self._core_wait, self._assumed_wait = core_wait, 0.0

    def pause(self) -> None:
        self._update()
        self._pauses += 1

    def resume(self) -> None:
        self._update()
        self._pauses -= 1

    def queueing(self) -> "CallClock":
        """For a `with` block, in which the clock is paused."""
        return self

    __enter__ = pause

    def __exit__(self, *_: object) -> None:
        self.resume()

    @contextlib.contextmanager
    def nested(self) -> Iterator["CallClock"]:
        """The clock of a call that this one makes, and so waits for."""
        self._nested.add(clock := CallClock())
        try:
            yield clock
        finally:
            self._nested_delay += clock.delay / len(self._nested)
            self._nested.remove(clock)

    @property
    def has_nested(self) -> bool:
        return bool(self._nested)

    @property
    def is_asleep(self) -> bool:
        return self.has_reported and not self.runnable

    @property
    def elapsed(self) -> float:
        """The seconds that count against the timeout."""
        excused = self._excused()
        return max(0, self._updated - self._started - excused)

    @property
    def delay(self) -> float:
        """The seconds by which an idle server would have been quicker."""
        return self._earlier_delay + self._excused()

    def is_starved(self, timeout: float) -> bool:
        return self._core_wait + self._assumed_wait > _MAX_STRETCH * timeout + _MAX_STRETCH_MARGIN

    def _excused(self) -> float:
        self._update()
        nested = self._nested_delay
        for each in self._nested:
            nested += each.delay / len(self._nested)
        return self._paused + self._core_wait + self._assumed_wait + nested

    def _update(self) -> None:
        now = monotonic()
        if self._pauses:
            self._paused += now - self._updated
        elif self.runnable:
            self._assumed_wait += now - self._updated
        self._updated = now
