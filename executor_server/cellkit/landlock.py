"""Landlock rule sets. Each one scopes signals and abstract Unix sockets."""

import os
import stat
import struct

from .kernel import system_call

# The first version that scopes signals.
ABI = 6

# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE = 444, 445
_GET_VERSION = 1
_PATH_BENEATH, _NET_PORT = 1, 2

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_FOLDER = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_DEVICES = 1 << 6 | 1 << 11
_REFER, _TRUNCATE, _DEVICE_IOCTL = 1 << 13, 1 << 14, 1 << 15
_EVERYTHING = (1 << 16) - 1
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _DEVICE_IOCTL
_BIND, _BIND_AND_CONNECT = 0b01, 0b11
_SOCKETS_AND_SIGNALS = 0b11

READ = _EXECUTE | _READ_FILE | _READ_FOLDER
READ_AND_WRITE = READ | _FOR_FILES
OWN = _EVERYTHING & ~_MAKE_DEVICES


def version() -> int:
    return system_call(_CREATE_RULESET, 0, 0, _GET_VERSION)


def ruleset(access: dict[str, int], tcp: bool) -> int:
    """Allows only this access, below those of these paths that exist."""
    return _create(_EVERYTHING, 0 if tcp else _BIND_AND_CONNECT, access)


def ruleset_for_lane(access: dict[str, int]) -> int:
    """Lanes share a loopback, so a call may listen only on a port that the kernel chooses."""
    rules = _create(_EVERYTHING, _BIND, access)
    system_call(_ADD_RULE, rules, _NET_PORT, struct.pack("2Q", _BIND, 0), 0)
    return rules


def scope_only() -> int:
    # A rule set that says nothing of files would still forbid moving one to another folder.
    return _create(_REFER, 0, {"/": _REFER})


def _create(files: int, network: int, access: dict[str, int]) -> int:
    handled = struct.pack("3Q", files, network, _SOCKETS_AND_SIGNALS)
    rules = system_call(_CREATE_RULESET, handled, len(handled), 0)
    for path, rights in access.items():
        try:
            fd = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        allowed = rights if stat.S_ISDIR(os.fstat(fd).st_mode) else rights & _FOR_FILES
        system_call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", allowed, fd), 0)
        os.close(fd)
    return rules
