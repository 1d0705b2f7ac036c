"""Compiles `seccomp.toml` and `confined.toml` into BPF programs for the supervisor."""

import ctypes
import errno
import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Ids and most flags are 32 bits wide: the kernel ignores the upper half, so the filter must too.
_LOW_HALF = 0xFFFFFFFF
_SOCKET_TYPE = 0xF  # The rest of that argument is flags.
_AT_FDCWD = -100 & _LOW_HALF
_NOTIFY = 0x7FC00000

_Condition = tuple[int, int, int]  # argument, mask, value


def compile_filter(shielded_ids: int, has_cgroup: bool) -> bytes:
    import pyseccomp

    policy = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.ENOSYS))

    def deny(call: str, code: int, *conditions: object) -> None:
        program.add_rule(pyseccomp.ERRNO(code), policy["numbers"].get(call, call), *conditions)

    for call in policy["denied"]:
        deny(call, errno.EPERM)
    for call in policy["absent"] + ([] if has_cgroup else policy["absent_without_cgroup"]):
        deny(call, errno.ENOSYS)
    for call, (argument, mask, value) in _conditions(policy, shielded_ids):
        deny(call, errno.EPERM, pyseccomp.Arg(argument, pyseccomp.MASKED_EQ, mask, value))
    allowed = policy["socket"]["allowed_families"]
    for call in ("socket", "socketpair"):
        deny(call, errno.EPERM, pyseccomp.Arg(0, pyseccomp.GT, max(allowed)))
        for family in sorted(set(range(max(allowed))) - set(allowed)):
            deny(call, errno.EPERM, pyseccomp.Arg(0, pyseccomp.EQ, family))
    return _export(program)


def compile_confined(cell_kind: str) -> dict[str, object]:
    """The supervisor's settings for the two filters of a cell that has no namespaces."""
    import pyseccomp
    from pyseccomp import EQ, GT, MASKED_EQ, NE, Arg

    policy = tomllib.loads(Path(__file__).with_name("confined.toml").read_text())
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    program.set_attr(pyseccomp.Attr.ACT_BADARCH, pyseccomp.ERRNO(errno.ENOSYS))

    def number(call: str) -> int:
        known: int | None = policy["numbers"].get(call)
        return known or int(pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call))

    def deny(call: str, error: str, *conditions: object) -> None:
        program.add_rule(pyseccomp.ERRNO(getattr(errno, error)), number(call), *conditions)

    for call in policy["notified"]:
        program.add_rule(_NOTIFY, number(call))
    for rule in policy["notified_if"] + policy["notified_in"][cell_kind]:
        bits = sum(_AT_FDCWD if name == "AT_FDCWD" else getattr(os, name) for name in rule["flags"])
        program.add_rule(
            _NOTIFY, number(rule["call"]), Arg(rule["argument"], MASKED_EQ, bits, bits)
        )
    for error, calls in policy["errors"].items():
        for call in calls:
            deny(call, error)
    for call, argument in policy["only_self"].items():
        deny(call, "EPERM", Arg(argument, NE, 0))
    for rule in policy["rules"]:
        for value in rule["values"]:
            condition = Arg(rule["argument"], MASKED_EQ, rule.get("mask", _LOW_HALF), value)
            deny(rule["call"], rule.get("error", "EPERM"), condition)
    for call, allowed in policy["sockets"].items():
        for argument, values in ((0, allowed["families"]), (2, allowed["protocols"])):
            deny(call, "EPERM", Arg(argument, GT, max(values)))
            for value in sorted(set(range(max(values))) - set(values)):
                deny(call, "EPERM", Arg(argument, EQ, value))
        for kind in sorted(set(range(_SOCKET_TYPE + 1)) - set(allowed["types"])):
            deny(call, "EPERM", Arg(1, MASKED_EQ, _SOCKET_TYPE, kind))
    notified = policy["notified"] + [rule["call"] for rule in policy["notified_if"]]
    return {
        "seccomp": compile_filter(shielded_ids=0, has_cgroup=False),
        "notify_filter": _export(program),
        "notified_calls": {number(call): call for call in notified},
        "seccomp_call": number("seccomp"),
    }


def _export(program: Any) -> bytes:
    # Not every Python has `os.memfd_create`, and the kit's build has this file without `cellkit`.
    with open(ctypes.CDLL(None).memfd_create(b"seccomp", 1), "w+b", buffering=0) as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def _conditions(policy: dict[str, Any], shielded_ids: int) -> Iterator[tuple[str, _Condition]]:
    if shielded_ids:
        yield "kill", (0, -shielded_ids & _LOW_HALF, -shielded_ids & _LOW_HALF)
    for call, argument in policy["shielded"].items():
        # 1, 2 to 3, 4 to 7 and so on. That leaves 0, which means the caller itself.
        for bit in range(shielded_ids.bit_length() - 1):
            yield call, (argument, _LOW_HALF << bit & _LOW_HALF, 1 << bit)
    for rule in policy["rules"]:
        for value in rule["values"]:
            yield rule["call"], (rule["argument"], rule.get("mask", _LOW_HALF), value)
    for flag in policy["clone"]["denied_flags"]:
        yield "clone", (0, flag, flag)
