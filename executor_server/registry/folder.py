"""The operator's tools folder. A broken tool is skipped, and a broken edit is ignored."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from toolcell import InvalidArgumentError, ToolcellError, UnavailableError

from ..backends.binds import find_binds
from ..config.settings import DEFAULT_TENANT, Settings
from ..model.languages import Languages
from .inspection import Inspector, LoadError
from .manifest import read_tool
from .scan import Fingerprint, scan, timed_scan
from .tool import Tool, build_tool

log = logging.getLogger("toolcell")

_POLL_SECONDS = 0.3
_LISTING_SECONDS = 15
_RETRY_SECONDS = 2


class ToolFolder:
    def __init__(self, settings: Settings, languages: Languages, inspector: Inspector) -> None:
        self._settings, self._languages, self._inspector = settings, languages, inspector
        self.tools: dict[str, Tool] = {}
        # A name may be in both: its last good version is still in use.
        self.broken: dict[str, str] = {}
        self._loaded: dict[Path, Tool] = {}
        self._problems: dict[Path, str] = {}
        self._inspections: dict[Path, asyncio.Task[ToolcellError | None] | None] = {}
        self._paths: dict[str, Path] = {}
        self._fingerprints: dict[Path, Fingerprint] = {}
        if not settings.tools:
            return
        try:
            self._fingerprints = scan(settings.tools, languages)
        except OSError as error:
            problem = f"cannot be read: {error.strerror}"
            if not settings.tools.is_dir():
                problem = "is not a folder" if settings.tools.exists() else "does not exist"
            raise InvalidArgumentError(f"the tools folder {settings.tools} {problem}.") from None
        for path in self._fingerprints:
            try:
                self._loaded[path] = tool = self._read(path)
                if inspector.is_needed(tool):
                    self._inspections[path] = None
            except LoadError as error:
                self._report(path, error)
        self._publish()

    async def inspected(self, name: str, for_return_schema: bool = False) -> None:
        """Wait until the tool has been inspected for its description and schema."""
        if self._inspections and (path := self._paths.get(name)) in self._inspections:
            is_described = self._loaded[path].is_described
            if is_described and not for_return_schema:
                return
            error = await asyncio.shield(self._inspection(path))
            if isinstance(error, UnavailableError) and not is_described:
                raise UnavailableError(*error.args)  # A call must not go without its schema.

    async def all_inspected(self) -> None:
        """Wait for all inspections, unless none ends for a while, as when installing packages."""
        pending = {self._inspection(path) for path in list(self._inspections)}
        while pending:
            done, pending = await asyncio.wait(
                pending, timeout=_LISTING_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if not done:
                return

    async def watch(self, changed: Callable[[Tool], None]) -> None:
        """Polls, which also works on mounts that send no events."""
        folder, previous, pause = self._settings.tools, self._fingerprints, _POLL_SECONDS
        loading: dict[Path, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while folder:
                await asyncio.sleep(pause)
                try:
                    fingerprints, cost = await asyncio.to_thread(
                        timed_scan, folder, self._languages
                    )
                except OSError:  # As while a deployment swaps the folder.
                    continue
                pause = max(_POLL_SECONDS, 100 * cost)
                for path in sorted(fingerprints.keys() | self._fingerprints.keys()):
                    # Reload only when two scans agree, since editors save in several steps.
                    if self._fingerprints.get(path) != fingerprints.get(path) == previous.get(path):
                        if superseded := loading.pop(path, None):
                            superseded.cancel()
                        if path in fingerprints:
                            self._fingerprints[path] = fingerprints[path]
                            loading[path] = tasks.create_task(self._reload(path, changed))
                        else:
                            self._forget(path)
                previous = fingerprints

    def close(self) -> None:
        for task in filter(None, self._inspections.values()):
            task.cancel()

    def _read(self, path: Path) -> Tool:
        try:
            definition = read_tool(path, self._settings.max_files_in)
            return build_tool(definition, self._languages, self._settings, read_only=True)
        except (ToolcellError, OSError, UnicodeError) as error:
            raise LoadError(error) from None

    def _inspection(self, path: Path) -> "asyncio.Task[ToolcellError | None]":
        task = self._inspections[path] or asyncio.create_task(self._inspect(path))
        self._inspections[path] = task
        return task

    async def _inspect(self, path: Path) -> ToolcellError | None:
        tool = self._loaded[path]
        try:
            self._inspector.check_secrets(tool)
            find_binds(tool.program.grants.mounts, None)
            completed = await self._inspector.complete(DEFAULT_TENANT, tool)
        except (
            ToolcellError
        ) as error:  # A sandbox, secret or mount is missing. Try again on the next use.
            if path in self._inspections:
                self._inspections[path] = None
            return error
        self._inspections.pop(path, None)
        if self._loaded.get(path) is tool and completed is not tool:
            self._loaded[path] = completed
            if self.tools.get(tool.name) is tool:
                self.tools[tool.name] = completed
        return None

    async def _reload(self, path: Path, changed: Callable[[Tool], None]) -> None:
        try:
            tool = await self._validated(await asyncio.to_thread(self._read, path), path)
        except LoadError as error:
            self._report(path, error)
        except UnavailableError as error:
            log.warning("%s will be loaded again: %s", path, error)
            await asyncio.sleep(_RETRY_SECONDS)
            self._fingerprints[path] = ()  # It now differs from the files.
        else:
            self._loaded[path] = tool
            self._problems.pop(path, None)
            self._inspections.pop(path, None)
            log.info('loaded the tool "%s"', tool.name)
            changed(tool)
        self._publish()

    async def _validated(self, tool: Tool, path: Path) -> Tool:
        """Reject source that does not load, but only if the previous version still loads."""
        try:
            tool = await self._inspector.load(DEFAULT_TENANT, tool)
            old = self._loaded.get(path)
            if old and (cause := await self._inspector.broken_setup(DEFAULT_TENANT, tool, old)):
                raise LoadError(cause)
            return tool
        except UnavailableError:
            raise
        except (LoadError, ToolcellError) as error:
            if path in self._loaded and await self._inspector.loads(
                DEFAULT_TENANT, self._loaded[path]
            ):
                raise LoadError(error) from None
            return tool

    def _forget(self, path: Path) -> None:
        for table in (self._fingerprints, self._loaded, self._problems, self._inspections):
            table.pop(path, None)
        self._publish()

    def _report(self, path: Path, error: Exception) -> None:
        reason = str(error) if str(path) in str(error) else f"{path}: {error}"
        kept = path in self._loaded
        log.error(
            "%s: %s", "kept the last good version" if kept else "skipped a broken tool", reason
        )
        self._problems[path] = reason + ("\nIts last good version is in use." if kept else "")

    def _publish(self) -> None:
        """Rebuild the tables by name. If two tools share a name, the first one loaded wins."""
        self.tools, self.broken, self._paths = {}, {}, {}
        problems = dict(self._problems)
        for path, tool in self._loaded.items():
            if tool.name in self.tools:
                problems[path] = f'{path}: another tool is already named "{tool.name}".'
                log.error("skipped a broken tool: %s", problems[path])
            else:
                self.tools[tool.name], self._paths[tool.name] = tool, path
        names = {path: name for name, path in self._paths.items()}
        for path, reason in problems.items():
            name = path.name if path.is_dir() or path.stem in self.tools else path.stem
            self.broken[_printable(names.get(path, name))] = _printable(reason)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()
