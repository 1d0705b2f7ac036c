"""Bounds the cells with warm imports. They only save time, so they get only what others leave."""

import time
from collections import Counter
from collections.abc import Iterable

from ..backends.base import CellSpec
from ..config.host_resources import CORES
from ..config.settings import Settings
from .cell import Cell
from .cell_groups import CellGroup

_MAX_STARTS = max(1, CORES // 2)
# A group's last cell is given up for another group only after this long without a call.
_MIN_IDLE_SECONDS = 10


class OptionalCells:
    def __init__(self, settings: Settings) -> None:
        workers = settings.workers if settings.worker_group else 1
        self._max_count = settings.cells // 2 // workers
        self.max_bytes = settings.warm_memory // workers
        self.cells: set[Cell] = set()
        # Their successors are starting. Like the cells that vet libraries, they soon end.
        self.outgoing: set[CellSpec | None] = set()

    @property
    def is_over(self) -> bool:
        return not self._fits(0, 0)

    @property
    def may_start(self) -> bool:
        """The rest of the cores are left to calls."""
        return sum(not cell.parent_size for cell in self.cells) < _MAX_STARTS

    def add(self, cell: Cell) -> None:
        if cell.spec.imports:
            self.cells.add(cell)

    def has_room(self, group: CellGroup) -> bool:
        size = max((cell.parent_size for cell in group.cells), default=0)
        return not group.is_optional or self._fits(1, size)

    def eviction_candidate(self, groups: Iterable[CellGroup]) -> Cell | None:
        """An idle one: a spare before a group's last, and from the tenant that has most."""
        counts = Counter(cell.spec.tenant for cell in self.cells)
        cutoff = time.monotonic() - _MIN_IDLE_SECONDS
        idle = [
            (len(group.cells) == 1, -counts[cell.spec.tenant], since, id(cell), cell)
            for group in groups
            for cell, since in group.idle.items()
            if group.is_optional and (len(group.cells) > 1 or since < cutoff)
        ]
        return min(idle)[-1] if idle else None

    def _fits(self, more_cells: int, more_bytes: int) -> bool:
        cells = [c for c in self.cells if not (c.spec.build or c.spec in self.outgoing)]
        size = sum(cell.parent_size for cell in cells) + more_bytes
        return len(cells) + more_cells <= self._max_count and size <= self.max_bytes
