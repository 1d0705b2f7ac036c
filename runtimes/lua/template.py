"""Forks each call from the Lua state that a tool's setup left."""

import ctypes

import interrupts
from cellkit.kernel import set_dumpable
from cellkit.parent import Request, fork_from_setup

_PAGE = 4096
_GAP_SIZES = (65_536, 8192, *range(1032, 23, -16))


def _fill_heap_gaps() -> None:
    """A call would allocate in the gaps between setup's objects, and copy a page for every few."""
    libc = ctypes.PyDLL(None)
    if not hasattr(libc, "malloc_trim"):  # This is only for glibc's heap.
        return
    malloc = libc.malloc
    malloc.restype = libc.sbrk.restype = ctypes.c_size_t
    libc.malloc_trim(0)
    last_page = libc.sbrk(ctypes.c_long(0)) - _PAGE
    old_heap = range(max(1, last_page - (1 << 36)), last_page)  # Other allocators are far from it.
    for size in _GAP_SIZES:
        while malloc(size) in old_heap:
            pass


def become_template(request: Request) -> None:
    """Returns only in a call's child."""
    interrupts.stop_listening()
    _fill_heap_gaps()
    set_dumpable(True)
    request.reply("value", b"null")
    fork_from_setup()
