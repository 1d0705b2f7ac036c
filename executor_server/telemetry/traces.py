"""The OpenTelemetry span of a call, within its client's trace."""

import re
from typing import TYPE_CHECKING

from .record import CallRecord

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


def is_traceparent(header: object) -> bool:
    return isinstance(header, str) and bool(_TRACEPARENT.fullmatch(header))


def start_span(kind: str, traceparent: str) -> tuple["Span", str]:
    """Also returns its traceparent. With no tracer provider set up, that is the caller's."""
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator, carrier = TraceContextTextMapPropagator(), {"traceparent": traceparent}
    span = trace.get_tracer("toolcell").start_span(
        f"toolcell {kind}", propagator.extract(carrier), trace.SpanKind.SERVER
    )
    propagator.inject(carrier, trace.set_span_in_context(span))
    return span, carrier["traceparent"]


def end_span(span: "Span", record: CallRecord) -> None:
    from opentelemetry.trace import StatusCode

    names = ("id", "tenant", "tool", "language", "backend", "status")
    span.set_attributes({f"toolcell.{name}": getattr(record, name) for name in names})
    if record.status != "ok":
        span.set_status(StatusCode.ERROR, record.status)
    span.end()
