"""Every tool that a tenant can call. Lookups come from memory; changes go to the store first."""

import asyncio
import logging
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec

from google.protobuf.message import DecodeError

from toolcell import (
    AlreadyExistsError,
    FailedPreconditionError,
    NotFoundError,
    PermissionDeniedError,
    ToolcellError,
)
from toolcell._shared.suggestions import did_you_mean
from toolcell.v1 import toolcell_pb2 as pb

from ..config.settings import Settings
from ..model.languages import Languages
from ..model.runtime import Runtime
from .folder import ToolFolder
from .poller import ChangePoller
from .runtimes import RegisteredRuntimes
from .tool import Tool, build_tool

if TYPE_CHECKING:
    from .store import Change, Store
    from .tables import Kind

log = logging.getLogger("toolcell")


P = ParamSpec("P")
_Added = tuple[str, Tool | Runtime]


def _shielded(change: Callable[P, Coroutine[Any, Any, None]]) -> Callable[P, Awaitable[None]]:
    """Shield a change from cancellation, so that memory and the store never disagree."""
    return lambda *args, **kwargs: asyncio.shield(change(*args, **kwargs))


class Catalog:
    """An entry is a tool, or the reason why it is broken. All tenants share the tools folder."""

    def __init__(
        self, settings: Settings, languages: Languages, folder: ToolFolder, store: "Store | None"
    ) -> None:
        self._settings, self.folder, self._store = settings, folder, store
        self._runtimes = RegisteredRuntimes(languages, settings)
        self._definitions: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        self._registered: defaultdict[str, dict[str, Tool | str]] = defaultdict(dict)
        self._writing = asyncio.Lock()
        self._replacing = weakref.WeakSet[Runtime]()
        self._poller: ChangePoller | None = None
        self._shared = bool(store and (store.shared or settings.worker_group))
        self._apply(store.changes() if store else [])

    def watch(self, prepare: Callable[[str, Tool | Runtime], None]) -> None:
        """Start polling for other servers' changes.

        `prepare` is called for each tool and runtime that they add, and for each runtime that is
        already stored.
        """
        if not (store := self._store):
            return

        async def poll() -> None:
            async with self._writing:
                added = self._apply(await asyncio.to_thread(store.changes))
            for item in added:
                prepare(*item)

        self._poller = ChangePoller(poll)
        for item in self._runtimes:
            prepare(*item)

    async def catch_up(self) -> None:
        """Call this before a change: the client's previous one may have gone to another replica."""
        if self._shared and self._poller:
            await self._poller.catch_up()

    def languages(self, tenant: str) -> Languages:
        return self._runtimes.languages(tenant)

    def entries(self, tenant: str) -> dict[str, Tool | str]:
        everything = self._registered[tenant] | self.folder.broken | self.folder.tools
        return dict(sorted(everything.items()))

    def has(self, tenant: str, name: str) -> bool:
        return self._in_tools_folder(name) or name in self._registered[tenant]

    def registered(self, tenant: str, name: str) -> Tool | None:
        entry = self._registered[tenant].get(name)
        return entry if isinstance(entry, Tool) else None

    def check_exists(self, tenant: str, name: str) -> None:
        if not self.has(tenant, name):
            raise self._not_found(tenant, name)

    async def find(self, tenant: str, name: str) -> Tool:
        folder = self.folder
        await folder.inspected(name)
        if self._shared and self._poller and not self.has(tenant, name):
            await self._poller.try_to_catch_up()  # It may be new on another replica.
        entry = folder.tools.get(name) or folder.broken.get(name)
        entry = entry or self._registered[tenant].get(name)
        if entry is None:
            raise self._not_found(tenant, name)
        if isinstance(entry, str):
            raise FailedPreconditionError(f'the tool "{name}" is broken: {entry}')
        return entry

    def validate_tool(self, tenant: str, definition: pb.Tool, replace: bool) -> Tool:
        """Check a tool that is to be registered."""
        definition.ClearField("whole_input_schema_json")  # Only inspection sets it.
        tool = build_tool(definition, self.languages(tenant), self._settings, read_only=False)
        if self._in_tools_folder(tool.name):
            raise self._read_only(tool.name)
        if not replace and tool.name in self._registered[tenant]:
            raise _already_exists("tool", tool.name)
        return tool

    @_shielded
    async def register(self, tenant: str, tool: Tool, replace: bool) -> None:
        async with self._writing:
            definition = tool.definition.SerializeToString()
            free = replace or tool.name not in self._registered[tenant]
            if not (free and await self._save("tools", tenant, tool.name, definition, replace)):
                raise _already_exists("tool", tool.name)
            self._definitions[tenant][tool.name] = definition
            self._registered[tenant][tool.name] = tool

    @_shielded
    async def delete(self, tenant: str, name: str) -> None:
        await self.catch_up()
        async with self._writing:
            if name not in self._registered[tenant]:
                raise (
                    self._read_only(name)
                    if self._in_tools_folder(name)
                    else self._not_found(tenant, name)
                )
            await self._delete("tools", tenant, name)
            del self._registered[tenant][name], self._definitions[tenant][name]

    def validate_runtime(self, tenant: str, definition: pb.RuntimeFolder, replace: bool) -> Runtime:
        runtime = self._runtimes.unpack(definition)
        if replace:
            self._replacing.add(runtime)
        elif any(each.name == runtime.name for each in self.languages(tenant)):
            raise _already_exists("runtime", runtime.name)
        return runtime

    @_shielded
    async def register_runtime(
        self, tenant: str, runtime: Runtime, definition: pb.RuntimeFolder
    ) -> None:
        async with self._writing:
            # One that is stored but unusable is not listed, so its name is free.
            unusable = self._runtimes.is_unusable(tenant, runtime.name)
            data, replace = definition.SerializeToString(), unusable or runtime in self._replacing
            if not await self._save("runtimes", tenant, runtime.name, data, replace):
                raise _already_exists("runtime", runtime.name)
            self._runtimes.put(tenant, runtime.name, runtime)
            self._rebind(tenant)

    @_shielded
    async def delete_runtime(self, tenant: str, name: str) -> None:
        await self.catch_up()
        async with self._writing:
            if not self._runtimes.has(tenant, name):
                raise NotFoundError(f'no runtime named "{name[:200]}" was registered over gRPC.')
            await self._delete("runtimes", tenant, name)
            self._runtimes.remove(tenant, name)
            self._rebind(tenant)

    def close(self) -> None:
        if self._poller:
            self._poller.stop()
        self.folder.close()
        self._runtimes.close()
        if self._store:
            self._store.close()

    async def _save(self, kind: "Kind", tenant: str, name: str, data: bytes, replace: bool) -> bool:
        store = self._store
        return not store or await asyncio.to_thread(store.save, kind, tenant, name, data, replace)

    async def _delete(self, kind: "Kind", tenant: str, name: str) -> None:
        if self._store:
            await asyncio.to_thread(self._store.delete, kind, tenant, name)

    def _apply(self, changes: "list[Change]") -> list[_Added]:
        """Returns the runtimes and tools that are new and usable."""
        added: list[_Added] = []
        runtimes = [change for change in changes if change.kind == "runtimes"]
        for _, tenant, name, definition in runtimes:
            if definition is None:
                self._runtimes.remove(tenant, name)
            elif runtime := self._runtimes.restore(tenant, name, definition):
                added.append((tenant, runtime))
        for tenant in {change.tenant for change in runtimes}:
            self._rebind(tenant)
        for _, tenant, name, definition in (each for each in changes if each.kind == "tools"):
            if definition is None:
                del self._registered[tenant][name], self._definitions[tenant][name]
                continue
            self._definitions[tenant][name] = definition
            entry = self._registered[tenant][name] = self._restore(tenant, name)
            if isinstance(entry, Tool):
                added.append((tenant, entry))
        return added

    def _rebind(self, tenant: str) -> None:
        """A change of runtimes can change, break or mend the tools that are written in them."""
        for name, entry in self._registered[tenant].items():
            runtime = entry.program.runtime if isinstance(entry, Tool) else None
            if not runtime or self.languages(tenant).get(runtime.name) is not runtime:
                self._registered[tenant][name] = self._restore(tenant, name)

    def _restore(self, tenant: str, name: str) -> Tool | str:
        if self._in_tools_folder(name):
            log.warning('the registered tool "%s" is hidden by one in the tools folder', name)
        try:
            definition = pb.Tool.FromString(self._definitions[tenant][name])
            return build_tool(definition, self.languages(tenant), self._settings, read_only=False)
        except (ToolcellError, DecodeError, TypeError) as error:
            log.error('the registered tool "%s" is kept, but cannot be used: %s', name, error)
            return str(error)

    def _in_tools_folder(self, name: str) -> bool:
        return name in self.folder.tools or name in self.folder.broken

    def _not_found(self, tenant: str, name: str) -> NotFoundError:
        hint = did_you_mean(name, self.entries(tenant), 3)
        return NotFoundError(
            f'no tool named "{name[:200]}". {hint or "See `toolcell tools list`."}'
        )

    def _read_only(self, name: str) -> PermissionDeniedError:
        return PermissionDeniedError(
            f'"{name}" comes from the server\'s tools folder. Change it there, or use another name.'
        )


def _already_exists(kind: str, name: str) -> AlreadyExistsError:
    return AlreadyExistsError(
        f'a {kind} named "{name}" already exists. Use `replace` to change it.'
    )
