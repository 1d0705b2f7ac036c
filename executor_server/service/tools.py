"""Registers, describes, rolls back and deletes tools."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from toolcell import InvalidArgumentError, PermissionDeniedError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.principal import Principal
from ..backends.binds import find_binds
from ..config.settings import Settings
from ..execution.installer import Installer, Progress
from ..registry.catalog import Catalog
from ..registry.inspection import Inspector
from ..registry.tool import Tool, summarize
from .provisioner import Provisioner


class Tools:
    def __init__(
        self,
        settings: Settings,
        catalog: Catalog,
        installer: Installer,
        inspector: Inspector,
        provisioner: Provisioner,
    ) -> None:
        self._settings, self._catalog, self._installer = settings, catalog, installer
        self._inspector, self._provisioner = inspector, provisioner

    async def register(
        self,
        principal: Principal,
        request: pb.RegisterToolRequest,
        progress: Progress | None = None,
    ) -> pb.Tool:
        principal.require("tools")
        tenant = principal.tenant
        self._check_backend(request.tool)
        await self._catalog.upgraded(tenant, request.tool.name)  # A replacement keeps the packages.
        await self._catalog.catch_up()
        tool = self._catalog.validate_tool(tenant, request.tool, request.replace)
        principal.check_grants(request.tool.grants)
        find_binds(tool.program.grants.mounts, None)  # A mistyped folder must not replace a tool.
        async with principal.quota or contextlib.nullcontext():
            await self._installer.install(tenant, tool.program, progress)
            replaced = self._catalog.registered(tenant, tool.name)
            inspected = await self._inspector.admit(tenant, tool, replaced)
            program = inspected.program
            await self._installer.install(tenant, program)
            if program.dependencies and program.lock is None:
                inspected = inspected.locked(self._installer.read_lock(tenant, program))
                await self._installer.install(tenant, inspected.program)
            await self._inspector.admit_setup(tenant, inspected, replaced)
        current = await self._catalog.register(
            tenant, inspected, self._summary(inspected), principal.token, request.replace
        )
        await self._installer.install(tenant, current.program)
        self._provisioner.provision_later(tenant, current)
        return self._summary(current)

    async def register_with_progress(
        self, principal: Principal, request: pb.RegisterToolRequest
    ) -> AsyncIterator[pb.RegisterToolEvent]:
        lines = asyncio.Queue[str | None]()
        task = asyncio.create_task(self.register(principal, request, lines.put_nowait))
        task.add_done_callback(lambda _: lines.put_nowait(None))
        try:
            while (line := await lines.get()) is not None:
                yield pb.RegisterToolEvent(progress=line)
            yield pb.RegisterToolEvent(tool=task.result())
        finally:
            task.cancel()

    async def get(self, principal: Principal, request: pb.GetToolRequest) -> pb.Tool:
        principal.require("call", "tools")
        await self._catalog.folder.inspected(request.name, for_return_schema=True)
        tool = await self._catalog.find(principal.tenant, request.name, request.version)
        described = pb.Tool()
        described.CopyFrom(tool.definition)
        described.packages.update(self._installer.versions(tool.program))
        return described

    async def list_all(
        self, principal: Principal, request: pb.ListToolsRequest
    ) -> pb.ListToolsResponse:
        principal.require("call", "tools")
        await self._catalog.folder.all_inspected()
        entries = self._catalog.entries(principal.tenant)
        broken = {name: entry for name, entry in entries.items() if isinstance(entry, str)}
        return pb.ListToolsResponse(
            tools=[self._summary(entry) for entry in entries.values() if isinstance(entry, Tool)],
            broken=broken | self._catalog.folder.broken,
        )

    async def list_versions(
        self, principal: Principal, request: pb.ListToolVersionsRequest
    ) -> pb.ListToolVersionsResponse:
        principal.require("call", "tools")
        versions, current = await self._catalog.versions(principal.tenant, request.name)
        return pb.ListToolVersionsResponse(versions=versions, current=current)

    async def rollback(self, principal: Principal, request: pb.RollbackToolRequest) -> pb.Tool:
        """It needs the rights that registering that version would need today."""
        principal.require("tools")
        if not request.version:
            raise InvalidArgumentError("version: name the one to go back to. They count from 1.")
        tenant = principal.tenant
        await self._catalog.catch_up()
        self._catalog.check_changeable(tenant, request.name)
        tool = await self._catalog.find(tenant, request.name, request.version)
        self._check_backend(tool.definition)
        principal.check_grants(tool.definition.grants)
        # If its packages cannot be had, the current version stays.
        async with principal.quota or contextlib.nullcontext():
            await self._installer.install(tenant, tool.program)
        await self._catalog.make_current(tenant, tool)
        self._provisioner.provision_later(tenant, tool)
        return self._summary(tool)

    async def delete(
        self, principal: Principal, request: pb.DeleteToolRequest
    ) -> pb.DeleteToolResponse:
        principal.require("tools")
        await self._catalog.delete(principal.tenant, request.name)
        return pb.DeleteToolResponse()

    def _check_backend(self, definition: pb.Tool) -> None:
        if definition.backend not in ("", "auto") and not self._settings.allow_backend:
            raise PermissionDeniedError(
                "backend: this server does not let registered tools choose a back end. "
                "The operator can set allow_backend."
            )

    def _summary(self, tool: Tool) -> pb.Tool:
        summary = summarize(tool.definition)
        summary.packages.update(self._installer.versions(tool.program))
        return summary
