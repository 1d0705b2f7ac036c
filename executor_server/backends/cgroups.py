"""Control groups, v1 or v2: one for each cell, below the server's own."""

import asyncio
import contextlib
import re
from pathlib import Path

from toolcell._shared.locked_dir import LockedDir

from ..config.host_resources import own_cgroups
from . import delegation
from .delegation import NoCgroup

_V1_CONTROLLERS = ("memory", "pids", "cpuacct")
# A kernel may be built or booted without the other memory files.
_LIMITS = ("memory.limit_in_bytes", "memory.max")


class Cgroup:
    """One cell's group. On v1 that is a folder in each controller's hierarchy."""

    def __init__(self, version: int, folders: dict[str, Path]) -> None:
        self._v1 = version == 1
        self._folders = folders
        self._memory = folders["memory"]
        self._events = self._memory / ("memory.oom_control" if self._v1 else "memory.events")
        self._limit = 1 << 63
        for folder in set(folders.values()):
            folder.mkdir()

    def entry_files(self) -> list[str]:
        """A process with one thread joins by writing 0 to each. `tasks` avoids a global lock."""
        name = "tasks" if self._v1 else "cgroup.procs"
        return [str(folder / name) for folder in set(self._folders.values())]

    def counter_files(self) -> list[Path]:
        cpu = self._folders["cpuacct"] / "cpuacct.usage" if self._v1 else self._memory / "cpu.stat"
        return [cpu, self._memory / "memory.stat", self._events]

    def restrict(self, memory: int, tasks: int, tool_memory: int) -> None:
        (self._folders["pids"] / "pids.max").write_text(str(tasks))
        if self._v1:
            # The limit with swap may never be below the limit without it.
            names = ["memory.limit_in_bytes", "memory.memsw.limit_in_bytes"]
            values = dict.fromkeys(names if memory < self._limit else names[::-1], memory)
            values["memory.swappiness"] = 0
            # This is inherited. With it, a tool at its limit would freeze until its timeout.
            if "oom_kill_disable 1" in self._events.read_text():
                values["memory.oom_control"] = 0
            # Version 1 counts TCP buffers apart, and only once they have a limit.
            values["memory.kmem.tcp.limit_in_bytes"] = tool_memory
        else:
            values = {"memory.max": memory, "memory.swap.max": 0}
        for name, value in values.items():
            if name in _LIMITS or (self._memory / name).exists():
                (self._memory / name).write_text(str(value))
        self._limit = memory

    def killed_for_memory(self) -> bool:
        return "oom_kill 0\n" not in self._events.read_text()

    async def remove(self) -> None:
        for folder in set(self._folders.values()):
            # Killed processes take a moment to leave.
            for delay in (0.002, 0.01, 0.05, 0.2, 1, 3):
                with contextlib.suppress(OSError):
                    folder.rmdir()
                if not folder.exists():
                    break
                await asyncio.sleep(delay)


class CgroupTree:
    """This server's groups. Making one also removes those that dead servers left."""

    def __init__(self) -> None:
        self._locked_dirs: dict[Path, LockedDir] = {}
        self._count = 0
        self._parent_group: Path | None = None
        try:
            self.version, own = _own_cgroups()
            if self.version == 1:
                for folder in dict.fromkeys(own.values()):
                    self._locked_dirs[folder] = LockedDir(folder, _remove_tree)
            else:
                with delegation.moved_to_leaf(own[""]) as group:
                    self._parent_group, own = group, dict.fromkeys(delegation.CONTROLLERS, group)
                    self._locked_dirs[group] = LockedDir(group, _remove_tree)
                    delegation.switch_controllers(self._locked_dirs[group].path, "+")
        except OSError as error:
            self.close()
            place = Path(error.filename).parent if error.filename else "this process's cgroup"
            raise NoCgroup(f"cannot use {place}: {error.strerror}") from None
        self._roots = {controller: self._locked_dirs[path].path for controller, path in own.items()}

    @property
    def lets_tools_swap(self) -> bool:
        """On v1, a swappiness of 0 keeps a group at its limit out of swap on any kernel."""
        if self.version == 1 or (self._roots["memory"] / "memory.swap.max").exists():
            return False
        return not re.search(r"SwapTotal:\s+0 ", Path("/proc/meminfo").read_text())

    def create(self) -> Cgroup:
        self._count += 1
        folders = {name: root / f"cell-{self._count}" for name, root in self._roots.items()}
        return Cgroup(self.version, folders)

    def close(self) -> None:
        for locked_dir in self._locked_dirs.values():
            locked_dir.release()
        if self._parent_group:
            delegation.restore(self._parent_group)


def _remove_tree(root: Path) -> None:
    for folder in [*(path for path in root.iterdir() if path.is_dir()), root]:
        folder.rmdir()


def _own_cgroups() -> tuple[int, dict[str, Path]]:
    """The cgroup version, and this process's folder for each controller; on v2, for ""."""
    folders = own_cgroups()
    if all(name in folders for name in _V1_CONTROLLERS):
        return 1, {name: folders[name] for name in _V1_CONTROLLERS}
    if "" in folders:
        return 2, {"": folders[""]}
    raise NoCgroup("no memory and pids controllers are mounted")
