"""The seccomp policy that the server ships, and the numbers of system calls."""

import tomllib

import pyseccomp
from servers import ROOT

POLICY = tomllib.loads((ROOT / "executor_server/backends/seccomp.toml").read_text())


def number_of(call):
    """Negative if this architecture has no such call."""
    return POLICY["numbers"].get(call) or pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, call)
