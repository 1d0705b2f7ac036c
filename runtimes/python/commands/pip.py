"""`pip` in a cell: `install` goes to the server's installer, and the rest to the real pip.

This folder is first on the PATH and the PYTHONPATH of the programs that a tool starts.
"""

import argparse
import os
import re
import runpy
import sys
from collections.abc import Iterator
from importlib import import_module, metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

# These cannot change what the server's installer does.
_IGNORED = """--user --no-cache-dir --no-cache --break-system-packages --disable-pip-version-check
--no-input --no-color --no-warn-script-location --no-warn-conflicts --no-python-version-warning
--prefer-binary --no-build-isolation --compile --no-compile --isolated --no-clean"""
_IGNORED_WITH_VALUE = """--progress-bar --root-user-action --timeout --default-timeout --retries
--only-binary --cache-dir --upgrade-strategy --trusted-host"""
# With these, the real pip has a place to write, or needs no index.
_FOR_REAL_PIP = re.compile(r"-[te].*|--(target|prefix|root|editable|no-index|help)(=.*)?|-h")


def fail(message: str) -> NoReturn:
    sys.exit(f"ERROR: {message}")


def run_real_pip(otherwise: str) -> NoReturn:
    if not find_spec("pip"):
        fail(otherwise)
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
    sys.exit()


def parse(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("pip", add_help=False, allow_abbrev=False)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-q", "--quiet", action="store_true")
    parser.add_argument("-r", "--requirement", action="append", default=[], type=Path)
    again = ("-U", "--upgrade", "--force-reinstall", "-I", "--ignore-installed")
    parser.add_argument(*again, action="store_true")
    parser.add_argument("-v", "--verbose", *_IGNORED.split(), action="store_true")
    parser.add_argument(*_IGNORED_WITH_VALUE.split())
    return parser.parse_known_intermixed_args(arguments)


def read_file(path: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    try:
        text = path.read_text("utf-8-sig").replace("\\\n", " ")
    except (OSError, UnicodeError) as error:
        fail(f"Could not open requirements file: {error}")
    for line in text.splitlines():
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        if included := re.fullmatch(r"(?:-r|--requirement)[ =]*(.+)", line):
            if (other := (path.parent / included[1]).resolve()) not in above:
                yield from read_file(other, (*above, other))
        elif line:
            yield line


def installed_version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def is_satisfied(text: str, extra: str = "", above: tuple[str, ...] = ()) -> bool:
    from packaging.requirements import Requirement

    try:
        wanted = Requirement(text)
        if text in above or (wanted.marker and not wanted.marker.evaluate({"extra": extra})):
            return True
        version = installed_version(wanted.name)
        if wanted.url or not (version and wanted.specifier.contains(version, prereleases=True)):
            return False
    except ValueError:  # The server says what is wrong with it.
        return False
    needs = metadata.requires(wanted.name) or ()
    return all(is_satisfied(it, each, (*above, text)) for each in wanted.extras for it in needs)


def canonical(text: str) -> str:
    """One spelling of each name, so that the server sees which earlier dependency it replaces."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    try:
        wanted = Requirement(text)
    except ValueError:
        return text
    wanted.name = canonicalize_name(wanted.name)
    return str(wanted)


def install(requirements: list[str], upgrade: bool) -> Iterator[str]:
    """Yields the lines to print."""
    from cellkit import installs

    missing = [text for text in requirements if not is_satisfied(text)]
    # `pip install -U pip` is a habit, and that pip would never be used.
    wanted = [text for text in requirements if text in missing or upgrade]
    wanted = [text for text in wanted if text != "pip"]
    yield from (f"Requirement already satisfied: {it}" for it in requirements if it not in wanted)
    if not wanted:
        return
    # The first on the path is the one that is imported.
    before = {canonical(it.name or ""): it.version for it in [*metadata.distributions()][::-1]}
    try:
        versions = installs.install([canonical(text) for text in wanted])
    except installs.InstallError as error:
        if error.may_bypass:
            run_real_pip(otherwise=str(error))
        if set(missing) - {"pip"} or not error.is_forbidden:
            fail(str(error))
        print(f"WARNING: nothing was upgraded: {error}", file=sys.stderr)
        versions = {}
    if new := sorted(f"{name}-{it}" for name, it in versions.items() if before.get(name) != it):
        yield f"Successfully installed {' '.join(new)}"
    else:
        yield from (f"Requirement already satisfied: {text}" for text in wanted)


def main(arguments: list[str]) -> None:
    in_own_venv = sys.prefix.startswith((os.environ["TOOLCELL_SCRATCH"], "/tmp/", "/mnt/data/"))
    in_own_venv = in_own_venv and os.access(sys.prefix, os.W_OK)
    absent = "the real pip is not installed here, so only `pip install NAME...` works."
    if "install" not in arguments or in_own_venv or any(map(_FOR_REAL_PIP.fullmatch, arguments)):
        run_real_pip(otherwise=absent)
    options, unknown = parse(arguments)
    command, *requirements = options.words or [""]
    is_local = any(
        re.search(r"^\.|/|\.(whl|gz|zip)$", it) and os.path.exists(it) for it in requirements
    )
    if command != "install" or is_local or (unknown and "https_proxy" in os.environ):
        run_real_pip(otherwise=absent)
    if unknown:
        fail(f"{unknown[0]} is not supported: the server installs by name, from its own index.")
    requirements += [line for file in options.requirement for line in read_file(file)]
    if not (requirements or options.requirement):
        fail("You must give at least one requirement to install.")
    sys.path.append(os.environ["TOOLCELL_CELL"])
    for line in install(requirements, options.upgrade):
        if not options.quiet:
            print(line)


_FOLDER = os.path.dirname(os.path.realpath(__file__))
sys.path[:] = [each for each in sys.path if os.path.realpath(each) != _FOLDER]
if __name__ == "__main__":
    # As in the real pip, a file in the working directory must not stand in for a library.
    sys.path[:] = [each for each in sys.path if each not in ("", os.getcwd())]
    main(sys.argv[1:])
else:  # Whoever imports pip wants the real one.
    del sys.modules[__name__]
    import_module(__name__)
