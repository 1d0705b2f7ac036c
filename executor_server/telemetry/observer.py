"""Times each call, and reports it to the log, the history, the metrics and the trace."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from toolcell import ToolcellError
from toolcell._shared.result import STATUS_NUMBERS
from toolcell.v1 import toolcell_pb2 as pb

from ..access.principal import Principal
from ..model.secrets import Mask
from ..model.stored_call import new_call_id
from .content import error_type
from .escaping import printable
from .record import CallContent, CallRecord
from .traces import end_span, start_span

Sink = Callable[[CallRecord, CallContent], None]

_STATUS_NAMES = {number: status.value for status, number in STATUS_NUMBERS.items()}


class CallObserver:
    """A `with` block around one call.

    Its `principal` carries the traceparent of the call's span.
    """

    __slots__ = ("_sinks", "_span", "_started", "content", "principal", "record")

    def __init__(
        self, sinks: list[Sink], principal: Principal, kind: str, parent: str = ""
    ) -> None:
        self._sinks, self.principal, self._span = sinks, principal, None
        self._started = time.perf_counter()
        self.record = CallRecord(
            datetime.now(UTC),
            new_call_id(),
            principal.tenant,
            kind,
            token=principal.token,
            parent=parent,
        )
        self.content = CallContent()
        if principal.traceparent:
            self._span, traceparent = start_span(kind, principal.traceparent)
            self.principal = replace(principal, traceparent=traceparent)
            self.record.trace_id = traceparent[3:35]

    def began(self, input: bytes, secrets: list[str]) -> None:
        self.content.input = input
        if secrets and self._sinks:
            self.content.mask = Mask(secrets)

    def ended(self, result: pb.Result) -> pb.Result:
        record, usage = self.record, result.usage
        result.call_id = record.id
        record.status, record.backend = _STATUS_NAMES[result.status], result.backend
        if self._sinks:
            self.content.result = result
            if result.status != pb.STATUS_OK:
                record.error_type = printable(error_type(result, self.content.mask), one_line=True)
            record.queue_seconds = round(usage.queue_time, 6)
            record.cpu_seconds, record.peak_memory = round(usage.cpu_time, 6), usage.peak_memory
        return result

    def __enter__(self) -> "CallObserver":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        record = self.record
        record.seconds = round(time.perf_counter() - self._started, 6)
        if isinstance(error, ToolcellError):
            record.status = error._code.name.lower()
        elif error:
            record.status = "cancelled" if isinstance(error, asyncio.CancelledError) else "internal"
        self.content.exception = error
        for sink in self._sinks:
            sink(record, self.content)
        self.content = CallContent()  # The exception's traceback leads back here.
        if self._span:
            end_span(self._span, record)
