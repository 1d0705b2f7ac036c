"""Lets SIGINT stop a session's step, or a tool's setup. Its other half is stops.lua.

A hook that was always set would halve Lua's speed, and Python's signal handlers do not run while
Lua does. So a thread waits for the signal, and only then sets the hook.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import ctypes
import os
from itertools import repeat

import host
from lupa import lua54

_EVERY_INSTRUCTION = (8, 1)  # LUA_MASKCOUNT, and the count.
_STACK_SIZE = 256 << 10

_lua = ctypes.PyDLL(lua54.__file__)  # Its calls keep the GIL.
_lua.lua_gethook.restype = ctypes.c_void_p
_lua.lua_gethook.argtypes = [ctypes.c_void_p]
_lua.lua_sethook.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int]

_hooks: dict[int, int] = {}  # The hook for each Lua thread, by its address.
_signalled = False
_running = _thread.allocate_lock()  # Held while the thread runs.


def _on_signal(_number: int, frame: object) -> None:
    global _signalled
    _signalled = True
    host.abandon_wait(frame)


def _set_hooks(wakeup: int) -> None:
    while os.read(wakeup, 64):
        # One call that runs no bytecode, so that Lua cannot forget and free a thread meanwhile.
        list(map(_lua.lua_sethook, _hooks, _hooks.values(), *map(repeat, _EVERY_INSTRUCTION)))
    os.close(wakeup)
    _running.release()


def _watch(address: bytes) -> None:
    _hooks[int(address, 16)] = _lua.lua_gethook(int(address, 16))


def _forget(address: bytes) -> None:
    _hooks.pop(int(address, 16), None)


def _take_signal() -> host.Values:
    global _signalled
    signalled, _signalled = _signalled, False
    return (signalled,)


def listen() -> None:
    host.SERVICES.update({b"watch": _watch, b"forget": _forget, b"take_signal": _take_signal})
    _signal.signal(_signal.SIGINT, _on_signal)
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    _signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    _thread.stack_size(_STACK_SIZE)
    _running.acquire()
    try:
        _thread.start_new_thread(_set_hooks, (reader,))
    except RuntimeError:  # The limit on processes leaves no room, so a loop will be killed.
        _running.release()


def stop_listening() -> None:
    """Ends the thread, which a process that forks must not have."""
    _signal.signal(_signal.SIGINT, _signal.default_int_handler)
    os.close(_signal.set_wakeup_fd(-1))
    _running.acquire()
