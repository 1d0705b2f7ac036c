"""The `confined` back end: Landlock, seccomp and rlimits, with no privileges and no namespaces."""

import asyncio
import contextlib
import errno
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from toolcell import FailedPreconditionError, UnavailableError
from toolcell._shared.locked_dir import LockedDir

from ..cellkit import landlock
from ..cellkit.folder import remove_tree
from ..cellkit.paths import relocate
from ..config.hosts import hosts_file, stand_in_addresses
from ..model.mounts import overlap
from ..model.runtime import Runtime, enter_cellkit
from ..packages.environments import Environment
from . import filesystem, seccomp
from .base import CellSpec, ExitInfo
from .binds import Bind, for_supervisor
from .host import HostBackend, HostSandbox, reporting_missing_libseccomp

# Host files that programs expect to read. A `native` cell gets its own versions of them.
_SHARED_FILES = (
    *("/etc/passwd", "/etc/group", "/etc/hosts", "/etc/nsswitch.conf", "/etc/localtime"),
    *("/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/loadavg", "/proc/uptime"),
)
_NEEDED_CAPABILITIES = {
    "CHOWN": 0,
    "DAC_OVERRIDE": 1,
    "FOWNER": 3,
    "KILL": 5,
    "SETGID": 6,
    "SETUID": 7,
}


class ConfinedSandbox(HostSandbox):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.base = str(folder)

    def change_limits(self, memory: int, tasks: int, tool_memory: int) -> None:
        """Nothing to do: the watchdog inside has the limits."""

    async def _end(self, first: subprocess.Popen[bytes]) -> None:
        # The reaper exits once it has ended the cell's processes and emptied its scratch space.
        first.terminate()
        # Wait without a timeout: if the reaper were killed, the tool's processes would survive.
        delay = 0.001
        while first.poll() is None:
            await asyncio.sleep(delay)
            delay = min(2 * delay, 0.5)

    async def _remove(self, output: str) -> ExitInfo:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(remove_tree, self.base)
        return ExitInfo(out_of_memory=False, output=output)


class ConfinedBackend(HostBackend[ConfinedSandbox]):
    name = "confined"

    def __init__(self) -> None:
        self.landlock_version = _check_kernel()
        super().__init__()
        if self._as_root:
            _check_capabilities()
        with reporting_missing_libseccomp():
            kinds = ("plain", "build", "names")
            self._filters = {kind: seccomp.compile_confined(kind) for kind in kinds}
        try:
            self._folder = LockedDir(Path(tempfile.gettempdir()).resolve(), remove_tree)
        except OSError as error:
            raise UnavailableError(
                f"the confined back end needs a folder for its cells: {error}. Set TMPDIR to one."
            ) from None
        if self._as_root:
            self._folder.path.chmod(0o711)

    def limitations(self) -> list[str]:
        limits = "memory and scratch" if self._own_ids else "memory, scratch and process"
        found = [
            "tools can learn whether any path exists, and its size, owner and times.",
            f"a watchdog enforces {limits} limits. A tool can pass them for a moment, and one "
            "that tries to can hide memory and disk space from it.",
            "tools have $TMPDIR, but no /tmp or /proc/self, and cannot listen on a port.",
        ]
        if not self._as_root:
            found.append(
                "tools run as the server's user: only Landlock and seccomp separate them from it."
            )
        return found

    def _new_sandbox(self) -> ConfinedSandbox:
        # A tool can check whether any path exists, so this name must be unguessable.
        return ConfinedSandbox(self._folder.path / secrets.token_hex(8))

    async def _start(self, sandbox: ConfinedSandbox, spec: CellSpec, stream: int) -> None:
        binds = [self._in_place(bind) for bind in spec.binds if not bind.is_submount]
        folders = await self._own_folders(sandbox, spec)
        user = self._pick_user() if self._as_root else None
        scratch, cell = Path(sandbox.base, "scratch"), Path(sandbox.base, "cell")
        access = self._access(spec.runtime, folders) | {str(scratch): landlock.OWN}
        for folder in (scratch.parent, cell):
            folder.mkdir()
            folder.chmod(0o755)
        for name, folder in folders.items():
            (cell / name).symlink_to(folder)
        scratch.mkdir(0o700)
        if user:
            os.chown(scratch, user, user)
        programs = [self.expand(spec.runtime, (name,))[0] for name in spec.runtime.programs]
        has_names = bool(stand_in_addresses(spec.grants.network))
        kind = "names" if has_names else "build" if spec.build else "plain"
        sandbox.settings = self._filters[kind] | {
            "hosts": hosts_file(spec.grants.network).encode() * has_names,
            "user": user,
            "access": access | {str(cell): landlock.READ},
            "needed": [str(scratch), *self.cell_python, *filter(os.path.exists, programs)],
            "mounts": for_supervisor(binds),
            "counters": [],
            "limit_processes": self._own_ids,
        }
        command = enter_cellkit(self.cell_python, "confined.reaper")
        command[-1] = relocate(command[-1], sandbox.base)
        sandbox.spawn(command, stream, {"TOOLCELL_SCRATCH": str(scratch)})

    def _in_place(self, bind: Bind) -> Bind:
        """With no mount namespace, Landlock can open a folder to a tool, but cannot move it."""
        if os.path.realpath(bind.target) != bind.path:
            raise FailedPreconditionError(
                f"mounts: the confined back end cannot show a folder at another path, such as "
                f'"{bind.target}". Mount it at its own, as in "{bind.path}" = "{bind.path}", or '
                f"make {bind.target} a link to it on the server."
            )
        if overlap(bind.path, [str(self._folder.path)]):
            raise FailedPreconditionError(
                f'mounts: the confined back end keeps its cells in "{bind.path}". Mount another '
                "folder, or set the server's TMPDIR to one outside it."
            )
        return bind

    def _access(self, runtime: Runtime, folders: dict[str, Path]) -> dict[str, int]:
        readable = {*map(Path, filesystem.host_paths(runtime)), *map(Path, _SHARED_FILES)}
        readable |= {*Path("/etc").glob("python3*"), *folders.values()}
        for path in readable:
            if self._folder.path.is_relative_to(os.path.realpath(path)):
                raise UnavailableError(
                    f"cells are kept in {self._folder.path}, and every tool may read {path}. "
                    "Set TMPDIR to a folder outside that."
                )
        devices = {f"/dev/{name}": landlock.READ_AND_WRITE for name in filesystem.DEVICES}
        return dict.fromkeys(map(str, readable), landlock.READ) | devices

    async def _own_folders(self, sandbox: ConfinedSandbox, spec: CellSpec) -> dict[str, Path]:
        folders = {
            name: await self._readable_by_tools(folder, spec.runtime)
            for name, folder in filesystem.own_folders(spec.runtime).items()
        }
        if sandbox.packages:
            folders["packages"] = sandbox.packages.path
        elif spec.packages:
            folders["packages"] = await self._readable_by_tools(spec.packages.files, spec.packages)
        return folders | {"prepared": self._prepared(spec.runtime)}

    async def _readable_by_tools(self, folder: Path, owner: Runtime | Environment) -> Path:
        """Copy the folder if the tools' user cannot reach it, as when it is below /root."""
        if not self._as_root or all(
            above.stat().st_mode & 1 for above in (folder, *folder.parents)
        ):
            return folder
        return await self._copy(folder, owner)


def _check_kernel() -> int:
    """Returns Landlock's version."""
    if sys.platform != "linux" or sys.maxsize < 1 << 32:
        raise UnavailableError("the confined back end needs 64-bit Linux.")
    needs = f"the confined back end needs Landlock version {landlock.ABI} (Linux 6.12 or later)"
    release = os.uname().release
    try:
        version = landlock.version()
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            why = "it is turned off. Add landlock to the kernel's lsm= boot parameter."
        else:
            why = (
                f"Linux {release} has none, or a seccomp profile blocks it ({error.strerror}). "
                "Use a newer kernel or container engine, or another back end."
            )
        raise UnavailableError(f"{needs}, and {why}") from None
    if version < landlock.ABI:
        raise UnavailableError(
            f"{needs}, to keep tools from signalling other processes, and Linux {release} has "
            f"version {version}. Use a newer kernel, or another back end."
        )
    return version


def _check_capabilities() -> None:
    held = int(re.findall(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[0], 16)
    if lacking := [name for name, bit in _NEEDED_CAPABILITIES.items() if not held >> bit & 1]:
        raise UnavailableError(
            "the confined back end never runs tools as root, and this root lacks the capabilities "
            f"to run them as another user: {', '.join(lacking)}. Run the server as an ordinary "
            "user, which needs none."
        )
