"""The number of cells in the pool, which the server's workers share."""

from ..access.counters import SharedCounter
from ..config.settings import Settings

# Cells that no call has asked for may fill this many places, or a quarter of the pool if more.
_MIN_PREWARMED = 32


class PoolSize:
    def __init__(self, settings: Settings) -> None:
        self._limit = settings.cells
        self._prewarm_limit = min(self._limit, max(_MIN_PREWARMED, self._limit // 4))
        self._fair_share = self._limit // (settings.workers if settings.worker_group else 1)
        self._cells = SharedCounter(settings.shared_file("cells"))
        self._short_workers = SharedCounter(settings.shared_file("short-of-cells"))
        # Those of them that have less than their share.
        self._starved_workers = SharedCounter(settings.shared_file("starved-of-cells"))

    @property
    def own(self) -> int:
        return self._cells.own

    @property
    def room(self) -> int:
        return self._limit - self._cells.total

    def has_room_to_prewarm(self, uncounted: int) -> bool:
        return self._cells.total - uncounted < self._prewarm_limit and not self.is_wanted_elsewhere

    @property
    def is_wanted_elsewhere(self) -> bool:
        """Whether another worker has calls that wait for room."""
        return _counts_others(self._short_workers)

    @property
    def should_give_way(self) -> bool:
        return self.own > self._fair_share and _counts_others(self._starved_workers)

    def try_add(self) -> bool:
        if self.own >= self._fair_share and _counts_others(self._starved_workers):
            return False
        return self._cells.try_add(self._limit)

    def add(self, change: int) -> None:
        self._cells.add(change)

    def set_short(self, is_short: bool) -> None:
        self._short_workers.add(is_short - self._short_workers.own)
        is_starved = is_short and self.own < self._fair_share
        self._starved_workers.add(is_starved - self._starved_workers.own)


def _counts_others(counter: SharedCounter) -> bool:
    return counter.total > counter.own
