"""Every tool that a tenant can call. Changes go to the store first.

Current versions are in memory. Others are read from the store, and only a few are kept.
"""

import asyncio
import logging
import time
import weakref
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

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
from .memory_store import MemoryStore
from .poller import ChangePoller
from .runtimes import RegisteredRuntimes
from .tool import Tool, build_tool, summarize
from .version_cache import VersionCache
from .versions import Version

if TYPE_CHECKING:
    from .store import Change, Store

log = logging.getLogger("toolcell")

# What a client sends in these is ignored. `build_tool` sets the other output-only fields.
_OUTPUT_ONLY = (
    "whole_input_schema_json",
    "return_schema_json",
    "version",
    "registered",
    "registered_by",
)
_UNUSABLE = (ToolcellError, DecodeError, TypeError)

P = ParamSpec("P")
T = TypeVar("T")
_Added = tuple[str, Tool | Runtime]


def _shielded(change: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Awaitable[T]]:
    """Shield a change from cancellation, so that memory and the store never disagree."""

    async def shielded(*args: P.args, **kwargs: P.kwargs) -> T:
        task = asyncio.create_task(change(*args, **kwargs))
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(_log_fault)
            raise

    return shielded


def _log_fault(task: asyncio.Task[Any]) -> None:
    """Its caller has gone. A refusal was only for that caller, but asyncio would log it too."""
    if (
        not task.cancelled()
        and (error := task.exception())
        and not isinstance(error, ToolcellError)
    ):
        log.error("a change to the registry failed", exc_info=error)


class Catalog:
    """An entry is a tool, or the reason why it is broken. All tenants share the tools folder."""

    def __init__(
        self, settings: Settings, languages: Languages, folder: ToolFolder, store: "Store | None"
    ) -> None:
        self._settings, self.folder, self._store = settings, folder, store or MemoryStore()
        self._runtimes = RegisteredRuntimes(languages, settings)
        self._current: defaultdict[str, dict[str, Version]] = defaultdict(dict)
        self._registered: defaultdict[str, dict[str, Tool | str]] = defaultdict(dict)
        self._others = VersionCache()
        # By tenant and name. Calls wait for these, so that they get the newer packages.
        self.upgrades = dict[tuple[str, str], asyncio.Task[object]]()
        self._writing = asyncio.Lock()  # Also held to read the store, which has one connection.
        self._replacing = weakref.WeakSet[Runtime]()
        self._poller: ChangePoller | None = None
        self._shared = bool(store and (store.shared or settings.worker_group))
        self._apply(store.changes() if store else [])

    def watch(self, prepare: Callable[[str, Tool | Runtime], None]) -> None:
        """Start polling for other servers' changes.

        `prepare` is called for each tool and runtime that they add, and for each runtime that is
        already stored.
        """
        if isinstance(store := self._store, MemoryStore):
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

    def all_registered(self) -> list[tuple[str, Tool]]:
        """Each usable one, with its tenant."""
        return [
            (tenant, entry)
            for tenant, entries in self._registered.items()
            for entry in entries.values()
            if isinstance(entry, Tool)
        ]

    def check_exists(self, tenant: str, name: str) -> None:
        if not self.has(tenant, name):
            raise self._not_found(tenant, name)

    def check_changeable(self, tenant: str, name: str) -> None:
        if self._in_tools_folder(name):
            raise self._read_only(name)
        self.check_exists(tenant, name)

    async def upgraded(self, tenant: str, name: str) -> None:
        if upgrade := self.upgrades.get((tenant, name)):
            await asyncio.wait([upgrade])

    async def find(self, tenant: str, name: str, version: int = 0) -> Tool:
        """Version 0 is the current one."""
        folder = self.folder
        await folder.inspected(name)
        if self.upgrades and not version:
            await self.upgraded(tenant, name)
        if self._shared and self._poller and not self.has(tenant, name):
            await self._poller.try_to_catch_up()  # It may be new on another replica.
        entry = folder.tools.get(name) or folder.broken.get(name)
        entry = entry or self._registered[tenant].get(name)
        if entry is None:
            raise self._not_found(tenant, name)
        if version and not (isinstance(entry, Tool) and entry.version == version):
            return await self._find_other(tenant, name, version)
        if isinstance(entry, str):
            raise FailedPreconditionError(f'the tool "{name}" is broken: {entry}')
        return entry

    async def versions(self, tenant: str, name: str) -> tuple[list[pb.Tool], int]:
        """Their summaries, and the current one's number. A tool in the tools folder has none."""
        if self._in_tools_folder(name):
            return [], 0
        if self._shared and self._poller:
            await self._poller.try_to_catch_up()
        self.check_exists(tenant, name)
        versions, current = await self._read(self._store.list_versions, tenant, name)
        if not versions:
            raise self._not_found(tenant, name)
        return [_summary(name, each) for each in versions], current

    def validate_tool(self, tenant: str, definition: pb.Tool, replace: bool) -> Tool:
        """Check a tool that is to be registered."""
        for field in _OUTPUT_ONLY:
            definition.ClearField(field)
        tool = build_tool(definition, self.languages(tenant), self._settings, read_only=False)
        if self._in_tools_folder(tool.name):
            raise self._read_only(tool.name)
        if not replace and tool.name in self._registered[tenant]:
            raise _already_exists("tool", tool.name)
        if current := self.registered(tenant, tool.name):
            old, new = current.program, tool.program
            # The same list means the same packages, whichever replica is asked.
            if (old.runtime.name, old.dependencies) == (new.runtime.name, new.dependencies):
                return tool.locked(old.lock)
        return tool

    @_shielded
    async def register(
        self, tenant: str, tool: Tool, summary: pb.Tool, registered_by: str, replace: bool
    ) -> Tool:
        """Returns the current version: `tool` with its number, or the one that it repeats."""
        name, definition = tool.name, tool.definition.SerializeToString()
        async with self._writing:
            new = Version(0, definition, time.time(), registered_by, tool.program.lock)
            saved = None
            if replace or name not in self._registered[tenant]:
                save, brief = self._store.save_tool, summary.SerializeToString()
                saved = await asyncio.to_thread(save, tenant, name, new, brief, replace)
            if not saved:
                raise _already_exists("tool", name)
            if saved == self._current[tenant].get(name) and (kept := self.registered(tenant, name)):
                return kept
            if saved.lock != tool.program.lock:  # Another replica was first with the same tool.
                tool = self._build(tenant, saved)
            saved.label(tool.definition)
            self._set_current(tenant, name, saved, tool)
            return tool

    @_shielded
    async def upgrade(self, tenant: str, tool: Tool, summary: pb.Tool) -> None:
        """Store `tool`'s new lock as its next version, unless someone has changed it meanwhile."""
        if isinstance(store := self._store, MemoryStore):
            return
        async with self._writing:
            if old := await asyncio.to_thread(store.read_version, tenant, tool.name, tool.version):
                new = Version(old.number + 1, old.definition, time.time(), "", tool.program.lock)
                brief = summary.SerializeToString()
                await asyncio.to_thread(store.save_upgrade, tenant, tool.name, new, brief)
            self._apply(await asyncio.to_thread(store.changes))

    @_shielded
    async def make_current(self, tenant: str, tool: Tool) -> None:
        name, number = tool.name, tool.version
        async with self._writing:
            version = await asyncio.to_thread(self._store.make_current, tenant, name, number)
            if not version:
                raise _no_version(name, number)
            self._set_current(tenant, name, version, tool)
            runtime = tool.program.runtime
            if self.languages(tenant).get(runtime.name) is not runtime:  # It has just changed.
                self._rebind(tenant)

    @_shielded
    async def delete(self, tenant: str, name: str) -> None:
        await self.catch_up()
        async with self._writing:
            if name not in self._registered[tenant]:  # One that the folder hides can be deleted.
                self.check_changeable(tenant, name)
            await asyncio.to_thread(self._store.delete_tool, tenant, name)
            self._forget(tenant, name)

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
            save = self._store.save_runtime
            if not await asyncio.to_thread(save, tenant, runtime.name, data, replace):
                raise _already_exists("runtime", runtime.name)
            self._runtimes.put(tenant, runtime.name, runtime)
            self._rebind(tenant)

    @_shielded
    async def delete_runtime(self, tenant: str, name: str) -> None:
        await self.catch_up()
        async with self._writing:
            if not self._runtimes.has(tenant, name):
                raise NotFoundError(f'no runtime named "{name[:200]}" was registered over gRPC.')
            await asyncio.to_thread(self._store.delete_runtime, tenant, name)
            self._runtimes.remove(tenant, name)
            self._rebind(tenant)

    def close(self) -> None:
        if self._poller:
            self._poller.stop()
        self.folder.close()
        self._runtimes.close()
        self._store.close()

    @_shielded
    async def _read(self, read: Callable[[str, str], T], tenant: str, name: str) -> T:
        async with self._writing:
            return await asyncio.to_thread(read, tenant, name)

    async def _find_other(self, tenant: str, name: str, number: int) -> Tool:
        if self._in_tools_folder(name):
            raise NotFoundError(
                f'"{name}" comes from the server\'s tools folder, so it has no versions. '
                "Leave out the version."
            )
        return self._others.get(tenant, name, number) or await self._load(tenant, name, number)

    @_shielded
    async def _load(self, tenant: str, name: str, number: int) -> Tool:
        async with self._writing:
            if tool := self._others.get(tenant, name, number):  # An earlier call has loaded it.
                return tool
            version = await asyncio.to_thread(self._store.read_version, tenant, name, number)
            if not version:
                raise _no_version(name, number)
            try:
                tool = self._build(tenant, version)
            except _UNUSABLE as error:
                raise FailedPreconditionError(
                    f'version {number} of the tool "{name}" cannot be used: {error}'
                ) from None
            self._others.add(tenant, tool, len(version.definition))
            return tool

    def _set_current(self, tenant: str, name: str, version: Version, entry: Tool | str) -> None:
        self._current[tenant][name], self._registered[tenant][name] = version, entry
        # It may have been deleted and registered anew since we last looked.
        self._others.discard(tenant, name)

    def _forget(self, tenant: str, name: str) -> None:
        self._current[tenant].pop(name, None)
        self._registered[tenant].pop(name, None)
        self._others.discard(tenant, name)

    def _apply(self, changes: "list[Change]") -> list[_Added]:
        """Returns the runtimes and tools that are new and usable."""
        added: list[_Added] = []
        runtimes = [change for change in changes if change.kind == "runtimes"]
        for _, tenant, name, stored in runtimes:
            if stored is None or isinstance(stored, Version):
                self._runtimes.remove(tenant, name)
            elif runtime := self._runtimes.restore(tenant, name, stored):
                added.append((tenant, runtime))
        for tenant in {change.tenant for change in runtimes}:
            self._rebind(tenant)
        for _, tenant, name, stored in (each for each in changes if each.kind == "tools"):
            if not isinstance(stored, Version):
                self._forget(tenant, name)
                continue
            self._set_current(tenant, name, stored, entry := self._restore(tenant, name, stored))
            if isinstance(entry, Tool):
                added.append((tenant, entry))
        return added

    def _rebind(self, tenant: str) -> None:
        """A change of runtimes can change, break or mend the tools that are written in them."""
        self._others.discard(tenant)
        for name, entry in self._registered[tenant].items():
            runtime = entry.program.runtime if isinstance(entry, Tool) else None
            if not runtime or self.languages(tenant).get(runtime.name) is not runtime:
                version = self._current[tenant][name]
                self._registered[tenant][name] = self._restore(tenant, name, version)

    def _restore(self, tenant: str, name: str, version: Version) -> Tool | str:
        if self._in_tools_folder(name):
            log.warning('the registered tool "%s" is hidden by one in the tools folder', name)
        try:
            return self._build(tenant, version)
        except _UNUSABLE as error:
            log.error('the registered tool "%s" is kept, but cannot be used: %s', name, error)
            return str(error)

    def _build(self, tenant: str, version: Version) -> Tool:
        definition = version.label(pb.Tool.FromString(version.definition))
        tool = build_tool(definition, self.languages(tenant), self._settings, read_only=False)
        return tool.locked(version.lock)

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


def _summary(name: str, version: Version) -> pb.Tool:
    try:
        return version.label(summarize(pb.Tool.FromString(version.definition)))
    except (DecodeError, TypeError):  # A damaged row must not hide the versions around it.
        return version.label(pb.Tool(name=name))


def _no_version(name: str, number: int) -> NotFoundError:
    return NotFoundError(
        f'the tool "{name}" has no version {number}. See `toolcell tools versions {name}`.'
    )


def _already_exists(kind: str, name: str) -> AlreadyExistsError:
    return AlreadyExistsError(
        f'a {kind} named "{name}" already exists. Use `replace` to change it.'
    )
