"""The images that containers start from: a runtime's own, plus the kit and toolcell's files."""

import contextlib
import functools
import hashlib
import io
import json
import re
import tarfile
import tempfile
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from string import Template
from typing import Any

from docker.credentials import StoreError
from docker.errors import DockerException, NotFound

from toolcell import FailedPreconditionError

from .. import cellkit
from ..config.disk import reporting_full_disk
from ..model.runtime import BUILTIN_FOLDER, Runtime
from ..packages.environments import Environment
from .docker_kit.layout import KIT_PYTHON, PACKAGES, USER, VOLUME
from .engine import Engine

Progress = Callable[[str], None]
# Names in a build context, and what each holds.
Context = Mapping[str, Path | str]

_HERE = Path(__file__).parent
_LABELS = {"toolcell": "image"}
_PACKAGES = "toolcell-packages"


class Images:
    """Each tag is a digest of what went in, so an image that is out of date is just missing."""

    def __init__(self, engine: Engine, base: str | None) -> None:
        self._engine = engine
        self._arguments = {"BASE": base} if base else {}

    def inspect(self, runtime: Runtime) -> dict[str, Any]:
        if not runtime.has_image:
            raise FailedPreconditionError("its runtime has no `image` and no Dockerfile.")
        if image := self._find(_tag(runtime)):
            return image
        raise FailedPreconditionError(
            f"the image {_tag(runtime)} is not built. Run: toolcell runtimes build {runtime.name}"
        )

    def build(self, runtime: Runtime, progress: Progress, again: bool = False) -> str:
        tag = _tag(runtime)
        if self._find(tag) and not again:
            return tag
        kit = f"toolcell-kit:{_digest(_kit_context())}"
        if not self._find(kit):
            self._build(kit, _kit_context(), progress, self._arguments)
        base = runtime.image
        if not base:
            base = f"toolcell-{_image_name(runtime)}-base"
            self._build(base, _files(runtime.folder, ""), progress, self._arguments, again)
        else:
            self._pull_if_missing(base, progress)
        self._build(
            tag, {"Dockerfile": _dockerfile(runtime, base, kit), **_cell_files(runtime)}, progress
        )
        return tag

    def with_packages(self, runtime: Runtime, environment: Environment) -> dict[str, Any]:
        """The runtime's image with one more layer."""
        tag = f"{_PACKAGES}:{environment.key}"
        if not (image := self._find(tag)):
            dockerfile = f"FROM {self.inspect(runtime)['Id']}\nCOPY packages {PACKAGES}\n"
            self._build(
                tag, {"Dockerfile": dockerfile, "packages": environment.files}, lambda _: None
            )
        return image or self._find(tag) or {}

    def replace_packages(self, container: str, environment: Environment) -> None:
        """Fill the volume of a running container. The engine writes, so no limit is charged."""
        name = PACKAGES.removeprefix(f"{VOLUME}/")
        room = reporting_full_disk("a session's packages", tempfile.gettempdir())
        with room, tempfile.TemporaryFile() as file, self._engine.api() as api:
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                # The engine has no call that deletes, but a file replaces a folder of its name.
                _archive(archive, name, "")
                _archive(archive, name, environment.files)
            file.seek(0)
            api.put_archive(container, VOLUME, file)

    def remove_packages(self, key: str) -> None:
        with self._engine.api() as api, contextlib.suppress(NotFound):
            api.remove_image(f"{_PACKAGES}:{key}")

    def _find(self, tag: str) -> dict[str, Any] | None:
        with self._engine.api() as api, contextlib.suppress(NotFound):
            image: dict[str, Any] = api.inspect_image(tag)
            return image
        return None

    def _pull_if_missing(self, image: str, progress: Progress) -> None:
        if self._find(image):
            return
        with self._engine.api() as api:
            try:
                events = api.pull(image, stream=True, decode=True)
            except DockerException as error:
                if not isinstance(error.__cause__ or error.__context__, StoreError):
                    raise
                progress(f"pulling {image} without signing in, as a helper failed: {error}")
                events = api.pull(image, stream=True, decode=True, auth_config={})
            _report_progress(events, image, progress)

    def _build(
        self,
        tag: str,
        context: Context,
        progress: Progress,
        arguments: Mapping[str, str] | None = None,
        fresh: bool = False,
    ) -> None:
        """Only a build that takes `arguments` installs anything, and so has the network."""
        if arguments is not None:  # A build sends no credentials, so what needs them comes first.
            for image in _base_images(Path(context["Dockerfile"]).read_text(), arguments):
                self._pull_if_missing(image, progress)
        room = reporting_full_disk("an image's files", tempfile.gettempdir())
        with room, tempfile.TemporaryFile() as file, self._engine.api() as api:
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                for name, content in context.items():
                    _archive(archive, name, content)
            file.seek(0)
            events = api.build(
                fileobj=file,
                custom_context=True,
                tag=tag,
                buildargs=dict(arguments or {}),
                labels=_LABELS,
                nocache=fresh,
                forcerm=True,
                decode=True,
                network_mode="none" if arguments is None else None,
            )
            _report_progress(events, tag, progress)


def _base_images(dockerfile: str, arguments: Mapping[str, str]) -> list[str]:
    defaults = dict(re.findall(r"(?im)^ARG +(\w+)=\"?([^\s\"]+)", dockerfile))
    stages = re.findall(r"(?im)^FROM +(?:--\S+ +)*(\S+)(?: +AS +(\S+))?", dockerfile)
    images = [Template(image).safe_substitute(defaults | dict(arguments)) for image, _ in stages]
    own = {"scratch", *(name for _, name in stages)}
    return [image for image in images if image not in own and "$" not in image]


def _report_progress(events: Iterator[dict[str, Any]], image: str, progress: Progress) -> None:
    last_lines: list[str] = []
    for event in events:
        # `error` is only an older copy of this.
        if error := (event.get("errorDetail") or {}).get("message") or event.get("error"):
            raise FailedPreconditionError(
                "\n".join([f"cannot make {image}: {error}", *last_lines[-5:]])
            )
        if not event.get("progressDetail"):
            for line in filter(
                str.strip, event.get("stream", event.get("status", "")).splitlines()
            ):
                last_lines.append(line)
                progress(line)


def _archive(archive: tarfile.TarFile, name: str, content: Path | str) -> None:
    def readable(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        member.uid = member.gid = 0
        return member

    if isinstance(content, Path):
        archive.add(content, name, filter=readable)
    else:
        member = tarfile.TarInfo(name)
        member.size = len(content.encode())
        archive.addfile(member, io.BytesIO(content.encode()))


def _dockerfile(runtime: Runtime, base: str, kit: str) -> str:
    """Every RUN is in the exec form, since the base may have no shell."""
    lines = [
        f"FROM {base}",
        "USER root",
        f"COPY --from={kit} /cell/kit /cell/kit",
        "COPY cell /cell",
    ]
    prepare = [runtime.expand(word, "python3") for word in runtime.prepare]
    lines.append("RUN " + json.dumps([*KIT_PYTHON, "-E", "/cell/kit/finish.py", *prepare]))
    return "\n".join([*lines, f"USER {USER}", ""])


def _files(folder: Path, prefix: str) -> dict[str, Path]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    names = {path.relative_to(folder): path for path in paths}
    return {
        f"{prefix}{name.as_posix()}": path
        for name, path in names.items()
        if not any(
            part.startswith(".") or part in ("__pycache__", "checks.toml") for part in name.parts
        )
    }


def _cell_files(runtime: Runtime) -> dict[str, Path]:
    """Only what this runtime uses, so that a change to another leaves its image as it is."""
    files = _files(Path(cellkit.__file__).parent, "cell/cellkit/")
    builtins = set(re.findall(r"\{builtin\}/(\w+)", repr(runtime)))
    if runtime.folder.parent == BUILTIN_FOLDER:
        builtins.add(runtime.folder.name)
    else:
        files |= _files(runtime.folder, "cell/runtime/")
    for name in sorted(builtins):
        files |= _files(BUILTIN_FOLDER / name, f"cell/builtin/{name}/")
    return files


def _kit_context() -> Context:
    files = _files(_HERE / "docker_kit", "") | {
        name: _HERE / name for name in ("seccomp.py", "seccomp.toml")
    }
    # It is pure Python, and only the kit's stage has the library that it wraps.
    pyseccomp = metadata.distribution("pyseccomp").locate_file("pyseccomp.py")
    return files | {
        "pyseccomp.py": Path(str(pyseccomp)),
        "wire.py": Path(cellkit.__file__).with_name("wire.py"),
    }


def _digest(context: Context) -> str:
    hasher = hashlib.sha256()
    for name, content in context.items():
        data = content.read_bytes() if isinstance(content, Path) else content.encode()
        hasher.update(b"%s\0%d\0%s" % (name.encode(), len(data), data))
    return hasher.hexdigest()[:16]


def _image_name(runtime: Runtime) -> str:
    return runtime.name.replace("+", "p").replace("_", "-").rstrip("-")


@functools.lru_cache(256)
def _tag(runtime: Runtime) -> str:
    context: Context = {**_cell_files(runtime), "kit": _digest(_kit_context())}
    return f"toolcell-{_image_name(runtime)}:{_digest(context)}"
