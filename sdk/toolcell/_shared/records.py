"""What the history keeps of a call."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ..v1 import toolcell_pb2 as pb
from .errors import FailedPreconditionError, InvalidArgumentError
from .result import STATUS_NUMBERS, Result, Status, result_from_proto


@dataclass(frozen=True, kw_only=True)
class CallRecord(Result):
    """A past or running call, with the end of its logs and no files.

    `text` and `input_text` are empty if they were not kept, and `value` and `input` then raise.
    """

    kind: str  # "call", "execute", "run" or "step".
    tool: str  # Empty for ad-hoc code.
    language: str
    caller: str  # The name of the caller's token.
    started: float  # Seconds since 1970.
    input_text: str
    parent: str  # The id of the call whose tool made this one.
    trace_id: str
    background: bool

    @cached_property
    def value(self) -> Any:
        self._check_kept("value", self.text)
        return super().value

    @cached_property
    def input(self) -> Any:
        self._check_kept("input", self.input_text)
        return json.loads(self.input_text)

    def _check_kept(self, what: str, text: str) -> None:
        if not text:
            raise FailedPreconditionError(
                f"the history has no {what} for call {self.call_id}. It keeps inputs and values "
                "only if the server has `history_values` on, and not large ones."
            )


def record_from_proto(record: pb.CallRecord) -> CallRecord:
    result = result_from_proto(record.result)
    if result.ok:
        result = replace(result, text=record.result.value_json)
    return CallRecord(
        **vars(result),
        kind=record.kind,
        tool=record.tool,
        language=record.language,
        caller=record.caller,
        started=record.started,
        input_text=record.input_json,
        parent=record.parent,
        trace_id=record.trace_id,
        background=record.background,
    )


def parse_status(status: object) -> pb.Status:
    if not (isinstance(status, str) and status in STATUS_NUMBERS):
        raise InvalidArgumentError(
            f"status must be one of {', '.join(Status)}; not {status!r:.60}."
        )
    number: pb.Status = STATUS_NUMBERS[Status(status)]
    return number
