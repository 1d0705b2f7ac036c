"""Descriptions of a server's tools, runtimes and sessions."""

import json
from dataclasses import dataclass, field
from typing import Any

from ..v1 import toolcell_pb2 as pb
from .limits import Limits, limits_from_proto


@dataclass(frozen=True, kw_only=True)
class ToolInfo:
    """A registered tool. In a list, `source` and `files` are empty."""

    name: str
    description: str
    language: str
    source: str
    entry: str
    input_as: str
    input_schema: Any
    output_schema: Any
    preload: tuple[str, ...]
    dependencies: tuple[str, ...]
    packages: dict[str, str]  # The version of each, once they are installed.
    network: tuple[str, ...]
    secrets: tuple[str, ...]  # Their names.
    tools: tuple[str, ...]
    reuse: bool
    backend: str
    limits: Limits
    files: dict[str, bytes]
    read_only: bool
    setup: str = ""
    mounts: dict[str, str] = field(default_factory=dict)  # The sandbox's path to the server's.
    version: int = 0  # From 1. 0 for a tool from the operator's folder.
    registered: float = 0.0  # Seconds since 1970, or 0 if that is not known.
    registered_by: str = ""  # The name of the token.
    return_schema: Any = None  # Of the declared return type. Results are not checked against it.


@dataclass(frozen=True, kw_only=True)
class RuntimeInfo:
    """A language. If it is not available, `problem` says how to install it."""

    name: str
    aliases: tuple[str, ...]
    extensions: tuple[str, ...]
    mime_types: tuple[str, ...]
    available: bool
    problem: str
    backend: str


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """A named session. Times are seconds since 1970."""

    name: str
    language: str
    live: bool  # It has a cell. Otherwise it is saved, and its next step restores it.
    created: float
    expires: float
    saved_size: int  # Its bytes in the session store.
    dependencies: tuple[str, ...]
    packages: dict[str, str]  # The version of each.


@dataclass(frozen=True, kw_only=True)
class FileInfo:
    """A file in a named session."""

    path: str
    size: int
    modified: float  # Seconds since 1970.
    media_type: str


def session_from_proto(session: pb.SessionInfo) -> SessionInfo:
    return SessionInfo(
        name=session.name,
        language=session.language,
        live=session.live,
        created=session.created,
        expires=session.expires,
        saved_size=session.saved_size,
        dependencies=tuple(session.dependencies),
        packages=dict(sorted(session.packages.items())),
    )


def file_from_proto(file: pb.FileInfo) -> FileInfo:
    return FileInfo(
        path=file.path, size=file.size, modified=file.modified, media_type=file.media_type
    )


def tool_from_proto(tool: pb.Tool) -> ToolInfo:
    return ToolInfo(
        name=tool.name,
        description=tool.description,
        language=tool.language,
        source=tool.source,
        entry=tool.entry,
        input_as=tool.input_as,
        input_schema=json.loads(tool.input_schema_json or "null"),
        output_schema=json.loads(tool.output_schema_json or "null"),
        preload=tuple(tool.preload),
        dependencies=tuple(tool.dependencies),
        packages=dict(sorted(tool.packages.items())),
        network=tuple(tool.grants.network),
        secrets=tuple(tool.grants.secrets),
        tools=tuple(tool.grants.tools),
        reuse=tool.reuse,
        backend=tool.backend,
        limits=limits_from_proto(tool.limits),
        files={file.name: file.content for file in tool.files},
        read_only=tool.read_only,
        setup=tool.setup,
        mounts=dict(sorted(tool.grants.mounts.items())),
        version=tool.version,
        registered=tool.registered,
        registered_by=tool.registered_by,
        return_schema=json.loads(tool.return_schema_json or "null"),
    )


def runtime_from_proto(runtime: pb.Runtime) -> RuntimeInfo:
    return RuntimeInfo(
        name=runtime.name,
        aliases=tuple(runtime.aliases),
        extensions=tuple(runtime.extensions),
        mime_types=tuple(runtime.mime_types),
        available=runtime.available,
        problem=runtime.problem,
        backend=runtime.backend,
    )
