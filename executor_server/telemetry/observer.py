"""Times each call, and reports it to the log, the metrics and the trace."""

import asyncio
import os
import time
from collections.abc import Callable
from datetime import UTC, datetime

from msgspec.structs import replace

from toolcell import ToolcellError
from toolcell._shared.result import STATUS_NUMBERS
from toolcell.v1 import toolcell_pb2 as pb

from ..access.principal import Principal
from .record import CallRecord
from .traces import end_span, start_span

Sink = Callable[[CallRecord], None]

_STATUS_NAMES = {number: status.value for status, number in STATUS_NUMBERS.items()}


class CallObserver:
    """A `with` block around one call.

    Its `principal` carries the traceparent of the call's span.
    """

    __slots__ = ("_sinks", "_span", "_started", "principal", "record")

    def __init__(
        self, sinks: list[Sink], principal: Principal, kind: str, parent: str = ""
    ) -> None:
        self._sinks, self.principal, self._span = sinks, principal, None
        self._started = time.perf_counter()
        self.record = CallRecord(
            datetime.now(UTC),
            os.urandom(8).hex(),
            principal.tenant,
            kind,
            token=principal.token,
            parent=parent,
        )
        if principal.traceparent:
            self._span, traceparent = start_span(kind, principal.traceparent)
            self.principal = replace(principal, traceparent=traceparent)
            self.record.trace_id = traceparent[3:35]

    def ended(self, result: pb.Result) -> pb.Result:
        record, usage = self.record, result.usage
        result.call_id = record.id
        record.status, record.backend = _STATUS_NAMES[result.status], result.backend
        if self._sinks:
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
        for sink in self._sinks:
            sink(record)
        if self._span:
            end_span(self._span, record)
