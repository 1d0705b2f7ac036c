"""Works out the kind of cell that a program needs: its back end, engine, packages and limits."""

import dataclasses
from collections.abc import Callable

from ..backends.base import CellSpec, fixed_limits
from ..backends.binds import Bind, find_binds
from ..cellkit import wire
from ..cells.backend_choice import Backends
from ..config.settings import Settings
from ..model.grants import Grants
from ..model.limits import CallLimits, resolve_limits
from ..model.program import Program
from .engine_choice import EngineChoice
from .installer import Installer

# Gives the folders that a tenant may mount.
Mountable = Callable[[str], list[str]]


class CellSpecs:
    def __init__(
        self, settings: Settings, backends: Backends, installer: Installer, mountable: Mountable
    ) -> None:
        self._settings, self._backends, self._installer = settings, backends, installer
        self._mountable = mountable
        self.default_limits = resolve_limits(settings)
        self.engines = EngineChoice()

    async def for_tool(
        self,
        tenant: str,
        program: Program,
        limits: CallLimits,
        calls_tools: bool = False,
        main_engine: bool = False,
    ) -> CellSpec:
        """Installs the program's packages first, if they are missing."""
        ports: tuple[int, ...] = (wire.PROXY_PORT,) if program.grants.network else ()
        if calls_tools or program.grants.tools:
            ports += (wire.TOOLS_PORT,)
        backend = await self._backends.choose(program.runtime, program.backend)
        return CellSpec(
            tenant=tenant,
            backend=backend,
            runtime=program.runtime,
            preload=program.preload,
            imports=() if self._settings.warm_imports and program.runtime.imports else None,
            packages=await self._installer.install(tenant, program),
            ports=ports,
            grants=program.grants,
            binds=self._binds(tenant, program.grants) if program.grants.mounts else (),
            reuse=program.reuse,
            fast_engine=None if main_engine or ports else self.engines.fast(tenant, program),
            **fixed_limits(backend, self.with_room_for_logs(limits)),
        )

    def _binds(self, tenant: str, grants: Grants) -> tuple[Bind, ...]:
        """The request was checked when it came, but a link may have been changed since."""
        allowed = None if grants.may_mount_anything else self._mountable(tenant)
        return find_binds(grants.mounts, allowed)

    def with_room_for_logs(self, limits: CallLimits) -> CallLimits:
        """A cell has room for logs of the default size, even if its first call wants less."""
        logs = self.default_limits.logs
        return limits if limits.logs >= logs else dataclasses.replace(limits, logs=logs)

    def for_build(self, tool: CellSpec) -> CellSpec:
        """The cell that compiles for cells like `tool`. No tool ever runs in it."""
        limits = fixed_limits(tool.backend, self.default_limits)
        # A compiler needs a tool's packages only if it makes a standalone program.
        packages = None if tool.runtime.harness else tool.packages
        return CellSpec(
            tool.tenant, tool.backend, tool.runtime, build=True, packages=packages, **limits
        )
