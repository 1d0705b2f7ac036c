"""What /proc says of a server's processes."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from findings import CannotRunError


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(OSError):
        for path in Path(f"/proc/{pid}/task").glob("*/children"):
            found += map(int, _read(path).split())
    return found


def tree(pid: int) -> list[int]:
    return [pid, *(each for child in children(pid) for each in tree(child))]


def own_and_cells(server: int) -> tuple[list[int], list[int]]:
    """A server on the host, with its workers, and the first process of each cell."""
    own, cells = [server], []
    for pid in own:
        for child in children(pid):
            # A cell is briefly a shell, which joins the cgroup and becomes bubblewrap.
            command = _read(Path(f"/proc/{child}/cmdline"))
            (cells if "bwrap" in command or "cellkit" in command else own).append(child)
    return own, cells


def cpu_seconds(pids: Iterable[int], reaped: bool = False) -> float:
    """User and system time. `reaped` adds that of the children that have ended."""
    ticks = 0
    for pid in pids:
        fields = _read(Path(f"/proc/{pid}/stat")).rpartition(")")[2].split()
        ticks += sum(map(int, fields[11 : 15 if reaped else 13]))
    return ticks / os.sysconf("SC_CLK_TCK")


def precise_cpu_seconds(pids: Iterable[int]) -> float:
    """For processes that use so little that clock ticks would round it away."""
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(_read(path).partition(" ")[0] or 0) for path in threads) / 1e9


def reset_peak(pids: Iterable[int]) -> None:
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")


def resident_mib(pids: Iterable[int]) -> float:
    return _mib(pids, "status", "VmRSS")


def peak_mib(pids: Iterable[int]) -> float:
    return _mib(pids, "status", "VmHWM")


def proportional_mib(pids: Iterable[int]) -> float:
    return _mib(pids, "smaps_rollup", "Pss")


def _mib(pids: Iterable[int], file: str, key: str) -> float:
    lines = (line for pid in pids for line in _read(Path(f"/proc/{pid}/{file}")).splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(f"{key}:")) / 1024


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except PermissionError:
        raise CannotRunError(f"only root can read {path.name} of a cell's processes") from None
    except OSError:  # The process has ended.
        return ""
