"""Finds the tools in a folder, and tells when their files change."""

import contextlib
import os
import time
from pathlib import Path

from ..model.languages import Languages
from .manifest import MANIFEST, is_ignored, mounted_folders

# It changes when a tool's files do.
Fingerprint = tuple[object, ...]


def scan(folder: Path, languages: Languages) -> dict[Path, Fingerprint]:
    if (folder / MANIFEST).exists():
        return {folder: _fingerprint(folder)}
    paths = sorted(folder.iterdir())
    return {path: _fingerprint(path) for path in paths if _looks_like_tool(path, languages)}


def timed_scan(folder: Path, languages: Languages) -> tuple[dict[Path, Fingerprint], float]:
    started = time.thread_time()
    return scan(folder, languages), time.thread_time() - started


def _looks_like_tool(path: Path, languages: Languages) -> bool:
    """A folder of code with no manifest counts, so that the missing manifest is reported."""
    if is_ignored(path.name) or path.name.startswith("_"):
        return False
    try:
        if path.is_dir():
            files = list(path.iterdir())
            return any(file.name == MANIFEST or languages.get(file.suffix) for file in files)
    except OSError:  # Reading it will say why.
        return True
    return languages.get(path.suffix) is not None


def _fingerprint(path: Path) -> Fingerprint:
    files = [str(path)]
    if os.path.exists(path / MANIFEST):
        files, mounted = [], None
        for parent, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not is_ignored(name)]
            if folders:  # A mounted one may be large, and a change in it needs no reload.
                mounted = mounted_folders(path) if mounted is None else mounted
                folders[:] = [
                    n for n in folders if os.path.realpath(f"{parent}/{n}") not in mounted
                ]
            files += [f"{parent}/{name}" for name in names if not is_ignored(name)]
    facts = []
    for file in sorted(files):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            facts.append((file, status.st_ino, status.st_size, status.st_ctime_ns))
    return tuple(facts)
