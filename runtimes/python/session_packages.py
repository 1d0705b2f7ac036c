"""Notices when a session's packages change, whether `pip` or the caller changed them."""

from __future__ import annotations

import os
import sys
from os import listdir  # The program may mock the one in `os`.

_FOLDER = os.environ["TOOLCELL_CELL"] + "/packages"
_IS_SESSION = "TOOLCELL_SESSIONS" in os.environ


def _listing() -> frozenset[str]:
    """Each distribution has a folder there whose name holds its version."""
    try:
        return frozenset(listdir(_FOLDER) if _IS_SESSION else ())
    except OSError:
        return frozenset()


_latest = _listing()
# The version in memory of each library that was loaded when an install replaced it.
_kept: dict[str, str | None] = {}


class RefreshOnImport:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if path is None:
            refresh()


def install() -> None:
    commands = os.path.dirname(__file__) + "/commands"
    for name in ("PATH", "PYTHONPATH"):
        os.environ[name] = ":".join(filter(None, [commands, os.environ.get(name)]))
    if _IS_SESSION:
        sys.meta_path.insert(0, RefreshOnImport)


def refresh() -> None:
    """Runs before anything new is imported, so `sys.modules` shows what was loaded before."""
    global _latest
    if (now := _listing()) == _latest:
        return
    before, _latest, loaded = _latest, now, set(sys.modules)
    import importlib

    importlib.invalidate_caches()
    for name, version in _versions(now - before).items():
        if loaded.isdisjoint(_modules(f"{_FOLDER}/{name}-{version}.dist-info/RECORD")):
            continue
        if name not in _kept:
            _kept[name] = _versions(before).get(name) or _version_outside(name)
        if (old := _kept[name]) and old != version:
            print(
                f"Note: {name} {version} is installed, but this session has already loaded "
                f"version {old} and keeps using it. For {version}, open a new session that has it "
                "in `dependencies`.",
                file=sys.stderr,
            )


def _versions(files: frozenset[str]) -> dict[str, str]:
    stems = [file.removesuffix(".dist-info") for file in files if file.endswith(".dist-info")]
    return dict(stem.partition("-")[::2] for stem in sorted(stems))


def _modules(record: str) -> set[str]:
    try:
        with open(record, errors="replace") as lines:
            return {line.partition("/")[0].partition(".")[0] for line in lines}
    except OSError:
        return set()


def _version_outside(name: str) -> str | None:
    from importlib.metadata import distributions

    path = [folder for folder in sys.path if folder != _FOLDER]
    return next((each.version for each in distributions(name=name, path=path)), None)
