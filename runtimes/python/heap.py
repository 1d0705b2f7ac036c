"""Arranges a parent's heap so that its children write to few pages, each of which costs a copy."""

import gc

_POOL = 1 << 14  # Python's allocator takes its small blocks from pools of this many bytes.
_SIZES = range(48, 513, 16)
_EMPTY_BYTES = 33
_fillers: list[bytes] = []


def fill_gaps() -> None:
    """Later objects then lie side by side, and not in the gaps of hundreds of old pages."""
    gc.collect()
    for size in _SIZES:
        adjacent = last = 0
        while adjacent < _POOL // size - 2 and len(_fillers) < 200_000:  # Until a pool is new.
            _fillers.append(filler := bytes(size - _EMPTY_BYTES))
            adjacent = adjacent + 1 if id(filler) == last + size else 0
            last = id(filler)
