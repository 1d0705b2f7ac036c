"""Reads one tool from disk: a lone source file, or a folder with a `tool.toml`."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from toolcell import InvalidArgumentError, Limits, ToolcellError
from toolcell._shared.limits import PARSERS, limits_to_proto
from toolcell._shared.text import decode_text
from toolcell.v1 import toolcell_pb2 as pb

from ..config.documents import check_keys, parse_toml, read_bytes, read_text, read_toml
from ..model.limits import check_size
from ..model.mounts import check_path

MANIFEST = "tool.toml"
# What `toolcell test` reads. Neither is a part of the tool.
CASES, _CASE_FILES = "tool.test.toml", "tool.test"

_JUNK = ("__pycache__", "__MACOSX", "Thumbs.db", "desktop.ini")
_NOT_SOURCE = (".md", ".txt", ".json", ".toml", ".csv", ".yaml", ".yml")
_MAX_DEPTH = 64


class _Manifest(msgspec.Struct):
    name: str = ""
    description: str = ""
    language: str = ""
    source: str = ""
    entry: str = ""
    setup: str = ""
    input_as: str = ""
    input_schema: dict[str, Any] | str | None = None
    output_schema: dict[str, Any] | str | None = None
    preload: list[str] = []
    dependencies: list[str] = []
    network: list[str] = []
    secrets: list[str] = []
    tools: list[str] = []
    mounts: dict[str, str] = {}
    reuse: bool = True
    backend: str = ""
    limits: dict[str, Any] = {}


def is_ignored(name: str) -> bool:
    """Hidden files, such as `.env`, are never part of a tool."""
    return name.startswith(".") or name.endswith("~") or name in _JUNK


def read_tool(path: Path, max_size: int) -> pb.Tool:
    if path.name == MANIFEST:
        path = path.parent
    if not path.is_dir():
        _check_file(path, max_size)
        return pb.Tool(name=path.stem, language=path.suffix, source=read_text(path))
    origin = path / MANIFEST
    _check_file(origin, max_size)
    manifest = read_toml(origin, _Manifest)
    limits = _limits(manifest.limits, f"[limits] in {origin}")
    mounts = _mounts(manifest, path)
    files = _read_folder(path, max_size, _real_paths(mounts))
    name = manifest.name or path.resolve().name
    source_name = _find_source(manifest.source, name, list(files), origin)
    return pb.Tool(
        name=name,
        description=manifest.description,
        language=manifest.language or Path(source_name).suffix,
        source=decode_text(files.pop(source_name), path / source_name),
        source_name=source_name,
        entry=manifest.entry,
        setup=manifest.setup,
        input_as=manifest.input_as,
        input_schema_json=_schema(manifest.input_schema, files, origin),
        output_schema_json=_schema(manifest.output_schema, files, origin),
        preload=manifest.preload,
        dependencies=manifest.dependencies,
        grants=pb.Grants(
            network=manifest.network, secrets=manifest.secrets, tools=manifest.tools, mounts=mounts
        ),
        reuse=manifest.reuse,
        backend=manifest.backend,
        limits=limits_to_proto(limits),
        files=[pb.File(name=name, content=content) for name, content in files.items()],
    )


def source_of(folder: Path) -> str:
    """The file that a tool's folder runs, even if the rest of its manifest is wrong."""
    origin = folder / MANIFEST
    table = parse_toml(read_text(origin), origin)
    files = [path.name for path in folder.iterdir() if path.is_file() and not is_ignored(path.name)]
    name = str(table.get("name") or folder.resolve().name)
    return os.path.normpath(str(table.get("source") or _find_source("", name, files, origin)))


def mounted_folders(folder: Path) -> set[str]:
    """The real paths of what a tool's folder mounts. They are not among the tool's own files."""
    if os.path.isfile(folder / MANIFEST):  # Reading a pipe could wait for ever.
        with contextlib.suppress(ToolcellError):
            return _real_paths(_mounts(read_toml(folder / MANIFEST, _Manifest), folder))
    return set()


def _mounts(manifest: _Manifest, folder: Path) -> dict[str, str]:
    """A relative source starts from the tool's folder."""
    mounts = {}
    for target, source in manifest.mounts.items():
        mounts[target] = source and str(folder.resolve() / source)
        check_path(mounts[target], f'{folder / MANIFEST}: the folder for "{target}"')
    return mounts


def _real_paths(mounts: dict[str, str]) -> set[str]:
    return set(map(os.path.realpath, mounts.values()))


def _check_file(path: Path, max_size: int) -> None:
    """Reading a pipe could wait for ever. A missing file is left for the read to report."""
    _check_name(path)
    if os.path.isfile(path):
        check_size(str(path), path.stat().st_size, "max_files_in", max_size)
    elif os.path.exists(path):
        raise InvalidArgumentError(f"{path} is not a regular file.")


def _check_name(path: Path) -> None:
    if os.fsencode(path.name).decode(errors="replace") != path.name:
        raise InvalidArgumentError(f"the name of {str(path)!a} is not UTF-8. Rename it.")


def _limits(table: dict[str, Any], origin: str) -> Limits:
    check_keys(table, tuple(PARSERS), origin)
    try:
        return Limits(**table)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{origin}: {error}") from None


def _walk(folder: Path, root: Path, mounted: set[str], depth: int = 0) -> Iterator[Path]:
    if depth > _MAX_DEPTH:
        raise InvalidArgumentError(f"{root} has folders over {_MAX_DEPTH} deep.")
    for path in sorted(folder.iterdir()):
        if is_ignored(path.name) or (depth == 0 and path.name in (CASES, _CASE_FILES)):
            continue
        _check_name(path)
        # On a loop of links, `Path.resolve` raises.
        real = os.path.realpath(path)
        if real in mounted:
            continue
        if not Path(real).is_relative_to(root):
            raise InvalidArgumentError(f"{path} is a link out of the tool's folder. Copy it in.")
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _walk(path, root, mounted, depth + 1)


def _read_folder(folder: Path, max_size: int, mounted: set[str]) -> dict[str, bytes]:
    paths = [path for path in _walk(folder, folder.resolve(), mounted) if path != folder / MANIFEST]
    check_size(f"the folder {folder}", sum(map(os.path.getsize, paths)), "max_files_in", max_size)
    return {path.relative_to(folder).as_posix(): read_bytes(path) for path in paths}


def _find_source(given: str, name: str, files: list[str], origin: Path) -> str:
    if given:
        if (source := os.path.normpath(given.replace("\\", "/"))) not in files:
            raise InvalidArgumentError(f'{origin}: the source "{given}" is not in that folder.')
        return source
    code = [file for file in files if "/" not in file and not file.lower().endswith(_NOT_SOURCE)]
    for stem in ("main", name, "tool", "index", None):
        matches = [file for file in code if stem in (None, Path(file).stem)]
        if len(matches) == 1:
            return matches[0]
    raise InvalidArgumentError(f'{origin}: name the file to run, as in source = "main.py".')


def _schema(given: dict[str, Any] | str | None, files: dict[str, bytes], origin: Path) -> str:
    """A schema is a TOML table, JSON text, or the name of a JSON file in the folder."""
    if given is None:
        return ""
    if isinstance(given, dict):
        return _as_json(given, origin)
    if given.lstrip().startswith("{"):
        return given
    if (name := os.path.normpath(given)) not in files:
        raise InvalidArgumentError(f'{origin}: the schema file "{given}" is not in that folder.')
    if not (text := decode_text(files[name], origin.parent / name)):
        raise InvalidArgumentError(f'{origin}: the schema file "{given}" is empty.')
    return text


def _as_json(schema: dict[str, Any], origin: Path) -> str:
    try:
        # A date becomes its text, as in a `default`.
        return json.dumps(
            msgspec.to_builtins(schema), ensure_ascii=False, allow_nan=False, separators=(",", ":")
        )
    except RecursionError:
        raise InvalidArgumentError(f"{origin}: a schema is nested too deep.") from None
    except ValueError:
        raise InvalidArgumentError(
            f"{origin}: a schema holds nan, inf or another number that has no JSON form."
        ) from None
