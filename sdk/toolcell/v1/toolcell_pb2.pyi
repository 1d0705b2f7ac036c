from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Status(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STATUS_UNSPECIFIED: _ClassVar[Status]
    STATUS_OK: _ClassVar[Status]
    STATUS_ERROR: _ClassVar[Status]
    STATUS_INVALID_INPUT: _ClassVar[Status]
    STATUS_TIMEOUT: _ClassVar[Status]
    STATUS_CPU_LIMIT: _ClassVar[Status]
    STATUS_MEMORY_LIMIT: _ClassVar[Status]
    STATUS_OUTPUT_LIMIT: _ClassVar[Status]
    STATUS_CRASHED: _ClassVar[Status]
    STATUS_CANCELLED: _ClassVar[Status]
    STATUS_RUNNING: _ClassVar[Status]
    STATUS_REFUSED: _ClassVar[Status]
STATUS_UNSPECIFIED: Status
STATUS_OK: Status
STATUS_ERROR: Status
STATUS_INVALID_INPUT: Status
STATUS_TIMEOUT: Status
STATUS_CPU_LIMIT: Status
STATUS_MEMORY_LIMIT: Status
STATUS_OUTPUT_LIMIT: Status
STATUS_CRASHED: Status
STATUS_CANCELLED: Status
STATUS_RUNNING: Status
STATUS_REFUSED: Status

class ExecuteRequest(_message.Message):
    __slots__ = ("language", "source", "input_json", "limits", "files", "name", "entry", "input_as", "preload", "dependencies", "grants")
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    INPUT_AS_FIELD_NUMBER: _ClassVar[int]
    PRELOAD_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    language: str
    source: str
    input_json: str
    limits: Limits
    files: _containers.RepeatedCompositeFieldContainer[File]
    name: str
    entry: str
    input_as: str
    preload: _containers.RepeatedScalarFieldContainer[str]
    dependencies: _containers.RepeatedScalarFieldContainer[str]
    grants: Grants
    def __init__(self, language: _Optional[str] = ..., source: _Optional[str] = ..., input_json: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., name: _Optional[str] = ..., entry: _Optional[str] = ..., input_as: _Optional[str] = ..., preload: _Optional[_Iterable[str]] = ..., dependencies: _Optional[_Iterable[str]] = ..., grants: _Optional[_Union[Grants, _Mapping]] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("language", "source", "stdin", "limits", "files", "preload", "dependencies", "grants", "last_value")
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    PRELOAD_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    LAST_VALUE_FIELD_NUMBER: _ClassVar[int]
    language: str
    source: str
    stdin: bytes
    limits: Limits
    files: _containers.RepeatedCompositeFieldContainer[File]
    preload: _containers.RepeatedScalarFieldContainer[str]
    dependencies: _containers.RepeatedScalarFieldContainer[str]
    grants: Grants
    last_value: bool
    def __init__(self, language: _Optional[str] = ..., source: _Optional[str] = ..., stdin: _Optional[bytes] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., preload: _Optional[_Iterable[str]] = ..., dependencies: _Optional[_Iterable[str]] = ..., grants: _Optional[_Union[Grants, _Mapping]] = ..., last_value: bool = ...) -> None: ...

class CallRequest(_message.Message):
    __slots__ = ("name", "input_json", "limits", "files", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    input_json: str
    limits: Limits
    files: _containers.RepeatedCompositeFieldContainer[File]
    version: int
    def __init__(self, name: _Optional[str] = ..., input_json: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., version: _Optional[int] = ...) -> None: ...

class Grants(_message.Message):
    __slots__ = ("network", "secrets", "tools", "mounts")
    class MountsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NETWORK_FIELD_NUMBER: _ClassVar[int]
    SECRETS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    MOUNTS_FIELD_NUMBER: _ClassVar[int]
    network: _containers.RepeatedScalarFieldContainer[str]
    secrets: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.RepeatedScalarFieldContainer[str]
    mounts: _containers.ScalarMap[str, str]
    def __init__(self, network: _Optional[_Iterable[str]] = ..., secrets: _Optional[_Iterable[str]] = ..., tools: _Optional[_Iterable[str]] = ..., mounts: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("execute", "run", "call")
    EXECUTE_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    execute: ExecuteRequest
    run: RunRequest
    call: CallRequest
    def __init__(self, execute: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., run: _Optional[_Union[RunRequest, _Mapping]] = ..., call: _Optional[_Union[CallRequest, _Mapping]] = ...) -> None: ...

class StreamRequest(_message.Message):
    __slots__ = ("start", "answer")
    START_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    start: Start
    answer: FunctionResult
    def __init__(self, start: _Optional[_Union[Start, _Mapping]] = ..., answer: _Optional[_Union[FunctionResult, _Mapping]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("request", "functions", "logs", "tools")
    class ToolsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    LOGS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    request: Request
    functions: _containers.RepeatedScalarFieldContainer[str]
    logs: bool
    tools: _containers.ScalarMap[str, str]
    def __init__(self, request: _Optional[_Union[Request, _Mapping]] = ..., functions: _Optional[_Iterable[str]] = ..., logs: bool = ..., tools: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("log", "call", "result")
    LOG_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    log: Log
    call: FunctionCall
    result: Result
    def __init__(self, log: _Optional[_Union[Log, _Mapping]] = ..., call: _Optional[_Union[FunctionCall, _Mapping]] = ..., result: _Optional[_Union[Result, _Mapping]] = ...) -> None: ...

class Log(_message.Message):
    __slots__ = ("is_stderr", "text")
    IS_STDERR_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    is_stderr: bool
    text: str
    def __init__(self, is_stderr: bool = ..., text: _Optional[str] = ...) -> None: ...

class FunctionCall(_message.Message):
    __slots__ = ("id", "name", "input_json")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    input_json: str
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., input_json: _Optional[str] = ...) -> None: ...

class FunctionResult(_message.Message):
    __slots__ = ("id", "value_json", "error", "invalid_input")
    ID_FIELD_NUMBER: _ClassVar[int]
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    INVALID_INPUT_FIELD_NUMBER: _ClassVar[int]
    id: int
    value_json: str
    error: str
    invalid_input: str
    def __init__(self, id: _Optional[int] = ..., value_json: _Optional[str] = ..., error: _Optional[str] = ..., invalid_input: _Optional[str] = ...) -> None: ...

class BatchRequest(_message.Message):
    __slots__ = ("shared", "items", "concurrency")
    SHARED_FIELD_NUMBER: _ClassVar[int]
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    CONCURRENCY_FIELD_NUMBER: _ClassVar[int]
    shared: Request
    items: _containers.RepeatedCompositeFieldContainer[Request]
    concurrency: int
    def __init__(self, shared: _Optional[_Union[Request, _Mapping]] = ..., items: _Optional[_Iterable[_Union[Request, _Mapping]]] = ..., concurrency: _Optional[int] = ...) -> None: ...

class BatchResult(_message.Message):
    __slots__ = ("index", "result")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    index: int
    result: Result
    def __init__(self, index: _Optional[int] = ..., result: _Optional[_Union[Result, _Mapping]] = ...) -> None: ...

class CallId(_message.Message):
    __slots__ = ("call_id",)
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    def __init__(self, call_id: _Optional[str] = ...) -> None: ...

class WaitRequest(_message.Message):
    __slots__ = ("call_id", "timeout")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    timeout: float
    def __init__(self, call_id: _Optional[str] = ..., timeout: _Optional[float] = ...) -> None: ...

class CancelResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CallRecord(_message.Message):
    __slots__ = ("result", "kind", "tool", "language", "caller", "started", "input_json", "parent", "trace_id", "background")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    CALLER_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    INPUT_JSON_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    result: Result
    kind: str
    tool: str
    language: str
    caller: str
    started: float
    input_json: str
    parent: str
    trace_id: str
    background: bool
    def __init__(self, result: _Optional[_Union[Result, _Mapping]] = ..., kind: _Optional[str] = ..., tool: _Optional[str] = ..., language: _Optional[str] = ..., caller: _Optional[str] = ..., started: _Optional[float] = ..., input_json: _Optional[str] = ..., parent: _Optional[str] = ..., trace_id: _Optional[str] = ..., background: bool = ...) -> None: ...

class ListCallsRequest(_message.Message):
    __slots__ = ("tool", "status", "failed", "before", "limit")
    TOOL_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    BEFORE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    tool: str
    status: Status
    failed: bool
    before: str
    limit: int
    def __init__(self, tool: _Optional[str] = ..., status: _Optional[_Union[Status, str]] = ..., failed: bool = ..., before: _Optional[str] = ..., limit: _Optional[int] = ...) -> None: ...

class ListCallsResponse(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[CallRecord]
    def __init__(self, calls: _Optional[_Iterable[_Union[CallRecord, _Mapping]]] = ...) -> None: ...

class SessionRequest(_message.Message):
    __slots__ = ("open", "step", "answer", "interrupt")
    OPEN_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    INTERRUPT_FIELD_NUMBER: _ClassVar[int]
    open: OpenSession
    step: Step
    answer: FunctionResult
    interrupt: bool
    def __init__(self, open: _Optional[_Union[OpenSession, _Mapping]] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., answer: _Optional[_Union[FunctionResult, _Mapping]] = ..., interrupt: bool = ...) -> None: ...

class OpenSession(_message.Message):
    __slots__ = ("language", "limits", "files", "preload", "dependencies", "grants", "functions")
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    PRELOAD_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    language: str
    limits: Limits
    files: _containers.RepeatedCompositeFieldContainer[File]
    preload: _containers.RepeatedScalarFieldContainer[str]
    dependencies: _containers.RepeatedScalarFieldContainer[str]
    grants: Grants
    functions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, language: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., preload: _Optional[_Iterable[str]] = ..., dependencies: _Optional[_Iterable[str]] = ..., grants: _Optional[_Union[Grants, _Mapping]] = ..., functions: _Optional[_Iterable[str]] = ...) -> None: ...

class Step(_message.Message):
    __slots__ = ("source", "limits", "files", "logs")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    LOGS_FIELD_NUMBER: _ClassVar[int]
    source: str
    limits: Limits
    files: _containers.RepeatedCompositeFieldContainer[File]
    logs: bool
    def __init__(self, source: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., logs: bool = ...) -> None: ...

class AttachSessionRequest(_message.Message):
    __slots__ = ("name", "open")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    open: OpenSession
    def __init__(self, name: _Optional[str] = ..., open: _Optional[_Union[OpenSession, _Mapping]] = ...) -> None: ...

class SessionName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class SessionInfo(_message.Message):
    __slots__ = ("name", "language", "live", "created", "expires", "saved_size", "dependencies", "packages")
    class PackagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_FIELD_NUMBER: _ClassVar[int]
    SAVED_SIZE_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    name: str
    language: str
    live: bool
    created: float
    expires: float
    saved_size: int
    dependencies: _containers.RepeatedScalarFieldContainer[str]
    packages: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., language: _Optional[str] = ..., live: bool = ..., created: _Optional[float] = ..., expires: _Optional[float] = ..., saved_size: _Optional[int] = ..., dependencies: _Optional[_Iterable[str]] = ..., packages: _Optional[_Mapping[str, str]] = ...) -> None: ...

class ListSessionsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListSessionsResponse(_message.Message):
    __slots__ = ("sessions",)
    SESSIONS_FIELD_NUMBER: _ClassVar[int]
    sessions: _containers.RepeatedCompositeFieldContainer[SessionInfo]
    def __init__(self, sessions: _Optional[_Iterable[_Union[SessionInfo, _Mapping]]] = ...) -> None: ...

class DeleteSessionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StepRequest(_message.Message):
    __slots__ = ("start", "answer")
    START_FIELD_NUMBER: _ClassVar[int]
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    start: StartStep
    answer: FunctionResult
    def __init__(self, start: _Optional[_Union[StartStep, _Mapping]] = ..., answer: _Optional[_Union[FunctionResult, _Mapping]] = ...) -> None: ...

class StartStep(_message.Message):
    __slots__ = ("name", "step", "functions", "tools")
    class ToolsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    name: str
    step: Step
    functions: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.ScalarMap[str, str]
    def __init__(self, name: _Optional[str] = ..., step: _Optional[_Union[Step, _Mapping]] = ..., functions: _Optional[_Iterable[str]] = ..., tools: _Optional[_Mapping[str, str]] = ...) -> None: ...

class InterruptSessionResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InstallPackagesRequest(_message.Message):
    __slots__ = ("name", "dependencies")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    name: str
    dependencies: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., dependencies: _Optional[_Iterable[str]] = ...) -> None: ...

class SessionFile(_message.Message):
    __slots__ = ("name", "path")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    name: str
    path: str
    def __init__(self, name: _Optional[str] = ..., path: _Optional[str] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("file", "info", "content", "last")
    FILE_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    file: SessionFile
    info: FileInfo
    content: bytes
    last: bool
    def __init__(self, file: _Optional[_Union[SessionFile, _Mapping]] = ..., info: _Optional[_Union[FileInfo, _Mapping]] = ..., content: _Optional[bytes] = ..., last: bool = ...) -> None: ...

class FileInfo(_message.Message):
    __slots__ = ("path", "size", "modified", "media_type")
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODIFIED_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    path: str
    size: int
    modified: float
    media_type: str
    def __init__(self, path: _Optional[str] = ..., size: _Optional[int] = ..., modified: _Optional[float] = ..., media_type: _Optional[str] = ...) -> None: ...

class ListFilesResponse(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[FileInfo]
    def __init__(self, files: _Optional[_Iterable[_Union[FileInfo, _Mapping]]] = ...) -> None: ...

class DeleteFileResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Limits(_message.Message):
    __slots__ = ("timeout", "cpu", "memory", "processes", "scratch", "logs", "result", "files_out")
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    CPU_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    PROCESSES_FIELD_NUMBER: _ClassVar[int]
    SCRATCH_FIELD_NUMBER: _ClassVar[int]
    LOGS_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    FILES_OUT_FIELD_NUMBER: _ClassVar[int]
    timeout: float
    cpu: float
    memory: int
    processes: int
    scratch: int
    logs: int
    result: int
    files_out: int
    def __init__(self, timeout: _Optional[float] = ..., cpu: _Optional[float] = ..., memory: _Optional[int] = ..., processes: _Optional[int] = ..., scratch: _Optional[int] = ..., logs: _Optional[int] = ..., result: _Optional[int] = ..., files_out: _Optional[int] = ...) -> None: ...

class File(_message.Message):
    __slots__ = ("name", "content", "media_type")
    NAME_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    content: bytes
    media_type: str
    def __init__(self, name: _Optional[str] = ..., content: _Optional[bytes] = ..., media_type: _Optional[str] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("status", "value_json", "stdout", "stderr", "exit_code", "error", "usage", "files", "backend", "session_ended", "call_id", "engine", "preview", "notes", "truncated", "files_left", "version")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    VALUE_JSON_FIELD_NUMBER: _ClassVar[int]
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    USAGE_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    SESSION_ENDED_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    PREVIEW_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    TRUNCATED_FIELD_NUMBER: _ClassVar[int]
    FILES_LEFT_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    status: Status
    value_json: str
    stdout: str
    stderr: str
    exit_code: int
    error: Error
    usage: Usage
    files: _containers.RepeatedCompositeFieldContainer[File]
    backend: str
    session_ended: bool
    call_id: str
    engine: str
    preview: str
    notes: _containers.RepeatedScalarFieldContainer[str]
    truncated: _containers.RepeatedScalarFieldContainer[str]
    files_left: _containers.RepeatedScalarFieldContainer[str]
    version: int
    def __init__(self, status: _Optional[_Union[Status, str]] = ..., value_json: _Optional[str] = ..., stdout: _Optional[str] = ..., stderr: _Optional[str] = ..., exit_code: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., usage: _Optional[_Union[Usage, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., backend: _Optional[str] = ..., session_ended: bool = ..., call_id: _Optional[str] = ..., engine: _Optional[str] = ..., preview: _Optional[str] = ..., notes: _Optional[_Iterable[str]] = ..., truncated: _Optional[_Iterable[str]] = ..., files_left: _Optional[_Iterable[str]] = ..., version: _Optional[int] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("type", "message", "line", "traceback")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    type: str
    message: str
    line: int
    traceback: str
    def __init__(self, type: _Optional[str] = ..., message: _Optional[str] = ..., line: _Optional[int] = ..., traceback: _Optional[str] = ...) -> None: ...

class Usage(_message.Message):
    __slots__ = ("wall_time", "cpu_time", "queue_time", "peak_memory")
    WALL_TIME_FIELD_NUMBER: _ClassVar[int]
    CPU_TIME_FIELD_NUMBER: _ClassVar[int]
    QUEUE_TIME_FIELD_NUMBER: _ClassVar[int]
    PEAK_MEMORY_FIELD_NUMBER: _ClassVar[int]
    wall_time: float
    cpu_time: float
    queue_time: float
    peak_memory: int
    def __init__(self, wall_time: _Optional[float] = ..., cpu_time: _Optional[float] = ..., queue_time: _Optional[float] = ..., peak_memory: _Optional[int] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ("name", "description", "language", "source", "entry", "input_as", "input_schema_json", "output_schema_json", "preload", "reuse", "backend", "limits", "files", "source_name", "read_only", "dependencies", "packages", "grants", "whole_input_schema_json", "setup", "version", "registered", "registered_by", "return_schema_json")
    class PackagesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    ENTRY_FIELD_NUMBER: _ClassVar[int]
    INPUT_AS_FIELD_NUMBER: _ClassVar[int]
    INPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    PRELOAD_FIELD_NUMBER: _ClassVar[int]
    REUSE_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_NAME_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    DEPENDENCIES_FIELD_NUMBER: _ClassVar[int]
    PACKAGES_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    WHOLE_INPUT_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    REGISTERED_FIELD_NUMBER: _ClassVar[int]
    REGISTERED_BY_FIELD_NUMBER: _ClassVar[int]
    RETURN_SCHEMA_JSON_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    language: str
    source: str
    entry: str
    input_as: str
    input_schema_json: str
    output_schema_json: str
    preload: _containers.RepeatedScalarFieldContainer[str]
    reuse: bool
    backend: str
    limits: Limits
    files: _containers.RepeatedCompositeFieldContainer[File]
    source_name: str
    read_only: bool
    dependencies: _containers.RepeatedScalarFieldContainer[str]
    packages: _containers.ScalarMap[str, str]
    grants: Grants
    whole_input_schema_json: str
    setup: str
    version: int
    registered: float
    registered_by: str
    return_schema_json: str
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., language: _Optional[str] = ..., source: _Optional[str] = ..., entry: _Optional[str] = ..., input_as: _Optional[str] = ..., input_schema_json: _Optional[str] = ..., output_schema_json: _Optional[str] = ..., preload: _Optional[_Iterable[str]] = ..., reuse: bool = ..., backend: _Optional[str] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., files: _Optional[_Iterable[_Union[File, _Mapping]]] = ..., source_name: _Optional[str] = ..., read_only: bool = ..., dependencies: _Optional[_Iterable[str]] = ..., packages: _Optional[_Mapping[str, str]] = ..., grants: _Optional[_Union[Grants, _Mapping]] = ..., whole_input_schema_json: _Optional[str] = ..., setup: _Optional[str] = ..., version: _Optional[int] = ..., registered: _Optional[float] = ..., registered_by: _Optional[str] = ..., return_schema_json: _Optional[str] = ...) -> None: ...

class RegisterToolRequest(_message.Message):
    __slots__ = ("tool", "replace")
    TOOL_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    tool: Tool
    replace: bool
    def __init__(self, tool: _Optional[_Union[Tool, _Mapping]] = ..., replace: bool = ...) -> None: ...

class RegisterToolEvent(_message.Message):
    __slots__ = ("progress", "tool")
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    progress: str
    tool: Tool
    def __init__(self, progress: _Optional[str] = ..., tool: _Optional[_Union[Tool, _Mapping]] = ...) -> None: ...

class GetToolRequest(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ListToolVersionsRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class ListToolVersionsResponse(_message.Message):
    __slots__ = ("versions", "current")
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    CURRENT_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedCompositeFieldContainer[Tool]
    current: int
    def __init__(self, versions: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., current: _Optional[int] = ...) -> None: ...

class RollbackToolRequest(_message.Message):
    __slots__ = ("name", "version")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class ListToolsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListToolsResponse(_message.Message):
    __slots__ = ("tools", "broken")
    class BrokenEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    BROKEN_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    broken: _containers.ScalarMap[str, str]
    def __init__(self, tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., broken: _Optional[_Mapping[str, str]] = ...) -> None: ...

class DeleteToolRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteToolResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListRuntimesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListRuntimesResponse(_message.Message):
    __slots__ = ("runtimes",)
    RUNTIMES_FIELD_NUMBER: _ClassVar[int]
    runtimes: _containers.RepeatedCompositeFieldContainer[Runtime]
    def __init__(self, runtimes: _Optional[_Iterable[_Union[Runtime, _Mapping]]] = ...) -> None: ...

class Runtime(_message.Message):
    __slots__ = ("name", "aliases", "extensions", "mime_types", "available", "problem", "backend")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    EXTENSIONS_FIELD_NUMBER: _ClassVar[int]
    MIME_TYPES_FIELD_NUMBER: _ClassVar[int]
    AVAILABLE_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    name: str
    aliases: _containers.RepeatedScalarFieldContainer[str]
    extensions: _containers.RepeatedScalarFieldContainer[str]
    mime_types: _containers.RepeatedScalarFieldContainer[str]
    available: bool
    problem: str
    backend: str
    def __init__(self, name: _Optional[str] = ..., aliases: _Optional[_Iterable[str]] = ..., extensions: _Optional[_Iterable[str]] = ..., mime_types: _Optional[_Iterable[str]] = ..., available: bool = ..., problem: _Optional[str] = ..., backend: _Optional[str] = ...) -> None: ...

class RuntimeFolder(_message.Message):
    __slots__ = ("files",)
    FILES_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[File]
    def __init__(self, files: _Optional[_Iterable[_Union[File, _Mapping]]] = ...) -> None: ...

class RegisterRuntimeRequest(_message.Message):
    __slots__ = ("folder", "replace")
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    folder: RuntimeFolder
    replace: bool
    def __init__(self, folder: _Optional[_Union[RuntimeFolder, _Mapping]] = ..., replace: bool = ...) -> None: ...

class DeleteRuntimeRequest(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class DeleteRuntimeResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...
