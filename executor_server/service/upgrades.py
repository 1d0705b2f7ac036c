"""Gives registered tools newer packages after `toolcell packages prune --forget`.

A version's packages never change, so each upgrade is a new version, which can be rolled back.
"""

import logging
from dataclasses import replace

from toolcell import ToolcellError

from ..execution.installer import Installer
from ..registry.catalog import Catalog
from ..registry.tool import Tool, summarize
from .background import BackgroundTasks

log = logging.getLogger("toolcell")


def start_upgrades(catalog: Catalog, installer: Installer, tasks: BackgroundTasks) -> None:
    async def upgrade(tenant: str, tool: Tool) -> None:
        try:
            versions, _ = await catalog.versions(tenant, tool.name)
            if versions and versions[-1].version == tool.version:  # A rollback is not undone.
                program = replace(tool.program, lock=None)
                await installer.install(tenant, program)
                if (lock := installer.read_lock(tenant, program)) != tool.program.lock:
                    summary = summarize(tool.definition)
                    summary.packages.update(installer.versions(program))
                    await catalog.upgrade(tenant, tool.locked(lock), summary)
        except ToolcellError as error:
            log.warning('the tool "%s" keeps its packages for now: %s', tool.name, error)
        finally:
            del catalog.upgrades[tenant, tool.name]

    for tenant, tool in catalog.all_registered():
        program, registered = tool.program, tool.definition.registered
        if program.lock is not None and installer.is_forgotten_since(tenant, program, registered):
            catalog.upgrades[tenant, tool.name] = tasks.start(upgrade(tenant, tool))
