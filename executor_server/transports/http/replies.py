"""The JSON that callers get, made from the contract's messages."""

from typing import Annotated, Any, Literal, Self, TypeVar

from google.protobuf.message import Message
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from toolcell import Status
from toolcell._shared.records import record_from_proto
from toolcell._shared.result import result_from_proto
from toolcell.v1 import toolcell_pb2 as pb

from . import forms

_Reply = TypeVar("_Reply", bound=Struct)

Files = Annotated[dict[str, bytes], Meta(description="Each file's name, and its bytes in base64.")]


class Event(Struct):
    """It has exactly one of its keys."""


class ToolError(Struct):
    type: str
    message: str
    line: int | None
    traceback: str


class Usage(Struct):
    """Times in seconds, and memory in bytes."""

    wall_time: float
    cpu_time: float
    queue_time: float
    peak_memory: int


class Result(Struct):
    """What the tool did, failures included."""

    status: Status
    ok: bool
    value: Raw
    error: ToolError | None
    stdout: str
    stderr: str
    exit_code: int | None
    files: Files
    media_types: dict[str, str]
    usage: Usage
    backend: str
    engine: str
    call_id: str
    version: int
    preview: str
    notes: tuple[str, ...]
    truncated: tuple[str, ...]
    files_left: tuple[str, ...]
    session_ended: bool

    @classmethod
    def of(cls, message: pb.Result) -> Self:
        result = result_from_proto(message)
        return _copy(
            cls,
            result,
            value=_raw(result.text),
            error=result.error and _copy(ToolError, result.error),
            usage=_copy(Usage, result.usage),
        )


class Submitted(Struct):
    call_id: str

    @classmethod
    def of(cls, message: pb.CallId) -> Self:
        return cls(message.call_id)


class CallRecord(Struct):
    """It has the end of the logs. `input` and `value` are left out unless they were kept."""

    call_id: str
    kind: str
    tool: str
    version: int
    language: str
    caller: str
    started: float
    background: bool
    parent: str
    trace_id: str
    status: Status
    ok: bool
    error: ToolError | None
    stdout: str
    stderr: str
    exit_code: int | None
    usage: Usage
    backend: str
    engine: str
    notes: tuple[str, ...]
    input: Raw | UnsetType = UNSET
    value: Raw | UnsetType = UNSET

    @classmethod
    def of(cls, message: pb.CallRecord) -> Self:
        record, value = record_from_proto(message), message.result.value_json
        return _copy(
            cls,
            record,
            input=_raw(record.input_text) if record.input_text else UNSET,
            value=_raw(value) if value else UNSET,
            error=record.error and _copy(ToolError, record.error),
            usage=_copy(Usage, record.usage),
        )


class CallRecords(Struct):
    calls: list[CallRecord]

    @classmethod
    def of(cls, listing: pb.ListCallsResponse) -> Self:
        return cls([CallRecord.of(record) for record in listing.calls])


class ToolLimits(Struct):
    """Times in seconds, and sizes in bytes. One that is left out is the server's default."""

    timeout: float | UnsetType = UNSET
    cpu: float | UnsetType = UNSET
    memory: int | UnsetType = UNSET
    processes: int | UnsetType = UNSET
    scratch: int | UnsetType = UNSET
    logs: int | UnsetType = UNSET
    result: int | UnsetType = UNSET
    files_out: int | UnsetType = UNSET


class Tool(Struct, omit_defaults=True):
    """Only a tool that is fetched by name has `source` and `files`."""

    name: str
    description: str
    language: str
    input_schema: forms.JsonSchema
    output_schema: forms.JsonSchema
    whole_input_schema: forms.JsonSchema
    source_name: str
    entry: str
    setup: str
    input_as: forms.InputAs
    preload: list[str]
    dependencies: list[str]
    packages: dict[str, str]
    network: list[str]
    secrets: list[str]
    tools: list[str]
    mounts: dict[str, str]
    limits: ToolLimits
    reuse: bool
    backend: forms.Backend
    read_only: bool
    version: int
    registered: float
    registered_by: str
    return_schema: Raw
    source: str = ""
    files: Files = {}

    @classmethod
    def of(cls, tool: pb.Tool) -> Self:
        return _copy(
            cls,
            tool,
            input_schema=_raw(tool.input_schema_json),
            output_schema=_raw(tool.output_schema_json),
            whole_input_schema=_raw(tool.whole_input_schema_json),
            return_schema=_raw(tool.return_schema_json),
            packages=dict(tool.packages),
            mounts=dict(tool.grants.mounts),
            limits=ToolLimits(**{field.name: value for field, value in tool.limits.ListFields()}),
            files={file.name: file.content for file in tool.files},
            **_lists(tool, "preload", "dependencies"),
            **_lists(tool.grants, "network", "secrets", "tools"),
        )


class Tools(Struct):
    """`broken` has the tools that could not be loaded, each with the reason."""

    tools: list[Tool]
    broken: dict[str, str]

    @classmethod
    def of(cls, listing: pb.ListToolsResponse) -> Self:
        return cls([Tool.of(tool) for tool in listing.tools], dict(listing.broken))


class ToolVersions(Struct):
    versions: list[Tool]
    current: int

    @classmethod
    def of(cls, listing: pb.ListToolVersionsResponse) -> Self:
        return cls([Tool.of(tool) for tool in listing.versions], listing.current)


class Runtime(Struct):
    name: str
    aliases: list[str]
    extensions: list[str]
    mime_types: list[str]
    available: bool
    problem: str
    backend: str

    @classmethod
    def of(cls, runtime: pb.Runtime) -> Self:
        return _copy(cls, runtime, **_lists(runtime, "aliases", "extensions", "mime_types"))


class Runtimes(Struct):
    runtimes: list[Runtime]

    @classmethod
    def of(cls, listing: pb.ListRuntimesResponse) -> Self:
        return cls([Runtime.of(runtime) for runtime in listing.runtimes])


class Session(Struct):
    """Times are seconds since 1970. One that is not `live` is saved, and a step restores it."""

    name: str
    language: str
    live: bool
    created: float
    expires: float
    saved_size: int
    dependencies: list[str]
    packages: dict[str, str]

    @classmethod
    def of(cls, info: pb.SessionInfo) -> Self:
        return _copy(cls, info, packages=dict(info.packages), **_lists(info, "dependencies"))


class Sessions(Struct):
    sessions: list[Session]

    @classmethod
    def of(cls, listing: pb.ListSessionsResponse) -> Self:
        return cls([Session.of(info) for info in listing.sessions])


class SessionFile(Struct):
    path: str
    size: int
    modified: float
    media_type: str

    @classmethod
    def of(cls, info: pb.FileInfo) -> Self:
        return _copy(cls, info)


class SessionFiles(Struct):
    files: list[SessionFile]

    @classmethod
    def of(cls, listing: pb.ListFilesResponse) -> Self:
        return cls([SessionFile.of(info) for info in listing.files])


class Log(Struct):
    stream: Literal["stdout", "stderr"]
    text: str


class CallEvent(Event):
    """Logs as they are written, and then the result."""

    log: Log | UnsetType = UNSET
    result: Result | UnsetType = UNSET

    @classmethod
    def of(cls, event: pb.Event) -> Self:
        if event.HasField("result"):
            return cls(result=Result.of(event.result))
        return cls(log=Log("stderr" if event.log.is_stderr else "stdout", event.log.text))


class BatchResult(Struct):
    """These come as the items end."""

    index: int
    result: Result

    @classmethod
    def of(cls, item: pb.BatchResult) -> Self:
        return cls(item.index, Result.of(item.result))


class RegisterEvent(Event):
    """Lines from the installer, and then the tool."""

    progress: str | UnsetType = UNSET
    tool: Tool | UnsetType = UNSET

    @classmethod
    def of(cls, event: pb.RegisterToolEvent) -> Self:
        return cls(tool=Tool.of(event.tool)) if event.HasField("tool") else cls(event.progress)


def _copy(shape: type[_Reply], source: object, **changed: Any) -> _Reply:
    same = {name: getattr(source, name) for name in shape.__struct_fields__ if name not in changed}
    return shape(**same, **changed)


def _lists(message: Message, *names: str) -> dict[str, list[str]]:
    return {name: list(getattr(message, name)) for name in names}


def _raw(text: str) -> Raw:
    """On one line, for NDJSON. In valid JSON a line break can only be white space."""
    return Raw(text.replace("\n", "").replace("\r", "") or "null")
