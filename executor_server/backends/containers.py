"""The `docker` back end: one locked-down container for each cell, spoken to over its stdin."""

import asyncio
import contextlib
import os
import re
import shutil
import socket
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from docker.errors import APIError

from toolcell import FailedPreconditionError, ToolcellError, UnavailableError
from toolcell._shared.locked_dir import LockedDir

from ..config.disk import reporting_full_disk
from ..config.hosts import stand_in_addresses
from ..config.settings import Settings
from ..model.mounts import check_target
from ..model.runtime import Runtime, enter_cellkit
from ..packages.environments import Environment
from .attachment import Demultiplexer, plain_socket
from .base import START_MEMORY, START_TASKS, CellSpec, ExitInfo
from .binds import for_supervisor, refuse_special_files
from .docker_kit.layout import KIT_PYTHON, SECCOMP, USER, VOLUME
from .engine import Engine
from .images import Images

# Servers with the same value share a temporary folder, so each can tell if another is alive.
_HOST_LABEL = "toolcell.host"
_OWNER_LABEL = "toolcell.owner"
_CLEANUP_SECONDS = 2
_READ_ONLY_TMPFS = "ro,size=4k"
# gVisor cannot change a running container's limits. This is for its kernel and the warm parent.
_GVISOR_MEMORY = 1 << 30
_GVISOR_LIMITATIONS = [
    "gVisor lets a tool open its supervisor's descriptors, so each cell serves only one call or "
    "session, which is slower.",
    "under gVisor a watchdog enforces the memory limit, and the kernel stops a cell only 1 GiB "
    "above it.",
]


class Container:
    transport: asyncio.Transport
    base = ""

    def __init__(self, backend: "DockerBackend", stream: Demultiplexer) -> None:
        self.name = f"toolcell-{uuid.uuid4().hex[:16]}"
        self.settings: dict[str, object] = {
            "seccomp": SECCOMP,
            "scratch": ["/scratch", "/dev/shm"],
            "counters": [] if backend.gvisor else "/sys/fs/cgroup",
            "limit_processes": backend.gvisor,
            "gvisor": backend.gvisor,
        }
        self.single_use = backend.gvisor
        self.environment: dict[str, str] = {}
        self._backend, self._stream = backend, stream
        backend.in_use.add(self.name)

    async def restrict(self, memory: int, tasks: int, tool_memory: int) -> None:
        if not self._backend.gvisor:
            await self._backend.engine.in_thread(self._update, memory, tasks)

    def change_limits(self, memory: int, tasks: int, tool_memory: int) -> None:
        raise OSError("a container keeps the limits that it started with")

    async def add_packages(self, environment: Environment) -> None:
        backend = self._backend
        await backend.engine.in_thread(backend.images.replace_packages, self.name, environment)

    async def destroy(self) -> ExitInfo:
        output = self._stream.errors.decode(errors="replace").strip()
        try:
            out_of_memory = await self._backend.engine.in_thread(self._remove)
        except ToolcellError as error:
            self._backend.in_use.discard(self.name)
            self._backend.remove_orphans_later()
            return ExitInfo(False, output, backend_failure=str(error))
        self._backend.in_use.discard(self.name)
        return ExitInfo(out_of_memory, output)

    def _update(self, memory: int, tasks: int) -> None:
        limits = {
            "Memory": memory,
            "MemorySwap": memory,
            "PidsLimit": tasks + self._backend.spare_tasks,
        }
        with self._backend.engine.api() as api:
            # The library's own method cannot set PidsLimit.
            url = f"{api.base_url}/v{api.api_version}/containers/{self.name}/update"
            response = api.post(url, json=limits, timeout=api.timeout)
            if not response.ok:
                raise FailedPreconditionError(f"cannot set a container's limits: {response.text}")

    def _remove(self) -> bool:
        """Returns whether the kernel killed something in it for memory."""
        with self._backend.engine.api() as api:
            try:
                api.remove_container(self.name, force=True, v=True)
            except APIError as error:
                # It is already removed, or being removed: AutoRemove acts when its stream closes.
                if error.status_code not in (404, 409):
                    raise
        return self._stream.ended_by_engine and self._backend.engine.has_event("oom", self.name)


class DockerBackend:
    name = "docker"
    tool_python = "python3"
    # Asking the engine to change a container's limits takes many times as long as a small call.
    fixed_limits: tuple[str, ...] = ("memory", "processes", "scratch", "logs")
    cell_python: tuple[str, ...] = KIT_PYTHON

    def __init__(self, settings: Settings) -> None:
        self.engine = Engine()
        self.images = Images(self.engine, settings.base_image)
        self.in_use: set[str] = set()
        self.may_have_orphans = False
        self._cleanup: asyncio.Task[None] | None = None
        self._oci_runtime = settings.oci_runtime
        self.gvisor = False  # `check_engine` finds out.
        # Another OCI runtime may count its own threads against the container.
        self.spare_tasks = 0 if settings.oci_runtime in (None, "runc", "crun") else 256
        temporary = Path(tempfile.gettempdir())
        with reporting_full_disk("the server's own files", temporary):
            self._locked_dir = LockedDir(temporary, shutil.rmtree)
        folder = temporary.stat()
        host = f"{socket.gethostname()} {os.geteuid()} {folder.st_dev} {folder.st_ino}"
        self._labels = {_HOST_LABEL: host, _OWNER_LABEL: str(self._locked_dir.path)}
        self._checked_engine = False

    @property
    def is_remote(self) -> bool:
        return urlsplit(self.engine.address).hostname not in (None, "localhost", "127.0.0.1", "::1")

    async def check(self, runtime: Runtime) -> None:
        await self.engine.in_thread(self._check, runtime)

    async def fingerprint(self, runtime: Runtime) -> object:
        return (await self.engine.in_thread(self.images.inspect, runtime))["Id"]

    def expand(self, runtime: Runtime, words: tuple[str, ...]) -> list[str]:
        return [runtime.expand(word, self.tool_python) for word in words]

    async def add_packages(self, runtime: Runtime, environment: Environment) -> None:
        await self.engine.in_thread(self.images.with_packages, runtime, environment)

    async def launch(self, spec: CellSpec, protocol: asyncio.Protocol) -> Container:
        stream = Demultiplexer(protocol)
        container = Container(self, stream)
        try:
            attached = await self.engine.in_thread(self._start, container, spec)
            loop = asyncio.get_running_loop()
            container.transport, _ = await loop.create_connection(lambda: stream, sock=attached)
        except BaseException:
            await container.destroy()
            raise
        return container

    def remove_orphans_later(self) -> None:
        """The next start removes them, but an idle server may never start another container."""
        self.may_have_orphans = True
        if not self._cleanup or self._cleanup.done():
            self._cleanup = asyncio.create_task(self._retry_removals())

    async def _retry_removals(self) -> None:
        while self.may_have_orphans:
            await asyncio.sleep(_CLEANUP_SECONDS)
            try:
                await self.engine.in_thread(self._remove_orphans)
            except ToolcellError:
                self.may_have_orphans = True

    async def close(self) -> None:
        if self._cleanup:
            self._cleanup.cancel()
        with contextlib.suppress(ToolcellError):
            if self._checked_engine:
                await self.engine.in_thread(self._remove_orphans)
        self.engine.close()
        self._locked_dir.release()

    def _check(self, runtime: Runtime) -> None:
        if runtime.mounts and runtime.image:
            raise FailedPreconditionError("it has `mounts`, which containers do not support.")
        self._check_engine_once()
        self.images.inspect(runtime)

    def _check_engine_once(self) -> None:
        if not self._checked_engine:
            self.check_engine()
            self._checked_engine = True

    def check_engine(self) -> str:
        """Raises if the engine cannot hold cells. Otherwise describes it."""
        with self.engine.api() as api:
            info = api.info()
            if info.get("OSType") != "linux" or not (info["MemoryLimit"] and info.get("PidsLimit")):
                raise UnavailableError(
                    "the Docker engine cannot limit the memory and processes of Linux containers. "
                    "A rootless engine needs cgroup v2 with delegation."
                )
            for part in api.version().get("Components") or ():
                version = [*map(int, re.findall(r"\d+", part["Version"])[:2])]
                if part["Name"] == "Podman Engine" and version < [5, 1]:
                    raise FailedPreconditionError(
                        f"Podman {part['Version']} cannot change a running container's limits. "
                        "Upgrade it to 5.1 or later."
                    )
            if self._oci_runtime and self._oci_runtime not in info["Runtimes"]:
                raise FailedPreconditionError(
                    f'the Docker engine has no OCI runtime "{self._oci_runtime}". '
                    f"It has: {', '.join(sorted(info['Runtimes']))}."
                )
        self._remove_orphans()
        oci_runtime = self._oci_runtime or info["DefaultRuntime"]
        entry = info["Runtimes"].get(oci_runtime) or {}
        self.gvisor = "runsc" in f"{oci_runtime} {entry.get('path')} {entry.get('runtimeType')}"
        engine = f"engine {info['ServerVersion']} with {oci_runtime}"
        kernel = "; gVisor gives each cell a kernel of its own" * self.gvisor
        return f"{engine}, on Linux {info['KernelVersion']}{kernel}"

    def limitations(self) -> list[str]:
        self._check_engine_once()
        return _GVISOR_LIMITATIONS * self.gvisor + self.engine.limitations(self.gvisor)

    def _remove_orphans(self) -> None:
        """Remove containers left by a killed server, or by an engine that crashed removing them."""
        with self.engine.api() as api:
            label = f"{_HOST_LABEL}={self._labels[_HOST_LABEL]}"
            found = api.containers(all=True, filters={"label": label})
            self.may_have_orphans = False
            for orphan in filter(self._is_orphan, found):
                try:
                    api.remove_container(orphan["Id"], force=True, v=True)
                except APIError as error:
                    # After a crash, an engine may go on listing one that it no longer has.
                    self.may_have_orphans |= error.status_code != 404

    def _is_orphan(self, container: dict[str, Any]) -> bool:
        owner = container["Labels"][_OWNER_LABEL]
        if owner != self._labels[_OWNER_LABEL]:
            return not os.path.exists(owner)
        return self.in_use.isdisjoint(name.lstrip("/") for name in container["Names"] or ())

    def _start(self, container: Container, spec: CellSpec) -> socket.socket:
        if self.may_have_orphans:
            self._remove_orphans()
        runtime = spec.runtime
        image = self.images.inspect(runtime)
        if spec.packages:
            image = self.images.with_packages(runtime, spec.packages)
        container.environment = dict(
            pair.partition("=")[::2] for pair in image["Config"].get("Env") or []
        )
        if spec.binds:
            self._check_binds(container, spec)
        with self.engine.api() as api:
            api.create_container_from_config(self._configuration(spec, image), container.name)
            streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
            attached = plain_socket(api.attach_socket(container.name, streams))
            try:
                api.start(container.name)
            except BaseException:
                attached.close()
                raise
        return attached

    def _check_binds(self, container: Container, spec: CellSpec) -> None:
        if self.is_remote:
            raise FailedPreconditionError(
                "mounts: the docker back end cannot mount the server's folders when its engine is "
                "on another machine. Use a local engine, or put the files in the runtime's image."
            )
        # Such as PYTHONPATH: the warm parent must not find programs or libraries in a mount.
        paths = [value for name, value in container.environment.items() if name.endswith("PATH")]
        searched = filter(os.path.isabs, ":".join(paths).split(":"))
        needed = [*searched, *map(str, spec.runtime.mounts)]
        for bind in spec.binds:
            check_target(bind.target, needed, f"which {spec.runtime.name}'s image needs")
        refuse_special_files(spec.binds)
        same_kernel = sys.platform == "linux" and not self.gvisor
        container.settings["mounts"] = for_supervisor(spec.binds, same_kernel)

    def _configuration(self, spec: CellSpec, image: dict[str, Any]) -> dict[str, Any]:
        # An image's volumes and the message queue folder would be writable, and never wiped.
        tmpfs = dict.fromkeys(
            [*(image["Config"].get("Volumes") or ()), "/dev/mqueue"], _READ_ONLY_TMPFS
        )
        for bind in spec.binds:
            tmpfs.pop(bind.target, None)
        memory, tasks = START_MEMORY, START_TASKS + self.spare_tasks
        if self.gvisor:  # Each of a tool's tasks takes a few of the host's.
            memory, tasks = spec.memory + _GVISOR_MEMORY, tasks + 4 * spec.processes
        tmpfs["/scratch"] = f"rw,exec,nosuid,nodev,mode=0777,size={spec.scratch}"
        if self.gvisor:  # Otherwise it mounts one of its own there, with no limit.
            tmpfs["/tmp"] = tmpfs["/scratch"].replace("0777", "1777")
        return {
            "Image": image["Id"],
            "Entrypoint": enter_cellkit(KIT_PYTHON, "supervisor"),
            "Cmd": [],
            "WorkingDir": "/",
            "User": f"{USER}:{USER}",
            "Hostname": "cell",
            "Labels": self._labels,
            # It has no name, so it goes with the container. It starts with the image's packages.
            "Volumes": {VOLUME: {}} if spec.has_own_packages else {},
            "Healthcheck": {"Test": ["NONE"]},
            # PID 1 ignores SIGTERM, so an engine that stops or restarts would wait 10 s for it.
            "StopSignal": "SIGKILL",
            # When the server's stream closes, so does stdin, and the container ends.
            "OpenStdin": True,
            "StdinOnce": True,
            **dict.fromkeys(("AttachStdin", "AttachStdout", "AttachStderr"), True),
            "HostConfig": {
                "AutoRemove": True,
                "Runtime": self._oci_runtime or "",
                "NetworkMode": "none",
                "ExtraHosts": [*map(":".join, stand_in_addresses(spec.grants.network).items())],
                "IpcMode": "private",
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "ReadonlyRootfs": True,
                "Init": False,
                "Tmpfs": tmpfs,
                # Before Docker 25, a sub-mount stays writable unless it is listed as well.
                "Mounts": [
                    {"Type": "bind", "Source": bind.path, "Target": bind.target, "ReadOnly": True}
                    for bind in spec.binds
                ],
                "ShmSize": spec.scratch,
                "Memory": memory,
                "MemorySwap": memory,
                "PidsLimit": tasks,
                # Otherwise the engine would write every payload to its disk.
                "LogConfig": {"Type": "none"},
            },
        }
