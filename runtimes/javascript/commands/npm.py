"""`npm` in a cell: `install` goes to the server's installer, and the rest to the real npm."""

import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any, NoReturn

sys.path.insert(0, os.environ["TOOLCELL_CELL"])

from cellkit import installs

PACKAGES = Path(os.environ["TOOLCELL_CELL"], "packages")
QUIET = re.compile(r"-s|--silent|--loglevel=silent")
# These cannot change what the server's installer does.
IGNORED = re.compile(
    r"-[gDSEOPfqsy]|--(global|(no-)?save(-\w+)?|no-(audit|fund|package-lock|progress)|quiet|silent"
    r"|force|legacy-peer-deps|ignore-scripts|prefer-o\w+|(loglevel|audit|fund|progress)=\w+)"
)


def fail(message: str) -> NoReturn:
    sys.exit(f"npm error {message}")


def try_real_npm() -> None:
    """Returns only if there is none."""
    others = [it for it in os.get_exec_path() if it != os.path.dirname(__file__)]
    if real := shutil.which("npm", path=":".join(others)):
        os.execv(real, [real, *sys.argv[1:]])


def manifest(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / "package.json").read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError) as error:
        fail(f"cannot read {folder}/package.json: {error}")


def install(dependencies: list[str]) -> str:
    listed = manifest(PACKAGES).get("dependencies", {})
    before = {name: manifest(PACKAGES / "node_modules" / name).get("version") for name in listed}
    wanted = {}
    for text in dependencies:
        name, *ranges = re.split(r"(?<=.)@", text, maxsplit=1)
        # Another package may have brought it, and loaded it from the same place.
        before[name] = manifest(PACKAGES / "node_modules" / name).get("version")
        if name not in listed or ranges not in ([], [listed[name]], [before[name]]):
            wanted[name] = text
    if not wanted:
        return "up to date"
    try:
        versions = installs.install(list(wanted.values()))
    except installs.InstallError as error:
        if error.may_bypass:
            try_real_npm()
        fail(str(error))
    for name, old in before.items():
        if old and versions.get(name, old) != old:
            print(
                f"npm warn {name} {versions[name]} replaces {old}. If this session has already "
                "loaded that, it keeps it: open a new one with the version in `dependencies`.",
                file=sys.stderr,
            )
    return "added " + ", ".join(f"{name}@{versions.get(name)}" for name in wanted)


def main(arguments: list[str]) -> None:
    command, *dependencies = [it for it in arguments if not it.startswith("-")] or [""]
    if command not in ("install", "i", "add"):
        try_real_npm()
        if command == "init":  # A habit before `npm install`, which here needs no project.
            return
        fail("the real npm is not installed here, so only `npm install NAME...` works.")
    if unknown := [it for it in arguments if it.startswith("-") and not IGNORED.fullmatch(it)]:
        if "https_proxy" in os.environ or "--offline" in unknown:
            try_real_npm()
        fail(f"{unknown[0]} is not supported: the server installs by name, from its own index.")
    if any(re.search(r"^[./]|\.tgz$", it) and os.path.exists(it) for it in dependencies):
        try_real_npm()
    if not dependencies:
        if not (project := manifest(Path.cwd())):
            fail("name the packages to install, or list them in a package.json.")
        ranges = project.get("devDependencies", {}) | project.get("dependencies", {})
        dependencies = [f"{name}@{wanted or '*'}" for name, wanted in ranges.items()]
    summary = install(dependencies)
    if not any(map(QUIET.fullmatch, arguments)):
        print(summary)


if __name__ == "__main__":
    main(sys.argv[1:])
