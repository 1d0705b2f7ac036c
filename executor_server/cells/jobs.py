"""A job: the files and bytes that a cell is sent for one run, and what serves its connections."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from ..egress.tunnels import Handler
from ..model.limits import CallLimits
from ..model.secrets import NO_MASK, Mask


@dataclass(frozen=True, slots=True)
class StagedFile:
    """Paths are relative to the cell's scratch space. `link` is a second name for the file."""

    path: str
    content: bytes
    link: str | None = None
    executable: bool = False


class Job(msgspec.Struct, frozen=True):
    limits: CallLimits
    files: Sequence[StagedFile]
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
