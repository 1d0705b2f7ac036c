"""Puts together the parts that run programs."""

from collections.abc import Mapping

from ..access.quota import Quota
from ..cells.backend_choice import Backends
from ..cells.pool import Pool
from ..config.settings import Settings
from .cell_specs import CellSpecs, Mountable
from .compiler import Compiler
from .installer import Installer
from .runner import Runner
from .warm_imports import WarmImports
from .warmer import Warmer


class ExecutionStack:
    def __init__(
        self, settings: Settings, quotas: Mapping[str, Quota], mountable: Mountable = lambda _: []
    ) -> None:
        self.backends = Backends(settings)
        self.pool = Pool(settings)
        self.installer = Installer(settings, self.backends, self.pool, quotas)
        self.specs = CellSpecs(settings, self.backends, self.installer, mountable)
        self.compiler = Compiler(settings, self.pool, self.specs)
        self.imports = WarmImports(settings, self.pool)
        self.runner = Runner(
            settings, self.backends, self.pool, self.specs, self.compiler, self.imports
        )
        self.warmer = Warmer(self.backends, self.pool, self.specs, self.runner.setups)

    async def close(self) -> None:
        self.imports.close()
        await self.pool.close()
        await self.backends.close()
