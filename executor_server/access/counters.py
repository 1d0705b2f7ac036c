"""Counters that a server's workers share through a file. With no path, they are per process."""

import contextlib
import fcntl
import math
import os
import struct
import time
from pathlib import Path

from ..config.disk import reporting_full_disk

_BUCKET = struct.Struct("dd")  # The balance, and the time at which it was computed.
_SLOT = struct.Struct("Q")


def _open(path: Path | None) -> int | None:
    with reporting_full_disk("the workers' shared counters", path):
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o600) if path else None


class SharedSemaphore:
    """Each slot is a lock on one byte of the file, so the kernel frees a dead worker's slots."""

    def __init__(self, path: Path | None) -> None:
        self._fd = _open(path)
        self._held: set[int] = set()

    def try_acquire(self, limit: int) -> bool:
        if len(self._held) >= limit:
            return False
        for slot in range(limit):
            if slot not in self._held:
                with contextlib.suppress(BlockingIOError, PermissionError):
                    if self._fd is not None:
                        fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, slot)
                    self._held.add(slot)
                    return True
        return False

    def release(self) -> None:
        # Free the highest slot: if the limit was lowered, it may now be above the limit.
        self._held.remove(slot := max(self._held))
        if self._fd is not None:
            fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, slot)


class TokenBucket:
    """A rate limiter that allows a burst of one second's worth of calls."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._fd = path, _open(path)
        self._state = b""

    def spend(self, rate: float) -> float:
        """Spend one token and return 0, or return the seconds until one is available."""
        if self._fd is None:
            return self._spend(rate)
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            self._state = os.pread(self._fd, _BUCKET.size, 0)
            delay = self._spend(rate)
            with reporting_full_disk("a tenant's rate counter", self._path):
                os.pwrite(self._fd, self._state, 0)
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)
        return delay

    def _spend(self, rate: float) -> float:
        now, capacity = time.monotonic(), max(1.0, rate)
        balance, counted_at = _BUCKET.unpack(self._state) if self._state else (capacity, now)
        balance = min(capacity, balance + (now - counted_at) * rate)
        self._state = _BUCKET.pack(balance - (balance >= 1), now)
        return float(max(0, 1 - balance) / rate)


class SharedCounter:
    """A total to which each worker adds. It needs no cleaning up: workers all end together."""

    def __init__(self, path: Path | None) -> None:
        self._fd = _open(path)
        self.own = 0
        if self._fd is not None:
            with reporting_full_disk("the workers' shared counters", path):
                self._add_shared(self._fd, 0, math.inf)  # Later writes then need no space.

    @property
    def total(self) -> int:
        return self.own if self._fd is None else _read_count(self._fd)

    def add(self, change: int) -> int:
        """Returns the new total."""
        if change and self._fd is not None:
            self._add_shared(self._fd, change, math.inf)
        self.own += change
        return self.total

    def try_add(self, limit: int) -> bool:
        """Add one, unless the total would then be above the limit."""
        fits = self.own < limit if self._fd is None else self._add_shared(self._fd, 1, limit)
        self.own += fits
        return fits

    def _add_shared(self, fd: int, change: int, limit: float) -> bool:
        fcntl.lockf(fd, fcntl.LOCK_EX)
        try:
            if (total := _read_count(fd) + change) <= limit:
                os.pwrite(fd, total.to_bytes(8, "little"), 0)
        finally:
            fcntl.lockf(fd, fcntl.LOCK_UN)
        return total <= limit


class SharedMaximum:
    """Each worker's latest number, in a slot of its own."""

    def __init__(self, path: Path | None, worker: int) -> None:
        self._fd, self._offset = _open(path), _SLOT.size * worker
        with reporting_full_disk("the workers' shared counters", path):
            self.offer(0)  # Later writes then need no space.

    def offer(self, number: int) -> bool:
        """Returns whether no other worker's is larger."""
        if self._fd is None:
            return True
        os.pwrite(self._fd, _SLOT.pack(number), self._offset)
        slots = os.pread(self._fd, os.fstat(self._fd).st_size, 0)
        return (number,) >= max(_SLOT.iter_unpack(slots))


def _read_count(fd: int) -> int:
    return int.from_bytes(os.pread(fd, 8, 0), "little")
