"""A job: the files and bytes that a cell is sent for one run, and what serves its connections."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from ..access.byte_budget import Hold
from ..egress.tunnels import Handler
from ..model.limits import CallLimits
from ..model.secrets import NO_MASK, Mask
from .clock import CallClock


@dataclass(frozen=True, slots=True)
class StagedFile:
    """Paths are relative to the cell's scratch space. `link` is a second name for the file."""

    path: str
    content: bytes
    link: str | None = None
    executable: bool = False
    returned: bool = False  # It is among the files out even if the tool leaves it unchanged.


class Job(msgspec.Struct, frozen=True):
    limits: CallLimits
    files: list[StagedFile]
    header: bytes  # The first line of the cell protocol's request (docs/reference/runtimes.md).
    input: bytes = b""
    stdin: bytes = b""
    prints_result: bool = False
    # Sees a channel's data as it arrives. If it returns true, the data is not also kept.
    tap: Callable[[int, bytes], bool] | None = None
    # What serves the connections to each of the cell's ports.
    ports: Mapping[int, Handler] = {}
    mask: Mask = NO_MASK
    session: bool = False
    clock: CallClock = msgspec.field(default_factory=CallClock)
    output_hold: Hold | None = None  # The cell's output is read only as this has room for it.
    # Called when the job turns out to last, since its files are by then in the cell.
    on_delivered: Callable[["Job"], None] | None = None
