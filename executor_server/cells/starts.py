"""The cells that are starting: how many may at once, and what a failed start means."""

import re
import time

from toolcell import ToolcellError, UnavailableError

from .cell import Cell
from .cell_groups import MAX_STARTS, CellGroup
from .memory_guard import MemoryGuard
from .templates import SetupError

_TYPICAL_SECONDS = 1.0
# A start that fails like this is no fault of the tool or its language, and may work next time.
_SHORTAGE = re.compile("temporarily unavailable|Cannot allocate memory|its sandbox ended")


class Starts:
    def __init__(self, memory: MemoryGuard) -> None:
        self._memory = memory
        self._since: dict[Cell, float] = {}
        self._has_failed = False

    def allow(self, tenant: str) -> bool:
        """More starts than cores only slow each other, and the calls that are running."""
        cutoff = time.monotonic() - _TYPICAL_SECONDS  # An older one is not using a core.
        recent = [cell.spec.tenant for cell, since in self._since.items() if since > cutoff]
        has_cores = len(recent) < MAX_STARTS or tenant not in recent
        return has_cores and not self._memory.holds_back(tenant)

    def begin(self, cell: Cell) -> None:
        self._since[cell] = time.monotonic()

    def end(self, cell: Cell) -> float:
        """Returns how long it took."""
        return time.monotonic() - self._since.pop(cell)

    def note_failure(self, cause: Exception, group: CellGroup) -> ToolcellError:
        """Returns the error that the calls which waited get."""
        if isinstance(cause, SetupError):  # The sandbox worked.
            return cause
        self._has_failed |= not group.is_optional
        for_shortage = self._memory.was_short or _SHORTAGE.search(str(cause))
        if isinstance(cause, ToolcellError) and not for_shortage:
            return cause
        return UnavailableError(f"cannot start a sandbox: {cause}")

    def have_failed(self) -> bool:
        """Whether a cell has failed to start since the last call of this method."""
        failed, self._has_failed = self._has_failed, False
        return failed
