"""What a call returns."""

import enum
import gc
import json
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from ..v1 import toolcell_pb2 as pb
from .errors import ToolcellError

_LARGE_VALUE = 1 << 20


class Status(enum.StrEnum):
    """Why a call ended."""

    OK = "ok"
    ERROR = "error"
    INVALID_INPUT = "invalid_input"
    TIMEOUT = "timeout"
    CPU_LIMIT = "cpu_limit"
    MEMORY_LIMIT = "memory_limit"
    OUTPUT_LIMIT = "output_limit"
    CRASHED = "crashed"
    CANCELLED = "cancelled"
    RUNNING = "running"  # Only of a background call.
    REFUSED = "refused"  # In the history, or of a background call: the error names the exception.


@dataclass(frozen=True)
class ErrorInfo:
    """What went wrong in a tool. `line` is in the tool's own source."""

    type: str
    message: str
    line: int | None = None
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" + (f" (line {self.line})" if self.line else "")


@dataclass(frozen=True)
class Usage:
    """Times in seconds, and memory in bytes."""

    wall_time: float = 0.0
    cpu_time: float = 0.0
    queue_time: float = 0.0
    peak_memory: int = 0


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of a call. `text` is the value as JSON, and "null" if there is none."""

    status: Status
    error: ErrorInfo | None = None
    text: str = "null"
    stdout: str = ""
    stderr: str = ""
    exit_code: int | None = None
    usage: Usage = Usage()
    files: dict[str, bytes] = field(default_factory=dict)
    media_types: dict[str, str] = field(default_factory=dict)  # By the names in `files`.
    backend: str = ""
    engine: str = ""  # In a language that has several: "v8" or "deno" for JavaScript.
    call_id: str = ""  # As in the server's log and history.
    version: int = 0  # Of the registered tool that ran. 0 for any other code.
    session_ended: bool = False  # This step ended its session's process.
    preview: str = ""  # A step's value, or a script's last, as a short text.
    notes: tuple[str, ...] = ()  # What was cut or left, or could not be restored.
    truncated: tuple[str, ...] = ()  # Which of "stdout", "stderr" and a step's "value" were cut.
    files_left: tuple[str, ...] = ()  # Files that stay in the session, being over `files_out`.

    @property
    def ok(self) -> bool:
        return self.status is Status.OK

    @cached_property
    def value(self) -> Any:
        # Looking for cycles among the new objects, again and again, takes as long as making them.
        # No other thread runs during the parse.
        if pauses_collector := len(self.text) > _LARGE_VALUE and gc.isenabled():
            gc.disable()
        try:
            return json.loads(self.text)
        except ValueError:  # An integer with more digits than `int` will read.
            return json.loads(self.text, parse_int=lambda digits: int(Decimal(digits)))
        finally:
            if pauses_collector:
                gc.enable()

    def raise_for_status(self) -> Self:
        """Raise `ToolFailedError` unless the status is `ok`."""
        if not self.ok:
            raise ToolFailedError(self)
        return self


class ToolFailedError(ToolcellError):
    """Raised by `Result.raise_for_status`."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.status}: {self.result.error or 'the call has not ended.'}"


STATUS_NUMBERS: dict[Status, Any] = {s: pb.Status.Value(f"STATUS_{s.name}") for s in Status}
_STATUSES = {number: status for status, number in STATUS_NUMBERS.items()}


def result_from_proto(message: pb.Result) -> Result:
    usage, error, files = message.usage, None, message.files
    if message.HasField("error"):
        said = message.error
        error = ErrorInfo(said.type, said.message, said.line or None, said.traceback)
    return Result(
        # A status from a newer server is still a failure.
        status=_STATUSES.get(message.status, Status.ERROR),
        error=error,
        text=message.value_json or "null",
        stdout=message.stdout,
        stderr=message.stderr,
        exit_code=message.exit_code if message.HasField("exit_code") else None,
        usage=Usage(usage.wall_time, usage.cpu_time, usage.queue_time, usage.peak_memory),
        files={file.name: file.content for file in files} if files else {},
        media_types={file.name: file.media_type for file in files} if files else {},
        backend=message.backend,
        engine=message.engine,
        call_id=message.call_id,
        version=message.version,
        session_ended=message.session_ended,
        preview=message.preview,
        notes=tuple(message.notes),
        truncated=tuple(message.truncated),
        files_left=tuple(message.files_left),
    )
