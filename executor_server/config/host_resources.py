"""The cores, memory and processes that the server really has, within its container's limits."""

import contextlib
import itertools
import math
import os
import re
from pathlib import Path

_MIN_CELLS, _MAX_CELLS = 8, 512
# About what a small idle cell takes.
_CELL_MEMORY, _CELL_TASKS = 16 << 20, 8
_RECLAIMABLE = re.compile(r"((?:in)?active_file|slab_reclaimable) (\d+)")


def own_cgroups() -> dict[str, Path]:
    """This process's folder for each cgroup v1 controller, and under "" its v2 folder."""
    memberships = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if ".." not in Path(path).parts:  # A group outside this process's cgroup namespace.
            memberships.update(dict.fromkeys(controllers.split(","), Path(path)))
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        mount, _, filesystem = line.partition(" - ")
        root, point = map(_unescaped, mount.split()[3:5])
        kind, options = filesystem.split()[0], filesystem.split()[-1]
        names = {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, [])
        for name in names:
            if name in memberships and memberships[name].is_relative_to(root):
                folders[name] = point / memberships[name].relative_to(root)
    return folders


def count_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    counts = [len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1]
    for group in _enclosing_groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


class HostMemory:
    """The memory of the host, or of the tightest cgroup around the server."""

    def __init__(self) -> None:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._limits = {
            group: limit
            for group in _enclosing_groups("memory")
            for limit in _numbers(group, "memory.max", "memory.limit_in_bytes")
            if limit < physical
        }
        self.total = min([physical, *self._limits.values()])

    def available(self) -> int:
        """The bytes that are free, or that the kernel can free by dropping cached files."""
        on_host = re.findall(r"MemAvailable:\s*(\d+)", _read(Path("/proc/meminfo")))
        amounts = [self.total, *(1024 * int(each) for each in on_host)]
        for group, limit in self._limits.items():
            used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes"))
            # On v1, the lines that include child groups come last, and start with "total_".
            cached = dict(_RECLAIMABLE.findall(_read(group / "memory.stat")))
            amounts.append(limit - used + sum(map(int, cached.values())))
        return min(amounts)


def default_cells() -> int:
    tasks = [limit for group in _enclosing_groups("pids") for limit in _numbers(group, "pids.max")]
    fitting = [HostMemory().total // _CELL_MEMORY, *(limit // _CELL_TASKS for limit in tasks)]
    return max(_MIN_CELLS, min(_MAX_CELLS, *fitting))


def _enclosing_groups(controller: str) -> list[Path]:
    with contextlib.suppress(OSError):  # Only Linux has cgroups.
        own = own_cgroups()
        if folder := own.get(controller) or own.get(""):
            upwards = (folder, *folder.parents)
            return [*itertools.takewhile(lambda each: (each / "cgroup.procs").exists(), upwards)]
    return []


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in whichever of these files exist. "max" and -1, which mean no limit, are left out."""
    words = " ".join(_read(group / name) for name in names).split()
    return [int(word) for word in words if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def _unescaped(field: str) -> str:
    """mountinfo spells a backslash in octal, and the names of systemd's units are full of them."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


CORES = count_cores()
