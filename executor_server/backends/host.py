"""What the back ends that run the host's own interpreters have in common."""

import asyncio
import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Generic, TypeVar

from toolcell import FailedPreconditionError, UnavailableError
from toolcell._shared.locked_dir import LockedDir

from ..cellkit import kernel
from ..config.disk import reporting_full_disk
from ..model.runtime import Runtime
from ..packages.environments import Environment
from . import filesystem
from .base import CellSpec, ExitInfo
from .binds import refuse_special_files
from .package_folder import PackageFolder, link_tree

_NOBODY = 65534
# User ids that no distribution assigns. Each cell gets its own, so cells share no per-user kernel
# quota.
_SPARE_IDS = range(0x7000_0000, 0x7800_0000)

_Sandbox = TypeVar("_Sandbox", bound="HostSandbox")


def is_linux() -> bool:
    return sys.platform == "linux" and kernel.IS_LINUX and os.path.exists("/proc/self")


class HostSandbox(ABC):
    """A cell whose first process is a child of the server."""

    transport: asyncio.Transport
    base = ""
    single_use = False
    packages: PackageFolder | None = None
    # Gives a set's files on the file system of `packages`, so that they can be linked there.
    files_of: Callable[[Environment], Awaitable[Path]]

    def __init__(self) -> None:
        self.settings: dict[str, object] = {}
        self.environment: dict[str, str] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._output = kernel.memfd_create("cell-output")
        self._watch: int | None = None

    def spawn(
        self, command: list[str], stream: int, env: dict[str, str], pass_fds: Sequence[int] = ()
    ) -> None:
        # The parent-death signal fires when the spawning thread ends, so this must run on the event
        # loop's thread.
        self._process = subprocess.Popen(
            command,
            stdin=stream,
            stdout=stream,
            stderr=self._output,
            pass_fds=pass_fds,
            cwd="/",
            env=env,
            start_new_session=True,
        )

    def disconnect_when_first_process_exits(self, stream: socket.socket) -> None:
        """Close the stream when the first process dies, which makes the supervisor exit.

        The kernel's parent-death signal would not reach a supervisor that runs as another user.
        """

        def disconnect() -> None:
            self._stop_watching()
            with contextlib.suppress(OSError):  # Its remaining output can still be read.
                stream.shutdown(socket.SHUT_WR)

        assert self._process
        with contextlib.suppress(OSError):  # It needs Linux 5.3.
            self._watch = kernel.pidfd_open(self._process.pid)
            asyncio.get_running_loop().add_reader(self._watch, disconnect)

    def _stop_watching(self) -> None:
        if self._watch is not None:
            asyncio.get_running_loop().remove_reader(self._watch)
            os.close(self._watch)
            self._watch = None

    async def destroy(self) -> ExitInfo:
        self._stop_watching()
        if self._process:
            await self._end(self._process)
        output = os.pread(self._output, 4000, 0).decode(errors="replace").strip()
        os.close(self._output)
        if self.packages:
            await asyncio.to_thread(self.packages.remove)
        return await self._remove(output)

    async def add_packages(self, environment: Environment) -> None:
        assert self.packages
        parent = self.packages.path.parent
        try:
            with reporting_full_disk("a session's packages", parent):
                await asyncio.to_thread(self.packages.fill, await self.files_of(environment))
        except OSError as error:
            reason = str(error)[:300]  # It may list every file.
            raise UnavailableError(
                f"cannot put a session's packages in {parent}: {reason}."
            ) from None

    async def restrict(self, memory: int, tasks: int, tool_memory: int) -> None:
        self.change_limits(memory, tasks, tool_memory)

    @abstractmethod
    def change_limits(self, memory: int, tasks: int, tool_memory: int) -> None: ...

    @abstractmethod
    async def _end(self, first: subprocess.Popen[bytes]) -> None:
        """Kill the cell, and wait until it is gone."""

    @abstractmethod
    async def _remove(self, output: str) -> ExitInfo:
        """Remove what the ended cell had on the host."""


class HostBackend(ABC, Generic[_Sandbox]):
    name: str
    fixed_limits: tuple[str, ...] = ()
    is_remote = False
    tool_python = sys.executable
    cell_python: tuple[str, ...] = (os.path.realpath(sys.executable),)
    _folder: LockedDir

    def __init__(self) -> None:
        self._as_root = os.geteuid() == 0
        self._own_ids = self._as_root and _is_mapped(_SPARE_IDS)
        self._copies = weakref.WeakKeyDictionary[Runtime | Environment, dict[Path, Path]]()
        self._copying = asyncio.Lock()

    @abstractmethod
    def limitations(self) -> list[str]:
        """What the back end does not enforce in full on this host."""

    @abstractmethod
    def _new_sandbox(self) -> _Sandbox: ...

    @abstractmethod
    async def _start(self, sandbox: _Sandbox, spec: CellSpec, stream: int) -> None:
        """Spawn the sandbox's first process, and fill in its settings."""

    async def launch(self, spec: CellSpec, protocol: asyncio.Protocol) -> _Sandbox:
        if spec.binds:
            await asyncio.to_thread(refuse_special_files, spec.binds)
        async with contextlib.AsyncExitStack() as undo:
            sandbox = self._new_sandbox()
            undo.push_async_callback(sandbox.destroy)
            sandbox.environment = self._environment(spec.runtime)
            if spec.has_own_packages:
                sandbox.packages, sandbox.files_of = (
                    PackageFolder(self._folder.path),
                    self._linkable,
                )
                if spec.packages:
                    await sandbox.add_packages(spec.packages)
            ours, theirs = socket.socketpair()
            undo.enter_context(ours)
            with theirs:
                await self._start(sandbox, spec, theirs.fileno())
            loop = asyncio.get_running_loop()
            sandbox.transport, _ = await loop.create_unix_connection(lambda: protocol, sock=ours)
            sandbox.disconnect_when_first_process_exits(ours)
            undo.pop_all()
        return sandbox

    async def add_packages(self, runtime: Runtime, environment: Environment) -> None:
        """Nothing to do: cells read the folder where it is."""

    async def close(self) -> None:
        self._folder.release()

    async def check(self, runtime: Runtime) -> None:
        programs = [name for name in runtime.programs if not name.startswith("{")]
        absent = [name for name in programs if not filesystem.find_program(name)]
        absent += [name for name in runtime.python_modules if not find_spec(name)]
        if absent:
            raise FailedPreconditionError(
                f"{', '.join(absent)} is not installed. {runtime.install_hint}"
            )

    async def fingerprint(self, runtime: Runtime) -> object:
        paths = [os.path.realpath(self.expand(runtime, (name,))[0]) for name in runtime.programs]
        return [(path, os.path.getmtime(path)) for path in paths if os.path.exists(path)]

    def expand(self, runtime: Runtime, words: tuple[str, ...]) -> list[str]:
        expanded = [runtime.expand(word, sys.executable) for word in words]
        if not words[0].startswith("{"):
            expanded[0] = filesystem.find_program(words[0]) or words[0]
        return expanded

    def publish(self, runtime: Runtime, files: Mapping[str, bytes]) -> None:
        """Make the output of a runtime's `prepare` step visible to its cells, even running ones."""
        draft = self._folder.path / "draft"
        for name, content in files.items():
            draft.write_bytes(content)
            draft.chmod(0o644)
            target = self._prepared(runtime) / name
            target.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(target)

    async def _linkable(self, environment: Environment) -> Path:
        """Hard links cannot cross file systems. Then all sessions share one copy."""
        if environment.files.stat().st_dev == self._folder.path.stat().st_dev:
            return environment.files
        return await self._copy(environment.files, environment)

    async def _copy(self, folder: Path, owner: Runtime | Environment) -> Path:
        """A copy in the back end's own folder, which lasts as long as `owner`."""
        async with self._copying:
            copies = self._copies.setdefault(owner, {})
            if folder not in copies:
                copy = self._folder.path / secrets.token_hex(8)
                weakref.finalize(owner, shutil.rmtree, copy, ignore_errors=True)
                await asyncio.to_thread(link_tree, folder, copy)
                copies[folder] = copy
        return copies[folder]

    def _prepared(self, runtime: Runtime) -> Path:
        folder = self._folder.path / f"prepared-{runtime.name}"
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        return folder

    def _environment(self, runtime: Runtime) -> dict[str, str]:
        programs = [self.expand(runtime, (name,))[0] for name in runtime.programs]
        folders = [os.path.dirname(path) for path in programs if not path.startswith("/cell/")]
        path = dict.fromkeys([*filter(os.path.isabs, folders), *filesystem.SYSTEM_PATH.split(":")])
        env = {"PATH": ":".join(path)}
        if "{python}" in runtime.programs and filesystem.user_site():
            env["PYTHONUSERBASE"] = str(Path(filesystem.user_site() or "").parents[2])
        return env

    def _pick_user(self) -> int:
        return secrets.choice(_SPARE_IDS) if self._own_ids else _NOBODY


@contextlib.contextmanager
def reporting_missing_libseccomp() -> Iterator[None]:
    try:
        yield
    except (ImportError, RuntimeError, OSError) as error:
        raise UnavailableError(
            f"cannot build the seccomp filter: {error}. Run: apt-get install libseccomp2"
        ) from None


def _is_mapped(ids: range) -> bool:
    """Whether these user ids exist here. In a container's user namespace, few do."""
    rows = [line.split() for line in Path("/proc/self/uid_map").read_text().splitlines()]
    return any(int(first) <= ids[0] and ids[-1] < int(first) + int(n) for first, _, n in rows)
