"""The `native` back end: bubblewrap namespaces, with seccomp and a cgroup or the watchdog."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from toolcell import UnavailableError
from toolcell._shared.locked_dir import LockedDir

from ..cellkit import kernel
from ..cellkit.wire import SHIELDED_IDS
from ..config.hosts import hosts_file
from ..model.runtime import enter_cellkit
from . import filesystem
from .base import START_MEMORY, START_TASKS, CellSpec, ExitInfo
from .binds import for_supervisor
from .cgroups import Cgroup, CgroupTree
from .delegation import NoCgroup
from .host import HostBackend, HostSandbox, reporting_missing_libseccomp
from .seccomp import compile_filter

_JOIN_CGROUP = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'

_SWAP_NOT_COUNTED = (
    "this kernel does not count swap, so a tool can pass its memory limit by swapping. "
    "Boot with swapaccount=1, or turn swap off."
)

_FIXES = {
    "uid map|user namespace|new namespace|RTM_NEWADDR|namespace failed|make / slave": (
        "This host does not let bubblewrap make namespaces. On Ubuntu 24.04 and later, give "
        "bwrap an AppArmor profile (see docs/guides/hosts.md). Elsewhere, set the sysctls "
        "kernel.unprivileged_userns_clone=1 and user.max_user_namespaces above 0. In a container, "
        "the engine's seccomp and AppArmor profiles must allow namespaces; or see "
        "docs/reference/backends.md."
    ),
    "mount proc": (
        "Parts of /proc are masked here, as in a default container, so a new one cannot be "
        "mounted. Run the container with --security-opt systempaths=unconfined, or see "
        "docs/reference/backends.md."
    ),
    "Unknown option --size": "Install bubblewrap 0.7 or later.",
    "setuid mode|setuid use": "bwrap must not be setuid root. Run: chmod u-s $(command -v bwrap)",
    "Permission denied|No module named": (
        "Under a root server, tools run as a user without privileges, which must be able to read "
        "the interpreter and toolcell's own files: chmod -R o+rX them."
    ),
}


class NativeSandbox(HostSandbox):
    cgroup: Cgroup | None = None

    def change_limits(self, memory: int, tasks: int, tool_memory: int) -> None:
        if self.cgroup:
            self.cgroup.restrict(memory, tasks + 1, tool_memory)  # One more for bubblewrap itself.

    async def _end(self, first: subprocess.Popen[bytes]) -> None:
        # bubblewrap's one child is the cell's PID 1. If that dies first, bubblewrap reaps it, which
        # happens only once the whole namespace is empty.
        children = Path(f"/proc/{first.pid}/task/{first.pid}/children")
        for delay in (0.001, 0.002, 0.005, 0.01, 0.03, 0.1, 0.3, 1, 3):
            if first.poll() is not None:
                return
            with contextlib.suppress(OSError):
                for pid in children.read_text().split():
                    os.kill(int(pid), signal.SIGKILL)
            await asyncio.sleep(delay)
        first.kill()
        await asyncio.to_thread(first.wait)

    async def _remove(self, output: str) -> ExitInfo:
        fix = next((fix for symptom, fix in _FIXES.items() if re.search(symptom, output)), "")
        out_of_memory = False
        if self.cgroup:
            out_of_memory = self.cgroup.killed_for_memory()
            await self.cgroup.remove()
        return ExitInfo(out_of_memory, f"{output} {fix}".strip())


class NativeBackend(HostBackend[NativeSandbox]):
    name = "native"
    # Nothing in a cell has the privilege to resize its tmpfs.
    fixed_limits: tuple[str, ...] = ("scratch",)

    def __init__(self, use_cgroups: bool) -> None:
        if sys.platform != "linux":
            raise UnavailableError("the native back end needs Linux.")
        super().__init__()
        self._bwrap = _require("bwrap", "bubblewrap")
        self._setpriv = os.path.realpath(_require("setpriv", "util-linux")) if self._as_root else ""
        self._cgroups: CgroupTree | None = None
        self._no_cgroup = NoCgroup("cgroups are turned off", "Leave `cgroups` on to use one.")
        with contextlib.ExitStack() as undo:
            try:
                if use_cgroups:
                    self._cgroups = CgroupTree()
                    undo.callback(self._cgroups.close)
            except NoCgroup as error:
                self._no_cgroup = error
            with reporting_missing_libseccomp():
                self._seccomp = compile_filter(SHIELDED_IDS, has_cgroup=bool(self._cgroups))
            self._folder = LockedDir(Path(tempfile.gettempdir()), shutil.rmtree)
            undo.pop_all()

    @property
    def cgroup_version(self) -> int | None:
        return self._cgroups.version if self._cgroups else None

    @property
    def counts_processes_by_user(self) -> bool:
        """Whether RLIMIT_NPROC covers just one cell. Per namespace, that needs Linux 5.14."""
        release = tuple(int(part) for part in re.findall(r"\d+", os.uname().release)[:2])
        return self._own_ids if self._as_root else release >= (5, 14)

    def limitations(self) -> list[str]:
        if self._cgroups:
            return [_SWAP_NOT_COUNTED] if self._cgroups.lets_tools_swap else []
        what = "memory" if self.counts_processes_by_user else "memory and process"
        return [
            f"there is no cgroup ({self._no_cgroup}), so a watchdog enforces {what} limits. "
            "A tool can pass them for a moment, and kernel memory is not counted. "
            + self._no_cgroup.fix
        ]

    async def close(self) -> None:
        await super().close()
        if self._cgroups:
            self._cgroups.close()

    def _new_sandbox(self) -> NativeSandbox:
        return NativeSandbox()

    async def _start(self, sandbox: NativeSandbox, spec: CellSpec, stream: int) -> None:
        cgroup = sandbox.cgroup = self._cgroups.create() if self._cgroups else None
        await sandbox.restrict(START_MEMORY, START_TASKS, START_MEMORY)
        user = self._pick_user()
        command = (
            ["/bin/sh", "-c", _JOIN_CGROUP, "sh", *cgroup.entry_files(), "--"] if cgroup else []
        )
        command += [self._bwrap, *self._isolation(user), *self._mount_arguments(sandbox, spec)]
        with contextlib.ExitStack() as opened:
            counters = [_open(opened, path) for path in cgroup.counter_files()] if cgroup else []
            etc = {_in_memory(opened, text): path for path, text in _etc_files(user, spec).items()}
            for fd, path in etc.items():
                command += ["--perms", "0644", "--file", str(fd), path]
            command += ["--remount-ro", "/", "--chdir", "/", "--", *self._drop_root(user)]
            command += enter_cellkit(self.cell_python, "supervisor")
            sandbox.spawn(command, stream, {}, [*counters, *etc])
        sandbox.settings = {
            "seccomp": self._seccomp,
            "scratch": ["/scratch"],
            "mounts": for_supervisor(spec.binds),
            "counters": counters,
            "limit_processes": not cgroup and self.counts_processes_by_user,
        }

    def _isolation(self, user: int) -> list[str]:
        arguments = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
        arguments += ["--unshare-cgroup-try", "--hostname", "cell", "--as-pid-1"]
        arguments += ["--die-with-parent", "--new-session", "--cap-drop", "ALL"]
        if not self._as_root:
            return [*arguments, "--unshare-user", "--uid", str(user), "--gid", str(user)]
        # In a user namespace of root's, any uid would still be the host's root. These three
        # capabilities last only until setpriv has changed the user.
        for capability in ("CAP_SETUID", "CAP_SETGID", "CAP_SETPCAP"):
            arguments += ["--cap-add", capability]
        return arguments

    def _drop_root(self, user: int) -> list[str]:
        if not self._as_root:
            return []
        identity = [f"--reuid={user}", f"--regid={user}", "--clear-groups"]
        privileges = ["--inh-caps=-all", "--bounding-set=-all", "--no-new-privs"]
        return [self._setpriv, *identity, *privileges, "--pdeathsig=keep"]

    def _mount_arguments(self, sandbox: NativeSandbox, spec: CellSpec) -> list[str]:
        folders = {"prepared": self._prepared(spec.runtime)}
        if sandbox.packages:
            folders["packages"] = sandbox.packages.path
        elif spec.packages:
            folders["packages"] = spec.packages.files
        own = filesystem.mount_arguments(spec.runtime, spec.scratch, folders)
        return own + filesystem.bind_arguments(spec.runtime, spec.binds)


def _require(program: str, package: str) -> str:
    found = filesystem.find_program(program)
    if not found:
        raise UnavailableError(f"{program} is not installed. Run: apt-get install {package}")
    return found


def _etc_files(user: int, spec: CellSpec) -> dict[str, str]:
    return {
        "/etc/passwd": f"tool:x:{user}:{user}::/scratch/home:/bin/sh\n",
        "/etc/group": f"tool:x:{user}:\n",
        "/etc/hosts": hosts_file(spec.grants.network),
    }


def _open(opened: contextlib.ExitStack, path: Path) -> int:
    return opened.enter_context(path.open("rb", buffering=0)).fileno()


def _in_memory(opened: contextlib.ExitStack, text: str) -> int:
    fd = kernel.memfd_create("etc")
    opened.callback(os.close, fd)
    os.pwrite(fd, text.encode(), 0)
    return fd
