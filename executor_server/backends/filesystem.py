"""What a cell may see of the host's files, and that as bubblewrap arguments."""

import functools
import os
import shutil
import site
import sys
from collections.abc import Iterator
from pathlib import Path

from .. import cellkit
from ..model.mounts import check_target
from ..model.runtime import BUILTIN_FOLDER, Runtime
from .binds import Bind

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# The parts of an installation. Not the whole prefix, which may also hold someone's project.
_PARTS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "include", "share")
_SYSTEM = (
    *(f"{prefix}/{part}" for prefix in ("/usr", "/usr/local", "") for part in _PARTS),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts", "/var/cache/fontconfig"),
    *("/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs"),
    *("/etc/pki/ca-trust/extracted", "/etc/ca-certificates/extracted"),
    *("/etc/mime.types", "/etc/protocols", "/etc/services", "/etc/os-release"),
)
DEVICES = ("null", "zero", "full", "random", "urandom")
_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
    "/dev/shm": "/scratch/shm",
    "/tmp": "scratch/tmp",
    "/etc/localtime": "/usr/share/zoneinfo/UTC",
}


@functools.cache
def find_program(name: str) -> str | None:
    """Where a program really is. The system's wins over a version manager's shim."""
    found = shutil.which(name)
    if found and Path(found).parent.name == "shims":
        found = shutil.which(name, path=SYSTEM_PATH)
    return found and os.path.abspath(found)


def user_site() -> str | None:
    """The folder of `pip install --user`, if the server's own packages come from there."""
    folder = site.getusersitepackages()
    return folder if folder in sys.path else None


def own_folders(runtime: Runtime) -> dict[str, Path]:
    """What every cell has in /cell."""
    kit = Path(cellkit.__file__).parent
    return {"cellkit": kit, "builtin": BUILTIN_FOLDER, "runtime": runtime.folder}


def mount_arguments(runtime: Runtime, scratch: int, more_folders: dict[str, Path]) -> list[str]:
    arguments = ["--dir", "/cell", "--dir", "/dev", "--dir", "/etc", "--proc", "/proc"]
    if os.path.exists("/proc/keys"):
        arguments += ["--dev-bind", "/dev/null", "/proc/keys"]
    for device in DEVICES:
        arguments += ["--dev-bind", f"/dev/{device}", f"/dev/{device}"]
    arguments += ["--size", str(scratch), "--perms", "0777", "--tmpfs", "/scratch"]
    arguments += ["--perms", "1777", "--dir", "/scratch/tmp"]
    for link, target in _LINKS.items():
        arguments += ["--symlink", target, link]
    mounted: tuple[str, ...] = ()
    for path in sorted(set(map(os.path.normpath, host_paths(runtime)))):
        if not path.startswith(mounted) and os.path.exists(path):
            mounted += (os.path.join(path, ""),)
            arguments += _bind_read_only(path)
    # Models expect their files there. But the host may keep an interpreter or a mount there.
    if not any(path == "/mnt/" or path.startswith("/mnt/data/") for path in mounted):
        arguments += ["--dir", "/mnt", "--symlink", "/scratch/work", "/mnt/data"]
    for name, folder in (own_folders(runtime) | more_folders).items():
        arguments += ["--ro-bind", str(folder), f"/cell/{name}"]
    return arguments


def bind_arguments(runtime: Runtime, binds: tuple[Bind, ...]) -> list[str]:
    """For a program's own mounts. bubblewrap makes their sub-mounts read-only too."""
    arguments = []
    for bind in (each for each in binds if not each.is_submount):
        # Even where these are missing, the warm parent would load libraries from a mount.
        needed = [*map(os.path.normpath, host_paths(runtime))]
        if "{python}" in runtime.programs and os.path.realpath(bind.target) != bind.path:
            needed += _python_search_path()
        check_target(bind.target, needed, f"which {runtime.name} needs")
        arguments += [*_folders_above(Path(bind.target)), "--ro-bind", bind.path, bind.target]
    return arguments


def _python_search_path() -> list[str]:
    """A cell's Python has the server's .pth files, so it looks in editable installs too."""
    folders = sys.path[1:]  # The first is where the server was started.
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools maps some packages with an import hook.
            folders += getattr(module, "MAPPING", {}).values()
    return [folder for folder in folders if Path(folder).name]


@functools.cache
def _bind_read_only(name: str) -> list[str]:
    path = Path(name)
    inside = Path("/scratch", *path.parts[1:]) if path.is_relative_to("/tmp") else path
    if path.is_symlink() and path.parent == path.parent.parent:  # /bin and /lib
        return ["--symlink", os.readlink(path), str(inside)]
    return [*_folders_above(inside), "--ro-bind", str(path), str(inside)]


def _folders_above(inside: Path) -> list[str]:
    """bubblewrap would make the folders above a mount too private for a dropped user."""
    above = [folder for folder in reversed(inside.parents) if folder.name]
    return [word for folder in above for word in ("--dir", str(folder))]


def host_paths(runtime: Runtime) -> Iterator[str | Path]:
    yield from _SYSTEM
    yield from runtime.mounts
    # Every cell needs the server's Python for its supervisor. Only runtimes that use `{python}`
    # also get its site-packages.
    yield from _installation(os.path.realpath(sys.executable))
    yield from (Path(sys.base_prefix, part) for part in _PARTS if part.startswith("lib"))
    recipe = runtime.packages
    for program in (*runtime.programs, *(recipe.fetch[:1] + recipe.build[:1] if recipe else ())):
        if program == "{python}":
            yield from _installation(sys.executable)
            yield from site.getsitepackages()
            yield from filter(None, [user_site()])
        elif found := find_program(program):
            yield from _installation(found)


def _installation(program: str) -> Iterator[Path]:
    """A program, each link on the way to it, and the rest of what it was installed with."""
    path = Path(program)
    prefix = path.parent.parent
    if path.parent.name == "bin" and prefix not in (Path.home(), Path.home() / ".local"):
        yield from (prefix / part for part in (*_PARTS, "pyvenv.cfg", "ssl"))
    else:
        yield path
    if path.is_symlink():
        yield from _installation(os.path.normpath(path.parent / os.readlink(path)))
