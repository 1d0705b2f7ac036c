"""Builds environments, each once, by running a runtime's package commands in a cell."""

import asyncio
import contextlib
import hashlib
import logging
import ssl
import tarfile
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from toolcell import FailedPreconditionError, UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.quota import Quota
from ..backends.base import Backend, CellSpec, fixed_limits
from ..cellkit import wire
from ..cellkit.kernel import write_all
from ..cells.backend_choice import Backends
from ..cells.jobs import Job, StagedFile
from ..cells.pool import Pool
from ..config.disk import reporting_full_disk
from ..config.hosts import HostRule, format_host
from ..config.settings import MIB, Settings
from ..egress.policy import PackagePolicy
from ..egress.proxy import Proxy
from ..model.limits import CallLimits
from ..model.program import Program
from ..model.runtime import PackageRecipe, Runtime, enter_cellkit
from ..packages.environments import FORMAT_VERSION, Environment, EnvironmentStore, Record
from .job_builder import command_header
from .outcome import require_finished, to_result

# This logger is shown even where other INFO messages are not, as in `toolcell run`.
log = logging.getLogger("toolcell.progress")

Progress = Callable[[str], None]


@dataclass(frozen=True)
class PackageSet:
    tenant: str
    backend: Backend
    runtime: Runtime
    requirements: tuple[str, ...]
    lock: str | None  # Set only if it is not the one that this host has for these requirements.

    def __str__(self) -> str:
        return f"{', '.join(self.requirements)} for {self.runtime.name}"


@dataclass
class _Install:
    task: asyncio.Task[Environment]
    listeners: list[Progress] = field(default_factory=lambda: [log.info])
    callers: int = 0
    has_begun: bool = False
    is_charged: bool = False


class Installer:
    def __init__(
        self, settings: Settings, backends: Backends, pool: Pool, quotas: Mapping[str, Quota]
    ) -> None:
        self._settings, self._backends, self._pool, self._quotas = settings, backends, pool, quotas
        self._store = EnvironmentStore(settings.packages_folder)
        # A program holds on to its packages, so that they are not pruned.
        self._by_program = weakref.WeakKeyDictionary[Program, Environment]()
        self._open = weakref.WeakValueDictionary[PackageSet, Environment]()
        self._running: dict[PackageSet, _Install] = {}
        # At most two installs for each tenant at once, since each holds a cell for minutes.
        self._semaphores = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(2))

    async def install(
        self, tenant: str, program: Program, progress: Progress | None = None
    ) -> Environment | None:
        if not program.dependencies:
            return None
        if program not in self._by_program:
            backend = await self._backends.choose(program.runtime, program.backend)
            lock = program.lock
            if lock is not None and lock == self.read_lock(tenant, program):
                lock = None
            wanted = PackageSet(tenant, backend, program.runtime, program.dependencies, lock)
            self._by_program[program] = await self._ensure(wanted, progress)
        return self._by_program[program]

    def versions(self, program: Program) -> dict[str, str]:
        environment = self._by_program.get(program)
        return environment.versions if environment else {}

    def read_lock(self, tenant: str, program: Program) -> str | None:
        """The record of the versions that `install` chose, for `seed_lock` on another host."""
        return self._store.read_lock(_lock_key(tenant, program.runtime, program.dependencies))

    def is_forgotten_since(self, tenant: str, program: Program, since: float) -> bool:
        key = _lock_key(tenant, program.runtime, program.dependencies)
        keys = (key, _digest(key, program.lock))
        return any(self._store.is_forgotten_since(each, since) for each in keys)

    async def seed_lock(self, tenant: str, program: Program, lock: str) -> None:
        """Have `install` take these versions, unless this host has already chosen its own."""
        if self.read_lock(tenant, program) is None:
            key = _lock_key(tenant, program.runtime, program.dependencies)
            with self._reporting_disk_errors():
                async with self._store.build_folder(key) as folder:
                    add = self._store.add_lock
                    await asyncio.to_thread(add, folder, key, program.dependencies, lock)

    @contextlib.contextmanager
    def _reporting_disk_errors(self) -> Iterator[None]:
        try:
            with reporting_full_disk("packages", self._store.folder):
                yield
        except OSError as error:
            raise UnavailableError(
                f"cannot keep packages in {self._store.folder}: {error}."
            ) from None

    async def _ensure(self, wanted: PackageSet, progress: Progress | None) -> Environment:
        if environment := self._open.get(wanted):
            return environment
        if wanted not in self._running:
            task = asyncio.create_task(self._provide(wanted))
            task.add_done_callback(lambda task: self._finished(wanted, task))
            self._running[wanted] = _Install(task)
        install = self._running[wanted]
        if progress:
            install.listeners.append(progress)
        install.callers += 1
        try:
            return await asyncio.shield(install.task)
        finally:
            install.callers -= 1
            if not (install.callers or install.task.done()):
                self._abandon(wanted, install)

    def _abandon(self, wanted: PackageSet, install: _Install) -> None:
        """An install that has begun goes on, for the caller's next try, at its tenant's cost."""
        if not install.has_begun:
            del self._running[wanted]
            install.task.cancel()
        elif (quota := self._quotas.get(wanted.tenant)) and not install.is_charged:
            install.is_charged = True
            quota.charge(install.task)

    def _finished(self, wanted: PackageSet, task: asyncio.Task[Environment]) -> None:
        if wanted in self._running and self._running[wanted].task is task:
            del self._running[wanted]
        if not (task.cancelled() or task.exception()):
            self._open[wanted] = task.result()

    async def _provide(self, wanted: PackageSet) -> Environment:
        lock_key = _lock_key(wanted.tenant, wanted.runtime, wanted.requirements)
        if wanted.lock is not None:
            lock_key = _digest(lock_key, wanted.lock)
        # Packages are built for one interpreter. For a new one, the same versions are built again.
        # They also are when the runtime has changed what it makes of them.
        built_for = [await wanted.backend.fingerprint(wanted.runtime)]
        if wanted.runtime.packages and wanted.runtime.packages.revision:
            built_for.append(wanted.runtime.packages.revision)
        key = f"{lock_key}-{_digest(*built_for)[:16]}"
        try:
            with self._reporting_disk_errors():
                while not (environment := self._store.open(key)):
                    async with (
                        self._semaphores[wanted.tenant],
                        self._store.build_folder(lock_key) as folder,
                    ):
                        if not self._store.open(key):
                            await self._build(wanted, key, lock_key, folder / "packages.tar")
        except (tarfile.TarError, OverflowError, ValueError) as error:
            raise FailedPreconditionError(f"cannot install {wanted}: {error}.") from None
        await wanted.backend.add_packages(wanted.runtime, environment)
        return environment

    async def _build(self, wanted: PackageSet, key: str, lock_key: str, archive: Path) -> None:
        self._running[wanted].has_begun = True
        self._report(wanted, f"installing {wanted}")
        lock = self._store.read_lock(lock_key) if wanted.lock is None else wanted.lock
        made = await self._run_recipe(wanted, lock, archive)
        if lock is not None:
            made["lock"] = lock
        if "lock" not in made or "versions" not in made:
            raise ValueError("the runtime's commands left no `lock` or no `versions`")
        rows = [line.split() for line in made["versions"].splitlines()]
        versions = {row[0]: row[1] for row in rows if len(row) == 2}
        names = (wanted.runtime.name, wanted.backend.name)
        record = Record(FORMAT_VERSION, *names, wanted.requirements, versions)
        max_size = self._settings.max_packages
        await asyncio.to_thread(
            self._store.add, archive, key, record, lock_key, made["lock"], max_size
        )
        self._report(wanted, f"installed {wanted}")

    async def _run_recipe(
        self, wanted: PackageSet, lock: str | None, archive: Path
    ) -> dict[str, str]:
        """Returns the small files that the commands left. The packages go to `archive`."""
        recipe = wanted.runtime.packages
        assert recipe
        index = dict(self._settings.package_index).get(recipe.index)
        proxy = Proxy(self._policy(index))
        password = urlsplit(index or "").password
        line = bytearray()

        def redact(text: str) -> str:
            return text.replace(password, "***") if password else text

        with archive.open("wb", buffering=0) as file:
            failures: list[OSError] = []

            def divert(channel: int, data: bytes) -> bool:
                if channel == wire.RESULT:
                    try:
                        write_all(file.fileno(), data)
                    except OSError as error:
                        failures.append(error)
                    return True
                if channel != wire.STDERR:
                    return False
                *lines, line[:] = (line + data).split(b"\n")
                for each in filter(bytearray.strip, lines):
                    self._report(
                        wanted, "  " + redact(each.decode(errors="replace").rstrip()[:500])
                    )
                return False

            job = self._job(wanted, recipe, index, lock, divert, proxy)
            # It counts as nested: every running call may be waiting for it, through a tool that it
            # calls.
            raw, _ = await self._pool.run(_spec(wanted, job.limits), job, nested=True)
        if failures:
            raise failures[0]
        result = require_finished(to_result(job, raw, "", False, 0), f"installing {wanted}")
        if result.status != pb.STATUS_OK:
            output = "\n".join(result.stderr.strip().splitlines()[-8:])[-1200:]
            if result.status != pb.STATUS_ERROR:
                output = (
                    f"{result.error.message} See the settings package_timeout and max_packages."
                )
            reasons = " ".join([*proxy.denials[:2], output])
            raise FailedPreconditionError(redact(f"cannot install {wanted}: {reasons}"))
        return {file.name: file.content.decode(errors="replace") for file in result.files}

    def _job(
        self,
        wanted: PackageSet,
        recipe: PackageRecipe,
        index: str | None,
        lock: str | None,
        tap: Callable[[int, bytes], bool],
        proxy: Proxy,
    ) -> Job:
        backend, max_size = wanted.backend, self._settings.max_packages
        timeout = self._settings.package_timeout
        # Scratch space holds the downloads too, and counts as memory.
        limits = CallLimits(
            timeout,
            8 * timeout,
            2 * max_size + 1024 * MIB,
            256,
            2 * max_size,
            MIB,
            max_size,
            64 * MIB,
        )
        commands = {
            step: words and [*backend.expand(wanted.runtime, words), *wanted.requirements]
            for step, words in (("fetch", recipe.fetch), ("build", recipe.build))
        }
        files = [StagedFile("work/lock", lock.encode())] if lock is not None else []
        env = {"TOOLCELL_INDEX": index} if index else {}
        if certificates := ssl.get_default_verify_paths().cafile:
            files.append(StagedFile("tool/certificates.pem", Path(certificates).read_bytes()))
            env["SSL_CERT_FILE"] = "/scratch/tool/certificates.pem"
        else:
            env["SSL_CERT_FILE"] = "/etc/ssl/certs/ca-certificates.crt"
        command = enter_cellkit(backend.cell_python, "packager")
        return Job(
            limits,
            files,
            command_header(command, env),
            stdin=msgspec.json.encode(commands),
            prints_result=True,
            tap=tap,
            ports={wire.PROXY_PORT: proxy.serve},
        )

    def _policy(self, index: str | None) -> PackagePolicy:
        hosts = list(self._settings.package_hosts)
        if index:
            url = urlsplit(index)
            hosts.append(format_host(url.hostname, url.port or 443))
        return PackagePolicy([HostRule.parse(host, "package_hosts") for host in hosts], not index)

    def _report(self, wanted: PackageSet, line: str) -> None:
        for listener in self._running[wanted].listeners:
            listener(line)


def _spec(wanted: PackageSet, limits: CallLimits) -> CellSpec:
    return CellSpec(
        tenant=wanted.tenant,
        backend=wanted.backend,
        runtime=wanted.runtime,
        build=True,
        reuse=False,
        ports=(wire.PROXY_PORT,),
        **fixed_limits(wanted.backend, limits),
    )


def _lock_key(tenant: str, runtime: Runtime, requirements: tuple[str, ...]) -> str:
    return _digest(tenant, runtime.name, requirements)


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]
