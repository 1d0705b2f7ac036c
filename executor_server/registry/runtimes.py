"""Runtimes that callers registered. Each tenant has its own, on top of the operator's."""

import logging
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from google.protobuf.message import DecodeError

from toolcell import InvalidArgumentError, PermissionDeniedError, ToolcellError
from toolcell._shared.locked_dir import LockedDir
from toolcell.v1 import toolcell_pb2 as pb

from ..config.disk import reporting_full_disk
from ..config.settings import Settings
from ..model.files import read_files
from ..model.languages import Languages
from ..model.runtime import Runtime, load_runtime

log = logging.getLogger("toolcell")


class RegisteredRuntimes:
    def __init__(self, base_languages: Languages, settings: Settings) -> None:
        self._base_languages, self._settings = base_languages, settings
        # None stands for one that is stored but cannot be used.
        self._runtimes: defaultdict[str, dict[str, Runtime | None]] = defaultdict(dict)
        self._languages: dict[str, Languages] = {}
        self._locked_dir: LockedDir | None = None

    def __iter__(self) -> Iterator[tuple[str, Runtime]]:
        """Each usable runtime, with its tenant."""
        for tenant, runtimes in self._runtimes.items():
            yield from ((tenant, runtime) for runtime in runtimes.values() if runtime)

    def languages(self, tenant: str) -> Languages:
        return self._languages.get(tenant, self._base_languages)

    def has(self, tenant: str, name: str) -> bool:
        return name in self._runtimes[tenant]

    def is_unusable(self, tenant: str, name: str) -> bool:
        return self.has(tenant, name) and not self._runtimes[tenant][name]

    def put(self, tenant: str, name: str, runtime: Runtime | None) -> None:
        self._runtimes[tenant][name] = runtime
        self._refresh(tenant)

    def remove(self, tenant: str, name: str) -> None:
        del self._runtimes[tenant][name]
        self._refresh(tenant)

    def restore(self, tenant: str, name: str, definition: bytes) -> Runtime | None:
        runtime = None
        try:
            runtime = self.unpack(pb.RuntimeFolder.FromString(definition))
        except (ToolcellError, DecodeError, OSError) as error:
            log.error('the registered runtime "%s" is kept, but cannot be used: %s', name, error)
        self.put(tenant, name, runtime)
        return runtime

    def unpack(self, definition: pb.RuntimeFolder) -> Runtime:
        """Write the runtime's files to a folder that lasts as long as the returned object."""
        if not self._settings.allow_runtimes:
            raise PermissionDeniedError(
                "this server does not let callers register runtimes. "
                "The operator can set allow_runtimes."
            )
        files = read_files(definition.files, self._settings.max_files_in)
        if "runtime.toml" not in files:
            raise InvalidArgumentError("a runtime needs a file named runtime.toml.")
        with reporting_full_disk("a runtime's files", tempfile.gettempdir()):
            return self._load(files)

    def _load(self, files: Mapping[str, bytes]) -> Runtime:
        self._locked_dir = self._locked_dir or LockedDir(Path(tempfile.gettempdir()), shutil.rmtree)
        folder = Path(tempfile.mkdtemp(dir=self._locked_dir.path))
        try:
            for name, content in files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            for path in (folder, *folder.rglob("*")):
                path.chmod(0o755)
            runtime = load_runtime(folder, origin="runtime.toml")
            _check_host_access(runtime, "Dockerfile" in files)
        except BaseException:
            shutil.rmtree(folder)
            raise
        weakref.finalize(runtime, shutil.rmtree, folder, ignore_errors=True)
        return runtime

    def close(self) -> None:
        if self._locked_dir:
            self._locked_dir.release()

    def _refresh(self, tenant: str) -> None:
        self._languages[tenant] = self._base_languages.plus(
            filter(None, self._runtimes[tenant].values())
        )


def _check_host_access(runtime: Runtime, has_dockerfile: bool) -> None:
    """Refuse features that would expose the host's files, or run a client's code with a network."""
    paths = [name for name in runtime.programs if "/" in name and not name.startswith("{")]
    privileged = {
        "`mounts`": runtime.mounts,
        "`prepare`": runtime.prepare,
        "[packages]": runtime.packages,
        "a Dockerfile": has_dockerfile,
        "a program with a path": paths,
    }
    for what, present in privileged.items():
        if present:
            raise PermissionDeniedError(
                f"a runtime that is registered over gRPC cannot have {what}. "
                "The operator can add it with --runtimes."
            )
