"""The runtimes that a server knows, found by any name that a language goes by."""

import logging
from collections.abc import Iterable, Iterator
from importlib.metadata import entry_points
from pathlib import Path

from toolcell import InvalidArgumentError, NotFoundError
from toolcell._shared.suggestions import nearest

from .runtime import BUILTIN_FOLDER, Runtime, load_runtime

log = logging.getLogger("toolcell")


class Languages:
    """Of two runtimes that claim a name, the later wins."""

    def __init__(self, runtimes: Iterable[Runtime]) -> None:
        self._runtimes: dict[str, Runtime] = {}
        for runtime in runtimes:
            self._runtimes.pop(runtime.name, None)
            self._runtimes[runtime.name] = runtime
        self._names: dict[str, Runtime] = {}
        for each in self._runtimes.values():
            suffixes = [suffix.removeprefix(".") for suffix in each.extensions]
            self._names |= dict.fromkeys((*suffixes, *each.mime_types, *each.aliases), each)
        self._names |= self._runtimes

    def plus(self, runtimes: Iterable[Runtime]) -> "Languages":
        return Languages([*self._runtimes.values(), *runtimes])

    def __iter__(self) -> Iterator[Runtime]:
        return iter(sorted(self._runtimes.values(), key=lambda runtime: runtime.name))

    def get(self, language: str) -> Runtime | None:
        """By name, alias, file extension or MIME type, in any letter case."""
        return self._names.get(language.partition(";")[0].strip().lower().removeprefix("."))

    def find(self, language: str) -> Runtime:
        if runtime := self.get(language):
            return runtime
        near = "".join(
            f'Did you mean "{self._names[name].name}"? ' for name in nearest(language, self._names)
        )
        raise NotFoundError(
            f'no runtime for "{language[:100]}". {near}See `toolcell runtimes list`.'
        )


def load_languages(folder: Path | None = None) -> Languages:
    """The built-in runtimes, then those of installed packages, then the operator's folder."""
    if folder and not folder.is_dir():
        raise InvalidArgumentError(f"the runtimes folder {folder} does not exist.")
    folders = [BUILTIN_FOLDER, *_installed_folders(), *([folder] if folder else [])]
    languages = Languages(runtime for each in folders for runtime in _runtimes_in(each))
    for runtime in languages:
        for suffix in runtime.extensions:
            if (owner := languages.find(suffix)) is not runtime:
                log.warning("%s files are %s now, and not %s", suffix, owner.name, runtime.name)
    return languages


def _runtimes_in(folder: Path) -> Iterator[Runtime]:
    manifests = [*folder.glob("runtime.toml")] or sorted(folder.glob("*/runtime.toml"))
    if not manifests:
        log.warning("%s has no runtime.toml, and no folder that has one", folder)
    for manifest in manifests:
        try:
            yield load_runtime(manifest.parent)
        except InvalidArgumentError as error:
            log.error("skipped a runtime: %s", error)


def _installed_folders() -> Iterator[Path]:
    for entry_point in entry_points(group="toolcell.runtimes"):
        try:
            found = entry_point.load()
            found = found() if callable(found) else found
            yield Path(next(iter(found.__path__)) if hasattr(found, "__path__") else found)
        except Exception as error:
            log.error("skipped the runtime of the entry point %s: %r", entry_point.name, error)
