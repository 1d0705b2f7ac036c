"""What a forked child may do with its parent's connections, whose threads it does not have."""

import os
import weakref
from typing import Any

from .._shared.errors import FailedPreconditionError

# The process in which each living asyncio channel was made.
_async_channels = weakref.WeakKeyDictionary[Any, int]()


def fork_error(reason: str) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"this process was forked while {reason}, and gRPC cannot go on in the child. Fork before "
        'the first call, or start processes with multiprocessing.get_context("spawn").'
    )


def check_async_works() -> None:
    """All asyncio channels share one thread, which lives for as long as any of them."""
    if any(pid != os.getpid() for pid in list(_async_channels.values())):
        raise fork_error("an AsyncClient or an agent was connected")


def note_async_channel(channel: object) -> None:
    _async_channels[channel] = os.getpid()
