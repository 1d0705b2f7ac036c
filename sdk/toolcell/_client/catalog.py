"""The client's operations on a server's tools, runtimes and sessions."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from .._shared.errors import InvalidArgumentError
from .._shared.limits import Limits, limits_to_proto
from .._shared.listings import (
    RuntimeInfo,
    SessionInfo,
    ToolInfo,
    runtime_from_proto,
    session_from_proto,
    tool_from_proto,
)
from .._shared.rpc import Rpc, register
from .._shared.units import parse_version
from ..v1 import toolcell_pb2 as pb
from .callbacks import as_names
from .json_text import to_json
from .requests import Files, Mounts, files_to_proto, grants_to_proto, of_version


def register_tool(
    name: str,
    language: str,
    source: str,
    *,
    description: str = "",
    input_schema: object = None,
    output_schema: object = None,
    entry: str = "",
    setup: str = "",
    input_as: str = "",
    preload: Sequence[str] = (),
    dependencies: Sequence[str] = (),
    network: Sequence[str] = (),
    mounts: Mounts | None = None,
    secrets: Sequence[str] = (),
    tools: Sequence[str] = (),
    reuse: bool = True,
    backend: str = "",
    limits: Limits | None = None,
    files: Files | None = None,
    replace: bool = False,
    on_progress: Callable[[str], object] | None = None,
) -> Rpc[ToolInfo]:
    """Store a tool on the server, and install its packages. `files` are its modules and data.

    `setup` names a function that runs once, ahead of the calls. With `replace`, a tool that exists
    gets a new version.
    """
    tool = pb.Tool(
        name=name,
        language=language,
        source=source,
        description=description,
        input_schema_json=_schema("input_schema", input_schema),
        output_schema_json=_schema("output_schema", output_schema),
        entry=entry,
        setup=setup,
        input_as=input_as,
        preload=as_names(preload),
        dependencies=as_names(dependencies),
        grants=grants_to_proto(network, secrets, tools, mounts),
        reuse=reuse,
        backend=backend,
        limits=limits_to_proto(limits),
        files=files_to_proto(files),
    )
    return register(tool, replace, on_progress)


def get_tool(name: str, *, version: int | None = None) -> Rpc[ToolInfo]:
    """A registered tool, with its source: its current version, unless `version` is given."""
    if version is None:
        return Rpc("GetTool", pb.GetToolRequest(name=name), tool_from_proto)
    request = pb.GetToolRequest(name=name, version=parse_version(version))
    return Rpc(
        "GetTool",
        request,
        lambda tool: tool_from_proto(of_version(request.version, tool)),
        needs="version",
    )


def tool_versions(name: str) -> Rpc[list[ToolInfo]]:
    """A tool's versions, oldest first. `get_tool(name).version` is the current one."""
    request = pb.ListToolVersionsRequest(name=name)
    return Rpc("ListToolVersions", request, lambda r: [*map(tool_from_proto, r.versions)])


def rollback_tool(name: str, version: int) -> Rpc[ToolInfo]:
    """Make that version the current one. Later versions are kept."""
    request = pb.RollbackToolRequest(name=name, version=parse_version(version))
    return Rpc("RollbackTool", request, tool_from_proto)


def list_tools() -> Rpc[list[ToolInfo]]:
    """All the server's tools, in order of name."""
    return Rpc("ListTools", pb.ListToolsRequest(), lambda r: [*map(tool_from_proto, r.tools)])


def delete_tool(name: str) -> Rpc[None]:
    """Remove a registered tool."""
    return Rpc("DeleteTool", pb.DeleteToolRequest(name=name), lambda _: None)


def list_runtimes() -> Rpc[list[RuntimeInfo]]:
    """All the server's languages, available or not."""
    request = pb.ListRuntimesRequest()
    return Rpc("ListRuntimes", request, lambda r: [*map(runtime_from_proto, r.runtimes)])


def register_runtime(
    folder: str | os.PathLike[str] | Files, *, replace: bool = False
) -> Rpc[RuntimeInfo]:
    """Add a language, from a folder with a runtime.toml, or from its files by name."""
    files = folder if isinstance(folder, Mapping) else _read_runtime(Path(folder))
    request = pb.RegisterRuntimeRequest(
        folder=pb.RuntimeFolder(files=files_to_proto(files)), replace=replace
    )
    return Rpc("RegisterRuntime", request, runtime_from_proto)


def delete_runtime(name: str) -> Rpc[None]:
    """Remove a runtime that `register_runtime` added."""
    return Rpc("DeleteRuntime", pb.DeleteRuntimeRequest(name=name), lambda _: None)


def list_sessions() -> Rpc[list[SessionInfo]]:
    """The tenant's named sessions, live or saved, in order of name."""
    request = pb.ListSessionsRequest()
    return Rpc("ListSessions", request, lambda r: [*map(session_from_proto, r.sessions)])


def _read_runtime(folder: Path) -> Files:
    if not os.path.isfile(folder / "runtime.toml"):
        raise InvalidArgumentError(f"{folder} is not a folder with a runtime.toml.")
    names = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    shown = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    return {name.as_posix(): (folder / name).read_bytes() for name in shown}


def _schema(what: str, schema: object) -> str:
    return schema if isinstance(schema, str) else to_json(what, schema)
