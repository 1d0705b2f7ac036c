"""How a program starts outside toolcell: with the same interpreters, packages and variables."""

import os
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from typing import Any

from deno import find_deno_bin
from findings import CannotRunError
from programs import Program

# Runs a program, and gives the seconds that it took and what it printed.
Runner = Callable[[Program], tuple[float, str]]

_PACKAGES = sysconfig.get_path("purelib")
_DENO = os.path.realpath(find_deno_bin())
_COMMANDS = {
    # Without `site`, which would spend time on this environment's .pth files.
    "python": [os.path.realpath(sys.executable), "-S", "-c"],
    "javascript": [_DENO, "eval", "--no-config", "--ext=js"],
    "typescript": [_DENO, "eval", "--no-config", "--ext=ts"],
    "ruby": [shutil.which("ruby") or "ruby", "-e"],
}
_VARIABLES = {
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "LANG": "C.UTF-8",
    "PYTHONPATH": _PACKAGES,
    "MPLBACKEND": "Agg",
    "DENO_NO_UPDATE_CHECK": "1",
}


def describe(home: str) -> dict[str, Any]:
    """What a peer needs. `home` lasts from call to call, so caches such as that of fonts do."""
    paths = [os.path.realpath(sys.base_prefix), _PACKAGES, _DENO, "/var/lib/gems", "/etc/fonts"]
    readable = list(filter(os.path.exists, paths))
    return {"commands": _COMMANDS, "variables": _VARIABLES, "readable": readable, "home": home}


def unsandboxed(home: str) -> Runner:
    def run(program: Program) -> tuple[float, str]:
        command, env = [*_COMMANDS[program.language], program.source], _VARIABLES | {"HOME": home}
        started = time.perf_counter()
        done = subprocess.run(command, cwd=home, env=env, capture_output=True, text=True)
        seconds = time.perf_counter() - started
        if done.returncode:
            raise CannotRunError(f"a fresh interpreter failed: {done.stderr[-300:]}")
        return seconds, done.stdout

    return run
