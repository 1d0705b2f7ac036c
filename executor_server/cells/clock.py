"""A call's clock. It leaves out the time that the call would not have spent on an idle server."""

from time import monotonic

# A supervisor's reports are untrusted, so this bounds the wait for a core that they can claim.
_MAX_STRETCH = 10
_MAX_STRETCH_MARGIN = 5


class CallClock:
    def __init__(self) -> None:
        self._created = monotonic()
        self._started: float | None = None
        self._nested: set[CallClock] = set()
        self.has_reported = self.runnable = False
        self.cpu = 0.0

    def start(self) -> None:
        self._started = self._updated = monotonic()
        self.cpu, self.runnable, self.has_reported = 0.0, True, False
        self._pauses = 0
        self._paused = self._core_wait = self._nested_delay = 0.0
        # Until the next report says otherwise, a runnable tool is taken to be waiting.
        self._assumed_wait = 0.0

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

    def add_nested(self) -> "CallClock":
        """The clock of a call that this one makes, and so waits for."""
        self._nested.add(clock := CallClock())
        return clock

    def end_nested(self, clock: "CallClock") -> None:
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
        if self._started is None:
            return 0
        self._update()
        nested = self._nested_delay + sum(each.delay / len(self._nested) for each in self._nested)
        excused = self._paused + self._core_wait + self._assumed_wait + nested
        return max(0, self._updated - self._started - excused)

    @property
    def delay(self) -> float:
        return monotonic() - self._created - self.elapsed

    def is_starved(self, timeout: float) -> bool:
        return self._core_wait + self._assumed_wait > _MAX_STRETCH * timeout + _MAX_STRETCH_MARGIN

    def _update(self) -> None:
        now = monotonic()
        if self._pauses:
            self._paused += now - self._updated
        elif self.runnable:
            self._assumed_wait += now - self._updated
        self._updated = now
