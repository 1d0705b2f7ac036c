"""A lane's scratch space, which starts as setup left it, and what keeps other lanes out of it."""

import contextlib
import os
import stat
import sys

from .. import kernel, landlock
from ..folder import Folder
from ..paths import SCRATCH

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_LANES = f"{SCRATCH}/lanes"
_MAX_COPIED = 1 << 20  # A larger file is linked, and so is read-only.


def can_be_shared() -> bool:
    """Whether Landlock can keep calls out of each other's files and processes."""
    try:
        return landlock.version() >= landlock.ABI
    except OSError:
        return False


class LaneFolder(Folder):
    def limit_size(self, child: int, limit: int) -> None:
        """Its parent has the limit on a file's size. By now, the child's id may be another's."""
        self._limit = limit

    def close(self) -> None:
        self.end_file()


class OwnFolder(LaneFolder):
    """Below the cell's scratch space, for a lane that shares the cell."""

    def __init__(self, lane: int) -> None:
        root = f"{_LANES}/{lane}"
        devices = self._devices = {os.stat(SCRATCH).st_dev}
        os.makedirs(root)
        for name in ("work", "home"):
            self._mirror(f"{SCRATCH}/{name}", f"{root}/{name}")
        super().__init__([root], root)
        self._devices = devices  # The tool may have made `root` a link meanwhile.

    def ruleset(self, settings: "dict[str, Any]") -> int:
        """What the tool could read stays readable, but for the other lanes."""
        outside = settings.get("access") or {
            **{f"/{name}": landlock.READ for name in os.listdir("/")},
            "/dev": landlock.READ_AND_WRITE,
            "/dev/shm": landlock.OWN,
        }
        access = outside | {f"{SCRATCH}/{name}": landlock.READ for name in os.listdir(SCRATCH)}
        del access[SCRATCH], access[_LANES]
        return landlock.ruleset_for_lane(access | {self.root: landlock.OWN})

    def close(self) -> None:
        super().close()
        self._budget = sys.maxsize
        self._remove(self.root)

    def _mirror(self, source: str, target: str) -> None:
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode) and status.st_dev in self._devices:
            os.mkdir(target)
            for name in os.listdir(source):
                self._mirror(f"{source}/{name}", f"{target}/{name}")
        elif stat.S_ISREG(status.st_mode) and status.st_size <= _MAX_COPIED:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            copy = os.open(target, flags, stat.S_IMODE(status.st_mode))
            try:
                kernel.write_all(copy, b"".join(self._content(source, status.st_size)))
            finally:
                os.close(copy)
        else:
            os.symlink(source, target)


class SharedMemory:
    """/dev/shm is one folder for all lanes. Its usual users choose random names."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self._path = f"{SCRATCH}/shm" if "access" in settings else "/dev/shm"
        self._from_setup = set(os.listdir(self._path))

    def new_files(self) -> list[str]:
        names = set(os.listdir(self._path)) - self._from_setup
        return [f"{self._path}/{name}" for name in names]


def open_files(pid: int) -> list[tuple[int, str, int]]:
    """The descriptor, path and offset of each. Forks would share the offset, and any writes."""
    found = []
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            path, status = os.readlink(f"/proc/{pid}/fd/{name}"), os.stat(f"/proc/{pid}/fd/{name}")
            if int(name) > 3 and stat.S_ISREG(status.st_mode):
                path = path if status.st_nlink else f"/proc/self/fd/{name}"  # A temporary file.
                with open(f"/proc/{pid}/fdinfo/{name}", "rb") as facts:
                    found.append((int(name), path, int(facts.readline().split()[1])))
    return found
