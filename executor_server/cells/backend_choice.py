"""Which back end runs which runtime. Each back end is opened when it is first needed."""

import asyncio
import contextlib
import logging
import os
import weakref
from pathlib import Path

from toolcell import FailedPreconditionError, ToolcellError, UnavailableError

from ..backends.base import Backend
from ..backends.confined import ConfinedBackend
from ..backends.host import HostBackend, is_linux
from ..backends.native import NativeBackend
from ..config.settings import BACKENDS, Settings
from ..model.runtime import Runtime
from .probe import probe

log = logging.getLogger("toolcell")

# `confined` isolates less than the others, so only the operator can choose it.
_AUTOMATIC = ("native", "docker")


class Backends:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open: dict[str, Backend] = {}
        self._probed: set[str] = set()
        self._warned: set[str] = set()
        self._chosen = weakref.WeakKeyDictionary[Runtime, dict[str, Backend]]()
        self._choosing = asyncio.Lock()
        # Why a runtime's cell failed to start. The next call that does run clears its entry.
        self.start_failures = weakref.WeakKeyDictionary[Runtime, str]()

    async def start(self) -> None:
        """Raises if no back end can ever work. A Docker engine that is down may still come up."""
        if self._settings.backend == "docker":
            with contextlib.suppress(ToolcellError):
                await self._warn_of_limitations(await self.get("docker"))
            return
        if self._settings.backend == "confined":
            await self.get("confined")
            return
        try:
            await self.get("native")
        except ToolcellError as error:
            if self._settings.backend == "native" or not _may_have_docker():
                raise
            log.warning("%s", error)

    async def get(self, name: str) -> Backend:
        if name not in self._open:
            if name == "docker":
                self._open[name] = _open_docker(self._settings)
            else:
                self._open[name] = await _open_on_host(name, self._settings)
                self._probed.add(name)
                await self._warn_of_limitations(self._open[name])
        return self._open[name]

    async def choose(self, runtime: Runtime, asked: str = "") -> Backend:
        """The choice is cached for the server's life, even if that back end later fails."""
        chosen = self._chosen.get(runtime) or self._chosen.setdefault(runtime, {})
        if asked not in chosen:
            async with self._choosing:
                if asked not in chosen:
                    chosen[asked] = await self._decide(runtime, asked)
        return chosen[asked]

    async def describe(self, runtime: Runtime) -> tuple[str, str | None]:
        """The name of a runtime's back end, and the reason if it is known to be unavailable."""
        name = ""
        try:
            backend = await self.choose(runtime)
            name = backend.name
            await backend.check(runtime)
        except ToolcellError as error:
            return name, str(error).removeprefix(f"{runtime.name} is unavailable: ")
        return name, self.start_failures.get(runtime)

    async def check_working(self, run_probe: bool) -> None:
        """Raises if a back end in use is down. `run_probe` also starts a cell, which is slow."""
        names = {each.name for chosen in self._chosen.values() for each in chosen.values()}
        for name in sorted((names | {self._settings.backend}) - {"auto"}):
            backend = await self.get(name)
            if name == "docker":
                from ..backends.containers import DockerBackend

                assert isinstance(backend, DockerBackend)
                await backend.engine.in_thread(backend.engine.ping)
            elif run_probe:
                await probe(backend)

    async def provide_image(self, runtime: Runtime) -> None:
        """Build the image of a runtime that a client registered, if containers may be used."""
        if runtime.image and self._settings.backend in ("auto", "docker") and _may_have_docker():
            from ..backends.containers import DockerBackend

            backend = await self.get("docker")
            assert isinstance(backend, DockerBackend)
            try:
                await backend.engine.in_thread(backend.images.build, runtime, log.info)
            except ToolcellError as error:
                if self._settings.backend == "docker":
                    raise
                log.warning("%s: %s", runtime.name, error)

    async def close(self) -> None:
        for backend in self._open.values():
            await backend.close()

    async def _decide(self, runtime: Runtime, asked: str) -> Backend:
        named = asked if asked in BACKENDS else self._settings.backend
        automatic = sorted(_AUTOMATIC, key=lambda name: name != runtime.prefer)
        errors: list[ToolcellError] = []
        for name in automatic if named == "auto" else [named]:
            try:
                if named == "auto" and name == "docker" and not _may_have_docker():
                    raise UnavailableError("no Docker engine was found.")
                backend = await self._probed_for(runtime, name)
            except ToolcellError as error:
                errors.append(error)
                continue
            why = "that is its default." if named == "auto" else "that was asked for."
            log.info("%s runs on %s: %s", runtime.name, name, errors[0] if errors else why)
            return backend
        kind = type(errors[0]) if len(errors) == 1 else FailedPreconditionError
        if automatic[0] != "native":
            errors.reverse()
        reasons = " And in a container: ".join(map(str, errors))
        raise kind(f"{runtime.name} is unavailable: {reasons}")

    async def _probed_for(self, runtime: Runtime, name: str) -> Backend:
        backend = await self.get(name)
        await backend.check(runtime)
        if name not in self._probed:
            await probe(backend, runtime)
            await self._warn_of_limitations(backend)
            self._probed.add(name)
        return backend

    async def _warn_of_limitations(self, backend: Backend) -> None:
        if backend.name not in self._warned:
            for limitation in await limitations(backend):
                log.warning("on the %s back end, %s", backend.name, limitation)
            self._warned.add(backend.name)


async def limitations(backend: Backend) -> list[str]:
    """What a back end does not enforce in full on this host."""
    if isinstance(backend, HostBackend):
        return backend.limitations()
    from ..backends.containers import DockerBackend

    assert isinstance(backend, DockerBackend)
    return await backend.engine.in_thread(backend.limitations)


async def _open_on_host(name: str, settings: Settings) -> Backend:
    if name == "confined" and settings.backend != name:
        raise FailedPreconditionError(
            "the confined back end isolates less than the others, so a tool cannot choose it. "
            "The operator can, with --backend=confined."
        )
    if not is_linux():
        raise UnavailableError(
            f"the {name} back end needs Linux, with /proc. On other systems, start a Docker engine "
            "and run `toolcell runtimes build`."
        )
    backend = ConfinedBackend() if name == "confined" else NativeBackend(settings.cgroups)
    try:
        await probe(backend)
    except BaseException:
        await backend.close()
        raise
    return backend


def _open_docker(settings: Settings) -> Backend:
    # The library is slow to import, and most hosts never need it.
    from ..backends.containers import DockerBackend

    return DockerBackend(settings)


def _may_have_docker() -> bool:
    if host := os.environ.get("DOCKER_HOST"):
        return not host.startswith("unix://") or os.path.exists(host.removeprefix("unix://"))
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    return os.path.exists("/var/run/docker.sock") or os.path.exists(contexts)
